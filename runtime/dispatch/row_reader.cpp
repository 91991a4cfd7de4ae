#include "runtime/dispatch/row_reader.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/plan.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/shape_cells.hpp"

namespace kiln::core {

TunedShape RowReader::shape_of(const TunedRow& row, Frame& frame) const {
  TunedShape shape;
  Assignments& call = shape.call;
  for (const auto& [column, cell] : row.shape) {
    const std::string symbol = symbol_for_column(module_, column);
    if (!symbol.empty()) call.emplace_back(symbol, value_in_cell(module_, symbol, cell));
  }
  for (const Dimension& dimension : module_.dimensions) {
    if (assigned(call, dimension.name) != nullptr) continue;
    const std::optional<std::int64_t> fallback = module_.fallback_for(dimension.slot);
    if (!fallback) fail(KILN_INVALID_ARGUMENT, "it has no {}", dimension.name);
    call.emplace_back(dimension.name, std::to_string(*fallback));
  }
  bind_call(module_, PlaceholderCall(module_, call).args(), frame);
  shape.key = module_.key_of(frame);
  for (const Slot slot : module_.row_slots) shape.dimensions.push_back(frame[slot]);
  for (std::size_t i = 0; i < facts_.size(); ++i) {
    const Argument* argument = find_named(module_.args, facts_.name(i));
    if (argument != nullptr && assigned(call, argument->name) != nullptr)
      shape.conditions.push_back({argument->slot, argument->may_be_tensor(), facts_.value(i, frame)});
  }
  return shape;
}

TunedChoice RowReader::choice_from(const TunedRow& row, const Target& target) const {
  Frame call;
  TunedShape shape = shape_of(row, call);
  row.choice.check(module_);
  if (const std::string reason = why_not(module_, row.choice, target, call); !reason.empty())
    fail(KILN_INVALID_ARGUMENT, "the variant {} cannot run it: {}", row.choice.variant, reason);
  return {std::move(shape), &row};
}

}  // namespace kiln::core
