#pragma once

#include <algorithm>
#include <limits>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"

namespace kiln::core {

// How much may be spent on one shape.
class Budget {
 public:
  // "" for the usual; "all"; a number of candidates; or a time with its unit.
  explicit Budget(std::string_view given) {
    const std::string text = lower_case(given);
    if (text.empty()) return;
    candidates_ = text == "all" ? SIZE_MAX : parse_number<std::size_t>(text).value_or(SIZE_MAX);
    const bool has_unit = text != "all" && std::isalpha(static_cast<unsigned char>(text.back())) != 0;
    if (has_unit) seconds_ = parse_duration(given, "--budget");
    if (candidates_ == 0 || (candidates_ == SIZE_MAX && text != "all" && !has_unit))
      fail(KILN_INVALID_ARGUMENT, "--budget is '{}'; give a number of candidates, a time such as 30s, or all",
           text);
  }

  // To be tried, of a space that has so many.
  std::size_t candidates(std::size_t space) const {
    return std::min(space, candidates_ != 0 ? candidates_
                                            : std::clamp(space / kUsualShare, kFewestUsually, kMostUsually));
  }

  double seconds() const { return seconds_; }
  bool is_a_time() const { return seconds_ < std::numeric_limits<double>::infinity(); }

 private:
  static constexpr std::size_t kUsualShare = 8;
  static constexpr std::size_t kFewestUsually = 32;
  static constexpr std::size_t kMostUsually = 200;

  std::size_t candidates_ = 0;
  double seconds_ = std::numeric_limits<double>::infinity();
};

}  // namespace kiln::core
