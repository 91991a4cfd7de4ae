#include "runtime/tune/shapes.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/tuned_index.hpp"
#include "runtime/measure/packed_call.hpp"
#include "runtime/tables/trace.hpp"
#include "runtime/tune/shape_rows.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kMostCallsAShape = 8;
constexpr std::size_t kMostBadRowsShown = 10;

// A scalar, or an optional tensor that one row serves with and without.
bool is_setting(const Module& module, const std::string& name) {
  const Argument* argument = find_named(module.args, name);
  return argument != nullptr &&
         (!argument->is_tensor() || std::ranges::count(module.any_slots, argument->slot) > 0);
}

// Those of a call's types that could have been others, and that nothing stated.
Assignments assumed_types(const Module& module, Assignments facts, const Assignments& stated) {
  std::erase_if(facts, [&](const auto& fact) {
    const TypeVariable* type = find_named(module.types, fact.first);
    return type == nullptr || type->allowed.size() == 1 || assigned(stated, fact.first) != nullptr;
  });
  return facts;
}

}  // namespace

std::vector<Assignments> Shape::calls() const {
  std::vector<Assignments> all;
  all.reserve(scalars.size());
  for (const Assignments& rest : scalars) all.push_back(overridden(facts, rest));
  return all;
}

std::string served_calls(const Module& module, Assignments facts, const Frame& call) {
  std::erase_if(facts, [&](const auto& fact) {
    const Dimension* dimension = find_named(module.dimensions, fact.first);
    return dimension != nullptr && std::ranges::count(module.row_slots, dimension->slot) == 0;
  });
  // Such a dimension may still decide what is compiled in.
  std::string text = describe(facts);
  for (const Slot slot : module.key_slots) text += fmt::format(" {}", call[slot]);
  return text;
}

ShapeList::ShapeList(const Module& module, const Assignments& settings)
    : module_(module), facts_(module, CallShape::Detail::kWithoutLayout), sweeps_(sweeps_in(settings)) {
  for (const Sweep& sweep : sweeps_) {
    if (!sweep.is_for(module))
      fail(KILN_INVALID_ARGUMENT, "{}.{} is for another module than {}", sweep.module, sweep.name,
           module.name);
  }
  const Sweeps own(module, sweeps_);
  varied_ = own.varied;
  settings_ = own.fixed;
  for (const Sweep* sweep : varied_) settings_.emplace_back(sweep->name, sweep->values.front());
  const Problem must_be_legal(module, settings_);
  if (!module.cases.empty()) usual_ = module.cases.front();
  std::erase_if(usual_, [&](const auto& pair) {
    return !is_setting(module, pair.first) && find_named(module.types, pair.first) == nullptr;
  });
}

Assignments ShapeList::add(const Assignments& stated, const Assignments& otherwise) {
  for (const auto& [name, text] : overridden(stated, settings_)) stated_.insert(name);
  const Assignments call = overridden(overridden(otherwise, stated), settings_);
  Assignments facts;
  for_each_combination(
      varied_, [&](const Assignments& swept) { facts = add_one(rounded_up(overridden(call, swept))); });
  return facts;
}

// To the nearest size at which dispatch looks for a row, unless that has other things compiled in.
Assignments ShapeList::rounded_up(const Assignments& call) const {
  const auto is_bucketed = [&](const Sweep* sweep) {
    return sweep->has_range && !module_.dimensions.empty() &&
           sweep->name == module_.dimensions[module_.bucket_dimension].name;
  };
  if (std::ranges::none_of(varied_, is_bucketed)) return call;
  const auto& [name, slot] = module_.dimensions[module_.bucket_dimension];
  const PackedCall exact(module_, call);
  const std::array buckets = buckets_of(exact.frame[slot]);
  for (const std::int64_t size : {buckets[1], buckets[2]}) try {
      Assignments rounded = overridden(call, {{name, std::to_string(size)}});
      if (module_.key_of(PackedCall(module_, rounded).frame) == module_.key_of(exact.frame)) return rounded;
    } catch (const Error&) {
      continue;  // The module does not take that size.
    }
  return call;
}

Assignments ShapeList::add_one(const Assignments& call) {
  const PackedCall packed(module_, call);
  Assignments facts = facts_.describe(packed.frame);
  Assignments rest = call;
  std::erase_if(rest, [&](const auto& pair) {
    return !is_setting(module_, pair.first) || assigned(facts, pair.first) != nullptr;
  });
  const auto [place, is_new] =
      places_.try_emplace(served_calls(module_, facts, packed.frame), shapes_.size());
  if (is_new) shapes_.emplace_back();
  Shape& shape = shapes_[place->second];
  if (is_new || shape.facts != facts) {
    if (!is_new && packed.bytes <= shape.bytes) return facts;
    shape = {facts, {}, packed.bytes, packed.flops};
  }
  std::vector<Assignments>& known = shape.scalars;
  if (known.size() < kMostCallsAShape && std::ranges::count(known, rest) == 0)
    known.push_back(std::move(rest));
  return facts;
}

void ShapeList::add_cases() {
  for (const Assignments& call : cases_of(module_, settings_)) try {
      add(call, {});
    } catch (const Error& error) {
      fail(error.status(), "{}{}", error.what(),
           module_.cases.empty() ? ", or name --shapes or --trace: the module has no cases"
                                 : " (in the case " + describe(call) + ')');
    }
}

// A type that a trace lacks was added to the module since, and so the call had its default.
void ShapeList::add_trace(const std::string& path) {
  Assignments scalars = usual_;
  std::erase_if(scalars, [&](const auto& pair) { return !is_setting(module_, pair.first); });
  std::set<std::string> others;
  read_trace(path, [&](const TracedCall& traced) {
    if (traced.module == module_.name) {
      add(traced.call, scalars);
    } else if (others.insert(traced.module).second) {
      notes_.push_back(fmt::format("{}: the calls of '{}' are left out, since this is {}", path,
                                   traced.module, module_.name));
    }
  });
}

void ShapeList::add_csv(std::string bytes, const std::string& origin) {
  ShapeRows rows(module_, settings_, std::move(bytes), origin);
  std::set<Assignments> assumptions;
  std::vector<std::string> problems;
  while (problems.size() < kMostBadRowsShown && rows.next()) {
    std::string place;  // a cell's error has its own
    try {
      const Assignments row = rows.read();
      place = rows.place() + ": ";
      const Assignments assumed = assumed_types(module_, add(row, usual_), overridden(row, settings_));
      if (!assumed.empty() && assumptions.insert(assumed).second)
        notes_.push_back(
            fmt::format("{}assuming {} where no column or --set says otherwise", place, describe(assumed)));
    } catch (const Error& error) {
      problems.push_back(place + error.what());
    }
  }
  std::vector<std::string> notes = rows.notes();
  if (!problems.empty()) {
    notes.resize(std::min(notes.size(), kMostBadRowsShown));
    problems.insert(problems.begin(), notes.begin(), notes.end());
    throw Error(KILN_INVALID_ARGUMENT, join(problems, "\n"));
  }
  notes_.insert(notes_.end(), notes.begin(), notes.end());
}

}  // namespace kiln::core
