// Reads a tensor's `random`: how the tuner and the benchmarks make a valid input.
#include <cmath>

#include "runtime/module/config_reader.hpp"

namespace kiln::core {
namespace {

using enum Distribution::Kind;

double read_finite(const Json& node) {
  const double number = read_double(node);
  if (!std::isfinite(number)) node.refuse("expected a finite number");
  return number;
}

}  // namespace

Distribution read_distribution(const Json& node, const Module& module, const Argument& tensor,
                               const Scope& scope) {
  const bool holds_floats = std::ranges::all_of(module.types_of(tensor), &DType::is_float);
  const auto read_bound = [&](const Json& bound) -> Distribution::Bound {
    if (holds_floats && bound.kind() == Json::Kind::kNumber) return {read_finite(bound)};
    return {0, read_formula(bound, scope, ValueType::kInteger, kVariesWithCall)};
  };

  node.allow_keys(
      {"mean", "deviation", "min", "max", "sorted", "offsets", "longest", "permutation", "probabilities"});
  Distribution random;
  if (const Json* total = node.find("offsets")) {
    node.allow_keys({"offsets", "longest"});
    random.kind = kOffsets;
    random.highest = read_bound(*total);
    if (const Json* longest = node.find("longest")) random.longest = read_bound(*longest);
  } else if (read_flag(node, "permutation")) {
    node.allow_keys({"permutation"});
    random.kind = kPermutation;
  } else if (node.find("min") != nullptr || node.find("max") != nullptr) {
    node.allow_keys({"min", "max", "sorted"});
    random.kind = read_flag(node, "sorted") ? kSorted : kUniform;
    if (const Json* lowest = node.find("min")) random.lowest = read_bound(*lowest);
    random.highest = read_bound(node.at("max"));
  } else {
    node.allow_keys({"mean", "deviation", "probabilities", "permutation"});
    random.kind = read_flag(node, "probabilities") ? kProbabilities : kNormal;
    if (random.kind == kProbabilities && !holds_floats) node.refuse("only floats can be probabilities");
    if (const Json* mean = node.find("mean")) random.mean = read_finite(*mean);
    if (const Json* deviation = node.find("deviation")) random.deviation = read_finite(*deviation);
  }
  return random;
}

}  // namespace kiln::core
