#include "runtime/dispatch/quick_binder.hpp"

namespace kiln::core {

QuickBinder::QuickBinder(const Module& module) : if_unbound_(module.if_unbound), module_(module) {
  rules_.reserve(module.args.size());
  for (const Argument& argument : module.args) {
    Rule& rule = rules_.emplace_back();
    rule.optional = argument.optional;
    rule.first_axis_is_optional = argument.first_axis_is_optional;
    rule.written = argument.is_written();
    rule.slot = argument.slot;
    rule.scalar_slot = argument.scalar_slot();
    rule.shared_slot = argument.per_row ? argument.slot + kRowShared : kZeroSlot;
    if (!argument.optional) fewest_args_ = rules_.size();

    if (!argument.is_tensor() && argument.dtype->name == "f32") {
      rule.scalar = Scalar::kF32;
      rule.lowest = std::bit_cast<std::int64_t>(argument.lowest_float);
      rule.highest = std::bit_cast<std::int64_t>(argument.highest_float);
    } else if (!argument.is_tensor() && !argument.dtype->is_float()) {
      rule.scalar = Scalar::kInteger;
      rule.lowest = static_cast<std::int64_t>(argument.lowest);
      rule.highest = static_cast<std::int64_t>(
          std::min<WideInteger>(argument.highest, std::numeric_limits<std::int64_t>::max()));
    }

    if (!argument.may_be_tensor() || argument.axes.size() > kRank) continue;
    rule.rank = static_cast<std::int8_t>(argument.axes.size());
    for (std::size_t i = 0; i < argument.axes.size(); ++i) {
      rule.extent_slots[i] = argument.axes[i].slot;
      rule.stride_slots[i] = argument.axes[i].stride_slot;
    }
    const auto declared = module.types_of(argument);
    std::vector<const DType*> allowed(declared.begin(), declared.end());
    if (argument.takes_signed_rows()) allowed.push_back(&dtype_named("i64"));
    if (argument.dtype == nullptr) rule.type_slot = module.types[argument.type_variable].slot;
    for (std::size_t i = 0; i < rule.types.size(); ++i)
      rule.types[i] = static_cast<std::uint32_t>(allowed[i % allowed.size()]->id());
  }
}

}  // namespace kiln::core
