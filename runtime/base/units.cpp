#include "runtime/base/units.hpp"

#include <array>
#include <cmath>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

struct Unit {
  std::string_view name;
  double worth;
};

constexpr std::array<Unit, 5> kSizes{{{"B", 1}, {"K", 0x1p10}, {"M", 0x1p20}, {"G", 0x1p30}, {"T", 0x1p40}}};
constexpr std::array<Unit, 5> kTimes{{{"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}, {"w", 604800}}};

// The number, which is -1 if there is none, and the unit in lower case.
std::pair<double, std::string> split_quantity(std::string_view text) {
  text = trimmed(text);
  const std::size_t end = std::min(text.find_first_not_of("0123456789."), text.size());
  return {parse_number<double>(text.substr(0, end)).value_or(-1), lower_case(trimmed(text.substr(end)))};
}

std::string describe_in(const std::array<Unit, 5>& units, double amount) {
  const Unit* unit = units.data();
  while (unit != &units.back() && amount >= unit[1].worth) ++unit;
  const double count = amount / unit->worth;
  return fmt::format("{:.{}f}{}", count, unit != units.data() && count < 10 ? 1 : 0, unit->name);
}

}  // namespace

std::uint64_t parse_size(std::string_view text, std::string_view what) {
  const auto [count, spelled] = split_quantity(text);
  for (const Unit& unit : kSizes) {
    const std::string letter = unit.worth > 1 ? lower_case(unit.name) : "";
    const bool named =
        spelled == letter || spelled == letter + "b" || spelled == letter + "i" || spelled == letter + "ib";
    if (named && count >= 0 && count * unit.worth < 0x1p62)
      return static_cast<std::uint64_t>(std::ceil(count * unit.worth));
  }
  fail(KILN_INVALID_ARGUMENT, "{} is '{}'; give a size such as 64K, 500M or 5G", what, text);
}

double parse_duration(std::string_view text, std::string_view what) {
  const auto [count, spelled] = split_quantity(text);
  const Unit* unit = find_named(kTimes, count == 0 && spelled.empty() ? "s" : spelled);
  if (unit != nullptr && !trimmed(text).ends_with('M') && count >= 0 && count < 1e9)
    return count * unit->worth;
  fail(KILN_INVALID_ARGUMENT, "{} is '{}'; give a time with its unit, such as 30s, 15m, 2h, 7d or 4w", what,
       text);
}

double parse_seconds(std::string_view text, std::string_view what) {
  const auto [count, spelled] = split_quantity(text);
  return spelled.empty() && count >= 0 && count < 1e9 ? count : parse_duration(text, what);
}

std::string describe_size(std::uint64_t bytes) { return describe_in(kSizes, static_cast<double>(bytes)); }
std::string describe_duration(double seconds) { return describe_in(kTimes, std::max(seconds, 0.0)); }

}  // namespace kiln::core
