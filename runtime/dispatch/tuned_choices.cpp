#include "runtime/dispatch/tuned_choices.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

// A row for sm_90a is not stale just because plain sm_90 lacks its variant.
bool needs_more_features(const Module& module, const TunedRow& row, const Target& target) {
  const Variant* variant = find_named(module.variants, row.choice.variant);
  return variant != nullptr && variant->serves(row.target) && !variant->serves(target);
}

// A row can have the call's key only if it has these cells.
Assignments compiled_in_dimensions(const Module& module, const Frame& call) {
  Assignments cells;
  for (const auto& [name, slot] : module.dimensions) {
    if (std::ranges::count(module.key_slots, slot) > std::ranges::count(module.any_slots, slot))
      cells.emplace_back(name, std::to_string(call[slot]));
  }
  return cells;
}

}  // namespace

// A bundle's rows were looked over when it was built, and it has the defaults for GPUs that they leave out.
void TunedChoices::warn_of_own_rows(const Module& module, const Target& target, int multiprocessors) {
  if (!tables_.modules_named().contains(module.name)) return;
  std::vector<const TunedRow*> own = tables_.given_rows(module);
  std::erase_if(own, [](const TunedRow* row) { return row->source != TunedRow::Source::kTable; });
  if (noted_.insert(&module).second) {
    for (const std::string& note : RowReader(module).notes_on(own)) log(LogLevel::kWarn, note);
  }
  if (multiprocessors == 0 ||
      std::ranges::any_of(own, [&](const TunedRow* row) { return row->is_for(target, multiprocessors); }))
    return;
  const TunedRow& first = *own.front();
  log(LogLevel::kWarn,
      fmt::format("no tuned row for {} is for this {} with {} multiprocessors; {} is for {} with {}",
                  module.name, target.name, multiprocessors, first.place, first.target.name,
                  first.multiprocessors != 0 ? std::to_string(first.multiprocessors) : "any number"));
}

const std::vector<TunedChoice>& TunedChoices::select(const Selection& selection, const Target& target) {
  const std::scoped_lock one_at_a_time(selecting_);
  if (const auto known = selections_.find(selection); known != selections_.end()) return known->second;
  const auto& [module, target_name, multiprocessors, cells] = selection;
  const RowReader reader(*module);
  std::multimap<std::vector<std::int64_t>, TunedChoice> by_key;  // equal keys stay in order
  std::vector<std::string> skipped;
  for (const TunedRow* row : cells ? tables_.shipped_rows(*module, *cells) : tables_.given_rows(*module))
    try {
      if (!row->is_for(target, multiprocessors) || needs_more_features(*module, *row, target)) continue;
      TunedChoice choice = reader.choice_from(*row, target);
      std::vector<std::int64_t> key = choice.key;
      by_key.emplace(std::move(key), std::move(choice));
    } catch (const Error& error) {
      // An inherited row may well name a variant or a call that this module does not have.
      if (row->module == module->name) skipped.push_back(fmt::format("{}: {}", row->place, error.what()));
    }
  warn_of_skipped_rows(skipped);
  if (!cells) warn_of_own_rows(*module, target, multiprocessors);
  std::vector<TunedChoice> choices;
  choices.reserve(by_key.size());
  for (auto& [key, choice] : by_key) choices.push_back(std::move(choice));
  const std::scoped_lock whole_across_a_fork(mutex_);
  return selections_.emplace(selection, std::move(choices)).first->second;
}

const std::vector<TunedChoice>& TunedChoices::given(const Module& module, const Target& target,
                                                    int multiprocessors) {
  return select({&module, target.name, multiprocessors, std::nullopt}, target);
}

TunedChoices::Choices TunedChoices::for_key_of(const Frame& call, const Module& module, const Target& target,
                                               int multiprocessors) {
  const std::vector<std::int64_t> key = module.key_of(call);
  Choices choices;
  for (const auto* all :
       {&given(module, target, multiprocessors),
        &select({&module, target.name, multiprocessors, compiled_in_dimensions(module, call)}, target)}) {
    for (const TunedChoice& choice : std::ranges::equal_range(*all, key, {}, &TunedChoice::key))
      choices.push_back(&choice);
  }
  return choices;
}

}  // namespace kiln::core
