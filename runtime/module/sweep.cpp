#include "runtime/module/sweep.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/warn.hpp"

namespace kiln::core {
namespace {

constexpr std::string_view kRangeMark = "..";

std::pair<std::int64_t, std::int64_t> range_in(std::string_view piece, std::string_view setting) {
  const std::size_t mark = piece.find(kRangeMark);
  const auto first = parse_number<std::int64_t>(trimmed(piece.substr(0, mark)));
  const auto last = parse_number<std::int64_t>(trimmed(piece.substr(mark + kRangeMark.size())));
  if (!first || !last || *first < 0 || *last < 0)
    fail(KILN_INVALID_ARGUMENT, "{} is '{}'; a range has a whole number at each end, as in 1..8192", setting,
         piece);
  if (*first > *last)
    fail(KILN_INVALID_ARGUMENT, "the range {}={} is reversed; write {}..{}", setting, piece, *last, *first);
  return {*first, *last};
}

}  // namespace

Sweep::Sweep(std::string_view setting, std::string_view text) : name(setting) {
  if (const std::size_t dot = setting.rfind('.'); dot != std::string_view::npos) {
    module = setting.substr(0, dot);
    name = setting.substr(dot + 1);
  }
  if (text.find(',') == std::string_view::npos && text.find(kRangeMark) == std::string_view::npos) {
    values.emplace_back(text);
    return;
  }
  const std::vector<std::string> pieces = split(text, ',');
  const auto is_padded = [](std::string_view piece) {
    return piece.size() == 3 && piece[0] == '0' && piece[1] != '.';
  };
  // 8,192 cannot be told from a list, but 1,024 can.
  if (std::ssize(pieces) != std::ranges::count(text, ',') + 1 || std::ranges::any_of(pieces, is_padded))
    fail(KILN_INVALID_ARGUMENT, "{} is '{}'; a comma stands between two values of a list, as in 1,17",
         setting, text);
  for (const std::string& piece : pieces) {
    if (piece.find(kRangeMark) == std::string::npos) {
      values.emplace_back(trimmed(piece));
      continue;
    }
    const auto [first, last] = range_in(piece, setting);
    if (values.size() + static_cast<std::size_t>(last - first) >= kMaxSweptCalls)
      fail(KILN_INVALID_ARGUMENT, "the range {}={} is over the limit of {} sizes", setting, text,
           kMaxSweptCalls);
    for (std::int64_t step = 0; step <= last - first; ++step) values.push_back(std::to_string(first + step));
    has_range = true;
  }
  const auto is_a_size = [](const std::string& value) {
    return parse_number<std::int64_t>(value).value_or(-1) >= 0;
  };
  if (has_range && !std::ranges::all_of(values, is_a_size))
    fail(KILN_INVALID_ARGUMENT, "{} is '{}'; beside a range, each value must be a whole number", setting,
         text);
}

std::vector<Sweep> sweeps_in(const Assignments& settings) {
  std::vector<Sweep> sweeps;
  sweeps.reserve(settings.size());
  for (const auto& [name, text] : settings) sweeps.emplace_back(name, text);
  return sweeps;
}

Sweeps::Sweeps(const Module& module, std::span<const Sweep> all) {
  for (const Sweep& sweep : all) {
    const auto is_closer = [&](const Sweep& other) {
      return other.name == sweep.name && other.module == module.name_in_config();
    };
    if (!sweep.is_for(module) || (sweep.module.empty() && std::ranges::any_of(all, is_closer))) continue;
    if (sweep.values.size() == 1) {
      fixed.emplace_back(sweep.name, sweep.values.front());
    } else {
      varied.push_back(&sweep);
    }
  }
}

PassedOver for_each_combination(std::span<const Sweep* const> sweeps,
                                const std::function<void(const Assignments&)>& visit) {
  std::size_t count = 1;
  Assignments combination;
  for (const Sweep* sweep : sweeps) {
    combination.emplace_back(sweep->name, fmt::format("{}..{}", sweep->values.front(), sweep->values.back()));
    if (count *= sweep->values.size(); count > kMaxSweptCalls)
      fail(KILN_INVALID_ARGUMENT, "together, {} are over the limit of {} combinations", describe(combination),
           kMaxSweptCalls);
  }
  const bool may_pass_over = std::ranges::any_of(sweeps, &Sweep::has_range);
  PassedOver passed_over;
  // Each value of a list, and each range as a whole, has its first refusal here, or null once it is taken.
  std::map<std::pair<std::string, std::string>, std::exception_ptr> refusals;
  for (std::size_t index = 0; index < count; ++index) {
    for (std::size_t i = sweeps.size(), rest = index; i-- > 0; rest /= sweeps[i]->values.size())
      combination[i].second = sweeps[i]->values[rest % sweeps[i]->values.size()];
    std::exception_ptr refusal;
    try {
      visit(combination);
    } catch (const Error& error) {
      if (!may_pass_over || error.status() != KILN_INVALID_ARGUMENT) throw;
      refusal = std::current_exception();
      if (passed_over.count++ == 0)
        passed_over.first = fmt::format("{}: {}", describe(combination), error.what());
    }
    for (std::size_t i = 0; i < sweeps.size(); ++i) {
      const auto place =
          refusals.try_emplace({sweeps[i]->name, sweeps[i]->has_range ? "" : combination[i].second}, refusal);
      if (!refusal) place.first->second = nullptr;
    }
  }
  for (const auto& [value, refusal] : refusals) {
    if (refusal) std::rethrow_exception(refusal);
  }
  return passed_over;
}

void PassedOver::add(const PassedOver& other) {
  if (count == 0) first = other.first;
  count += other.count;
}

void PassedOver::warn_of(const std::string& module) const {
  if (count > 0)
    warn("{} does not take {} of the calls in the ranges, which are passed over. The first is {}", module,
         count, first);
}

void SweptValues::add(const Assignments& combination) {
  for (const auto& [name, text] : combination) {
    Values& values = by_name_[name];
    if (const auto number = parse_number<std::int64_t>(text)) {
      values.numbers.insert(values.numbers.end(), *number);
    } else {
      values.words.insert(text);
    }
  }
}

void SweptValues::add(const SweptValues& other) {
  for (const auto& [name, values] : other.by_name_) {
    by_name_[name].numbers.insert(values.numbers.begin(), values.numbers.end());
    by_name_[name].words.insert(values.words.begin(), values.words.end());
  }
}

std::string SweptValues::describe() const {
  Assignments all;
  for (const auto& [name, values] : by_name_) {
    std::vector<std::string> pieces(values.words.begin(), values.words.end());
    for (auto next = values.numbers.begin(); next != values.numbers.end();) {
      const std::int64_t first = *next++;
      std::int64_t last = first;
      while (next != values.numbers.end() && *next == last + 1) last = *next++;
      pieces.push_back(first == last ? std::to_string(first) : fmt::format("{}..{}", first, last));
    }
    all.emplace_back(name, join(pieces, ","));
  }
  return core::describe(all);
}

}  // namespace kiln::core
