#include "runtime/dispatch/row_reader.hpp"

#include <algorithm>
#include <map>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/plan.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/tables/shape_cells.hpp"

namespace kiln::core {

namespace {

// A row that names its type under the wrong heading would serve another type than it was tuned for.
void check_says_no_other(const TypeVariable& type, const TunedRow& row, const Module& module,
                         const Frame& frame) {
  for (const auto& [column, cell] : row.shape) {
    const auto named = std::ranges::find(type.allowed, type_in(cell), &DType::name);
    if (named == type.allowed.end() || (*named)->id() == frame[type.slot] ||
        !symbol_for_column(module, column).empty())
      continue;
    fail(KILN_INVALID_ARGUMENT,
         "it has no {0}, and has {1} in the column '{2}', which means nothing to {3}; head that {0}",
         type.name, cell, column, module.name);
  }
}

}  // namespace

TunedShape RowReader::shape_of(const TunedRow& row, Frame& frame) const {
  TunedShape shape;
  Assignments& call = shape.call;
  for (const auto& [column, cell] : row.shape) {
    const std::string symbol = symbol_for_column(module_, column);
    if (symbol.empty()) continue;
    std::string value = value_in_cell(module_, symbol, cell);
    if (const std::string* earlier = assigned(call, symbol); earlier == nullptr) {
      call.emplace_back(symbol, std::move(value));
    } else if (*earlier != value) {
      fail(KILN_INVALID_ARGUMENT, "two columns stand for {}, and hold {} and {}", symbol, *earlier, value);
    }
  }
  for (const Dimension& dimension : module_.dimensions) {
    if (assigned(call, dimension.name) != nullptr) continue;
    std::optional<std::int64_t> fallback = module_.fallback_for(dimension.slot);
    if (!fallback && row.module != module_.name && std::ranges::count(module_.row_slots, dimension.slot) == 0)
      fallback = 1;
    if (!fallback) fail(KILN_INVALID_ARGUMENT, "it has no {}", dimension.name);
    call.emplace_back(dimension.name, std::to_string(*fallback));
  }
  bind_call(module_, PlaceholderCall(module_, call).args(), frame);
  if (!module_.types.empty() && assigned(call, module_.types.front().name) == nullptr)
    check_says_no_other(module_.types.front(), row, module_, frame);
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
  if (const std::string reason = why_not(module_, row.choice, target, call, row.multiprocessors);
      !reason.empty())
    fail(KILN_INVALID_ARGUMENT, "the variant {} cannot run it: {}", row.choice.variant, reason);
  return {std::move(shape), &row};
}

std::vector<std::string> RowReader::notes_on(const std::vector<const TunedRow*>& rows) const {
  const TypeVariable* type = module_.types.empty() ? nullptr : &module_.types.front();
  std::map<std::string, std::string> symbols;  // by column
  std::vector<std::string> notes;
  bool may_assume = type != nullptr && type->allowed.size() > 1;
  for (const TunedRow* row : rows) {
    std::vector<std::string> ignored;
    bool has_type = false;
    for (const auto& [column, cell] : row->shape) {
      const auto [known, is_new] = symbols.try_emplace(column);
      if (is_new) known->second = symbol_for_column(module_, column);
      if (is_new && known->second.empty()) ignored.push_back(column);
      has_type = has_type || (type != nullptr && known->second == type->name);
    }
    if (!ignored.empty()) {
      notes.push_back(fmt::format("{}: these columns mean nothing to {}, and are ignored: {}", row->place,
                                  module_.name, join(ignored)));
    }
    if (!has_type && std::exchange(may_assume, false)) {
      notes.push_back(fmt::format("{}: a row of {} that has no {} is for {} alone", row->place, module_.name,
                                  type->name, type->allowed.front()->name));
    }
  }
  return notes;
}

}  // namespace kiln::core
