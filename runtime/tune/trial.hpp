#pragma once

#include <array>

#include "runtime/module/overrides.hpp"

namespace kiln::core {

// What became of one candidate on one shape.
struct Trial {
  enum class Outcome : std::uint8_t {
    kTimed,
    kUnfit,   // past a limit of the device
    kSpills,  // too many registers
    kFailed,  // to compile
    kWrong,
    kFaulted,
    kHung,
  };
  static constexpr auto kOutcomeNames =
      std::to_array<std::string_view>({"timed", "unfit", "spills", "failed", "wrong", "faulted", "hung"});

  bool is_timed() const { return outcome == Outcome::kTimed; }
  std::string_view outcome_name() const { return kOutcomeNames[static_cast<std::size_t>(outcome)]; }

  Overrides choice;
  Outcome outcome = Outcome::kTimed;
  double us = 0;
  std::string detail{};  // why it was not timed
  std::string key{};     // of its kernel
};

}  // namespace kiln::core
