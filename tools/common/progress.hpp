#pragma once

#include <functional>
#include <string>

#include "runtime/base/mutex.hpp"
#include "runtime/base/observer.hpp"
#include "runtime/base/stopwatch.hpp"

namespace kiln::core {

// A bar with the time left, on standard error if that is a terminal. Elsewhere, a line every ten seconds.
// Thread-safe.
class Progress : public Observer {
 public:
  // `listener` hears the fraction that is done, and must not throw.
  Progress(std::string task, std::function<void(double)> listener = {})
      : task_(std::move(task)), listener_(std::move(listener)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() override;

  void begin(std::size_t units) override { total_ = units, stopwatch_ = {}; }
  void advance(double units) override;
  void skip(double units) override;

 private:
  std::string task_;
  std::size_t total_ = 0;
  std::function<void(double)> listener_;
  Stopwatch stopwatch_;
  Mutex mutex_;
  double done_ = 0;
  double skipped_ = 0;
  double last_shown_ = 0;
  bool bar_is_shown_ = false;
};

}  // namespace kiln::core
