#pragma once

#include <algorithm>

#include "runtime/base/json.hpp"
#include "runtime/module/expression_parser.hpp"

namespace kiln::core {

// A config's `functions`, such as "round_up(n, step)": "cdiv(n, step) * step". A body sees only its
// parameters and the other functions.
class Functions {
 public:
  struct Definition {
    std::string name;
    std::vector<std::string> parameters;
    const Json* body;
    int depth = 0;  // of the longest chain of calls that starts here; 0 until it is known
  };

  Functions() = default;
  // Throws if a function calls itself, even through others. The config must outlive this.
  explicit Functions(const Json& config);

  bool has(std::string_view name) const {
    return std::ranges::find(definitions_, name, &Definition::name) != definitions_.end();
  }

  // Throws, suggesting the nearest of these functions and the `others`.
  const Definition& named(std::string_view name, std::vector<std::string> others) const;

  // Throws once the config's calls have been written out to more than a limit.
  Expr expand(const Definition& function, const Scope& parameters);

 private:
  int measure(Definition& function, std::vector<std::string>& callers);

  std::vector<Definition> definitions_;
  std::size_t characters_expanded_ = 0;
};

}  // namespace kiln::core
