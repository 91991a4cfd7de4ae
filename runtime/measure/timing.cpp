#include "runtime/measure/timing.hpp"

#include "runtime/base/stopwatch.hpp"
#include "runtime/measure/averages.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kRotationBytes = 200'000'000;
constexpr std::size_t kFewestCopies = 4;
constexpr std::size_t kMostCopies = 1024;
// A replay has this many launches, or lasts this long, so that the gaps at its ends do not count.
constexpr double kEnoughLaunches = 32;
constexpr double kEnoughSeconds = 2e-3;
// A kernel that takes longer to go round its copies is not waiting for memory, and may leave some out.
constexpr double kLongestReplay = 50e-3;

std::size_t copies_for(std::size_t bytes) {
  if (bytes > kFewestCopies * kRotationBytes) return 1;
  return std::clamp((kRotationBytes / (bytes + 1)) + 1, kFewestCopies, kMostCopies);
}

}  // namespace

Timer::Timer(Device& device, std::size_t copies, Call call)
    : on_cpu_(is_cpu(device)), call_(std::make_unique<Call>(std::move(call))) {
  const auto seconds_for_one = [&] {
    const Stopwatch stopwatch;
    (*call_)(0, nullptr);
    device.synchronize(nullptr);
    return stopwatch.seconds();
  };
  seconds_for_one();  // which may load the kernel
  if (!on_cpu_) {
    const double each = seconds_for_one();
    const auto wanted = static_cast<std::size_t>(std::clamp(kEnoughSeconds / each, 1.0, kEnoughLaunches));
    const auto affordable = std::max(static_cast<std::size_t>(kLongestReplay / each), kFewestCopies);
    launches_ = std::min((wanted + copies - 1) / copies * copies, affordable);
  }
  recording_ = device.record([&call = *call_, copies, launches = launches_](Stream stream) {
    for (std::size_t i = 0; i < launches; ++i) call(i % copies, stream);
  });
}

double Timer::median_seconds() const {
  std::vector<double> replays(on_cpu_ ? 3 : 21);
  for (double& each : replays) each = seconds();
  return median(replays);
}

Rotation::Rotation(const PackedCall& call, Device& device, RandomInputs& inputs) : device_(device) {
  for (std::size_t left = is_cpu(device) ? 1 : copies_for(call.bytes); left > 0; --left) {
    OwnedCall& copy = copies_.emplace_back(call.problem);
    for (const auto& [position, layout] : call.layouts) {
      char* memory = copy.add_tensor(position, layout, device);
      if (call.module.args[position].kind != Argument::Kind::kOut) inputs.fill(call, position, memory);
    }
  }
}

Timer Rotation::timer_for(Operator& op) const {
  return timer_for([&op, workspace = Workspace(op, copies_.front().args(), device_)](
                       Operator::Args args, Stream stream) { op.call(args, workspace.options(stream)); });
}

Timer Rotation::timer_for(std::function<void(Operator::Args, Stream)> call) const {
  return {device_, copies_.size(), [this, call = std::move(call)](std::size_t copy, Stream stream) {
            call(copies_[copy].args(), stream);
          }};
}

}  // namespace kiln::core
