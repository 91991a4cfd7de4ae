#include "tools/common/progress.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "runtime/base/units.hpp"

namespace kiln::core {

Progress::~Progress() {
  if (bar_is_shown_) std::fputs("\r\033[K", stderr);
}

void Progress::skip(double units) {
  const std::scoped_lock lock(mutex_);
  done_ += units;
  skipped_ += units;
}

void Progress::advance(double units) {
  constexpr int kWidth = 30;
  const std::scoped_lock lock(mutex_);
  done_ += units;
  const double fraction = std::min(done_ / static_cast<double>(total_), 1.0);
  if (listener_) listener_(fraction);
  const bool on_terminal = ::isatty(STDERR_FILENO) != 0;
  const double now = stopwatch_.seconds();
  if (now - last_shown_ < (on_terminal ? 0.1 : 10)) return;
  last_shown_ = now;
  const double left = now / (done_ - skipped_) * (1 - fraction) * static_cast<double>(total_);
  // Fractions of a unit need not add up exactly.
  const std::string state = fmt::format("{} of {}, {} left", static_cast<std::size_t>(done_ + 1e-6), total_,
                                        describe_duration(left));
  if (on_terminal) {
    fmt::print(stderr, "\r{} [{:<{}}] {}\033[K", task_,
               std::string(static_cast<std::size_t>(fraction * kWidth), '#'), kWidth, state);
  } else {
    fmt::print(stderr, "{}: {}\n", task_, state);
  }
  bar_is_shown_ = on_terminal;
}

}  // namespace kiln::core
