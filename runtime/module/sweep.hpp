// Settings that stand for many calls: M=1..8192, M=1,17 and T=bf16,f16.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "runtime/module/module.hpp"

namespace kiln::core {

// One call may stand for no more than so many.
constexpr std::size_t kMaxSweptCalls = std::size_t{1} << 20;

struct Sweep {
  // Throws on a range that is reversed, malformed or too long. "attention.B" is for that module alone.
  Sweep(std::string_view setting, std::string_view text);

  bool is_for(const Module& of) const { return module.empty() || module == of.name_in_config(); }

  std::string module;
  std::string name;
  std::vector<std::string> values;
  bool has_range = false;
};

std::vector<Sweep> sweeps_in(const Assignments& settings);

// Those that are for a module, by whether they have one value or more.
struct Sweeps {
  Sweeps(const Module& module, std::span<const Sweep> all);

  Assignments fixed;
  std::vector<const Sweep*> varied;
};

// The combinations that a module has refused.
struct PassedOver {
  void add(const PassedOver& other);
  void warn_of(const std::string& module) const;

  std::size_t count = 0;
  std::string first;  // with the reason
};

// Visits each combination of values. A range may hold sizes that the module does not take, such as odd ones
// for a gate, so KILN_INVALID_ARGUMENT from `visit` passes over that combination. It is thrown if that leaves
// none, or none with some value of a list.
PassedOver for_each_combination(std::span<const Sweep* const> sweeps,
                                const std::function<void(const Assignments&)>& visit);

// The values that some combinations had.
class SweptValues {
 public:
  void add(const Assignments& combination);
  void add(const SweptValues& other);
  bool empty() const { return by_name_.empty(); }

  // "M=1..16,64 T=bf16"
  std::string describe() const;

 private:
  struct Values {
    std::set<std::int64_t> numbers;
    std::set<std::string> words;
  };

  std::map<std::string, Values> by_name_;
};

}  // namespace kiln::core
