#include "runtime/tables/call_shape.hpp"

#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

bool matters(const Module& module, Slot slot, std::optional<Opcode> as = std::nullopt) {
  return std::ranges::count(module.key_slots, slot) > 0 || module.checks.reads(slot, as) ||
         module.device_lets.reads(slot, as) ||
         std::ranges::any_of(module.variants, [&](const Variant& variant) {
           return reads(variant.when.expr, slot, as) || reads(variant.cost.expr, slot, as) ||
                  variant.passes_on(module, slot);
         });
}

}  // namespace

CallShape::CallShape(const Module& module, Detail detail) {
  for (const TypeVariable& type : module.types) facts_.push_back({type.name, type.slot, Kind::kType});
  for (const Dimension& dimension : module.dimensions)
    facts_.push_back({dimension.name, dimension.slot, Kind::kNumber});
  for (const Argument& argument : module.args) {
    if (argument.is_tensor()) {
      const bool is_tuned_apart =
          argument.kind != Argument::Kind::kOut && std::ranges::count(module.any_slots, argument.slot) == 0;
      const bool may_matter =
          is_tuned_apart || detail == Detail::kWithLayout || matters(module, argument.slot);
      if (argument.optional && may_matter) facts_.push_back({argument.name, argument.slot, Kind::kPresence});
    } else if (argument.per_row) {
      if (matters(module, argument.slot)) facts_.push_back({argument.name, argument.slot, Kind::kRows});
    } else if (!argument.dtype->is_float() && matters(module, argument.slot)) {
      facts_.push_back({argument.name, argument.slot,
                        argument.type_name == "bool" ? Kind::kBoolean : Kind::kNumber,
                        argument.choices.empty() ? nullptr : &argument});
    }
  }
  if (detail == Detail::kWithoutLayout) return;
  for (const Dimension& stride : module.strides) {
    if (matters(module, stride.slot)) facts_.push_back({stride.name, stride.slot, Kind::kNumber});
  }
  for (const Argument& argument : module.args) {
    if (argument.is_tensor() && matters(module, argument.slot, Opcode::kAlignment))
      facts_.push_back({"alignment(" + argument.name + ')', argument.slot, Kind::kAlignment});
  }
}

std::int64_t CallShape::value(std::size_t fact, const Frame& call) const {
  const std::int64_t value = call[facts_[fact].slot];
  if (facts_[fact].kind == Kind::kPresence || facts_[fact].kind == Kind::kRows) return value != 0 ? 1 : 0;
  return facts_[fact].kind == Kind::kAlignment && value != 0 ? alignment_of(value) : value;
}

Assignments CallShape::describe(const Frame& call) const {
  Assignments assignments;
  for (std::size_t i = 0; i < facts_.size(); ++i) {
    const auto& [name, slot, kind, choice] = facts_[i];
    const std::int64_t number = value(i, call);
    if (kind == Kind::kType) {
      assignments.emplace_back(name, dtype_with_id(number).name);
    } else if (kind == Kind::kBoolean || kind == Kind::kPresence) {
      assignments.emplace_back(name, number != 0 ? "true" : "false");
    } else if (kind == Kind::kRows) {
      if (number != 0) assignments.emplace_back(name, kGivenAsTensor);
    } else if (kind == Kind::kNumber || number != 0) {
      assignments.emplace_back(name, choice != nullptr ? choice->choices[number] : std::to_string(number));
    }
  }
  return assignments;
}

}  // namespace kiln::core
