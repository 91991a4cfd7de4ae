#pragma once

#include <semaphore>

#include "runtime/dispatch/runtime.hpp"
#include "runtime/tune/budget.hpp"
#include "runtime/tune/evaluator_process.hpp"
#include "runtime/tune/results.hpp"
#include "runtime/tune/space.hpp"

namespace kiln::core {

// What the threads of one tuning run share. There is one for each device.
struct TuningRun {
  Runtime& runtime;
  const Module& module;
  Pins pins;
  Budget budget;
  unsigned seed;
  bool retune;  // take nothing from earlier runs
  unsigned compiles_at_once;
  Results& results;
  // Hears of shapes, or fractions of one, as they are done. Skipped ones say nothing of the pace.
  std::function<void(double shapes, bool were_skipped)> on_progress;
  std::counting_semaphore<> compilers{compiles_at_once};
};

// One shape on one kind of device.
struct Tuning {
  enum class Status : std::uint8_t { kTuned, kKept, kEmpty, kFailed };

  const Shape* shape = nullptr;
  const DeviceFacts* device = nullptr;
  Status status = Status::kFailed;
  std::string problem{};
  TunedRow row{};  // unless it is empty or failed
  Overrides untuned{};
  std::size_t candidates = 0;
  std::vector<Trial> trials{};
  std::size_t resumed = 0;  // of those trials
  double seconds = 0;
};

// Starts to compile at once, so that several can be begun while the device is busy with another.
class PendingTuning {
 public:
  PendingTuning(TuningRun& run, const Shape& shape, const DeviceFacts& device, EvaluatorProcess& evaluator);
  ~PendingTuning();

  // Saves its trials and its row as they come. Throws only if it cannot.
  Tuning finish();

 private:
  class Tuner;

  template <class Work>
  void noting_failure(const Work& work);

  TuningRun& run_;
  Tuning tuning_;
  double progress_shown_ = 0;
  std::optional<PackedCall> call_;
  std::unique_ptr<Tuner> tuner_;  // null if there is nothing to do
};

}  // namespace kiln::core
