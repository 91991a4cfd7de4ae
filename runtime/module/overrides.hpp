#pragma once

#include <map>

#include "runtime/module/module.hpp"

namespace kiln::core {

// What a caller or a tuned row may fix in place of the config's own choices.
struct Overrides {
  std::string variant;
  std::map<std::string, std::int64_t> params;

  bool empty() const { return variant.empty() && params.empty(); }

  // Throws if the module has no such variant or parameter.
  void check(const Module& module) const;

  // "STAGES=3 THREADS=256", and back again.
  std::string describe_params() const;
  void read_params(std::string_view text);

  // "tiled STAGES=3 THREADS=256"
  std::string describe() const { return params.empty() ? variant : variant + ' ' + describe_params(); }

  auto operator<=>(const Overrides&) const = default;
};

}  // namespace kiln::core
