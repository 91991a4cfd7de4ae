// kiln bench MODULE
#include <random>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/host_floats.hpp"
#include "tools/common/median.hpp"
#include "tools/common/owned_call.hpp"

namespace kiln::core {

std::span<const EmbeddedFile> embedded_floor();

namespace {

// Calls rotate through copies of their tensors, several times an L2 cache in all, so that they read from
// memory.
constexpr std::size_t kRotationBytes = 200'000'000;
constexpr std::size_t kFewestCopies = 4;
constexpr std::size_t kMostCopies = 1024;
constexpr std::size_t kFewestLaunches = 32;
constexpr int kReplays = 21;

bool is_cpu(const Device& device) { return device.facts().target.backend == Backend::kCpu; }

// Normal floats, or zeros for integers, since those may be indices. Tensors are filled from random places in
// it.
class InputPool {
 public:
  InputPool(const Argument& argument, const DType& dtype, std::size_t bytes_needed) : element_(dtype.size()) {
    constexpr std::size_t kMostElements = 1 << 21;
    std::vector<double> values(std::clamp<std::size_t>(2 * bytes_needed / element_, 2, kMostElements));
    std::normal_distribution<double> normal;
    for (double& value : values) value = argument.random_mean + (argument.random_deviation * normal(random_));
    bytes_ = dtype.is_float() ? encode_floats(values, dtype) : std::string(values.size() * element_, '\0');
  }

  void fill(Device& device, void* memory, std::size_t bytes) {
    const std::size_t half = bytes_.size() / element_ / 2;
    for (std::size_t done = 0; done < bytes; done += half * element_) {
      device.copy(static_cast<char*>(memory) + done, &bytes_[random_() % half * element_],
                  std::min(half * element_, bytes - done), nullptr);
    }
  }

 private:
  std::size_t element_;
  std::mt19937_64 random_{1};
  std::string bytes_;
};

// The median seconds a call takes, over replays of a recording that goes round the copies.
double time_calls(Device& device, std::size_t copies, const std::function<void(std::size_t, Stream)>& call) {
  const std::size_t launches = is_cpu(device) ? 1 : copies * ((kFewestLaunches + copies - 1) / copies);
  call(0, nullptr);
  device.synchronize(nullptr);
  const std::unique_ptr<Recording> recording = device.record([&](Stream stream) {
    for (std::size_t i = 0; i < launches; ++i) call(i % copies, stream);
  });
  std::vector<double> seconds(is_cpu(device) ? 3 : kReplays);
  for (double& each : seconds) each = recording->replay() / static_cast<double>(launches);
  return median(seconds);
}

class Benchmark {
 public:
  Benchmark(Operator& op, Device& device, const Assignments& assignments) : op_(op), device_(device) {
    const Module& module = op.module();
    const Problem problem(module, assignments);
    std::map<std::size_t, Layout> layouts;
    for (std::size_t i = 0; i < module.args.size(); ++i) {
      const Argument& argument = module.args[i];
      if (!problem.has_tensor(i) && argument.kind != Argument::Kind::kOut) continue;
      const std::size_t bytes = (layouts[i] = problem.layout_of(i)).bytes();
      bytes_ += bytes;
      if (argument.kind != Argument::Kind::kOut) largest_input_ = std::max(largest_input_, {bytes, i});
    }
    const std::size_t copies =
        is_cpu(device) ? 1 : std::clamp((kRotationBytes / (bytes_ + 1)) + 1, kFewestCopies, kMostCopies);
    for (std::size_t copy = 0; copy < copies; ++copy) calls_.emplace_back(problem);
    for (const auto& [position, layout] : layouts) {
      for (OwnedCall& call : calls_) call.add_tensor(position, layout, device);
      if (module.args[position].kind == Argument::Kind::kOut) continue;
      InputPool pool(module.args[position], *layout.dtype, copies * layout.bytes());
      for (const OwnedCall& call : calls_) pool.fill(device, call.data(position), layout.bytes());
    }
    for (OwnedCall& call : calls_) call.add_workspace(op, device);
  }

  const std::string& variant() const { return op_.query(calls_.front().args()).variant.name; }
  std::size_t bytes() const { return bytes_; }

  double seconds() const {
    return time_calls(device_, calls_.size(),
                      [&](std::size_t copy, Stream stream) { calls_[copy].run(op_, stream); });
  }

  // The time to read the largest input once; 0 if there is nothing to read.
  double floor_seconds(Operator& read_floor) const {
    const std::array<std::int64_t, 2> shape{static_cast<std::int64_t>(largest_input_.first / 16), 4};
    if (shape[0] == 0) return 0;
    const Problem problem(read_floor.module(), {});
    const DType& word = dtype_named("u32");
    OwnedCall sink(problem);
    sink.add_tensor(1, {&word, {}}, device_);
    return time_calls(device_, calls_.size(), [&](std::size_t copy, Stream stream) {
      const kiln_tensor x{calls_[copy].data(largest_input_.second),
                          device_.facts().id,
                          2,
                          word.dlpack,
                          shape.data(),
                          nullptr,
                          0};
      const std::array args{kiln_arg{KILN_ARG_TENSOR, {.tensor = &x}}, sink.args()[1]};
      read_floor.call(args, {sizeof(kiln_call_options), stream, nullptr, 0});
    });
  }

 private:
  Operator& op_;
  Device& device_;
  std::deque<OwnedCall> calls_;
  std::size_t bytes_ = 0;
  std::pair<std::size_t, std::size_t> largest_input_;  // its bytes and its position
};

Operator& open_read_floor(Runtime& runtime) {
  const auto files = embedded_floor();
  return runtime.open(
      runtime.modules().add(std::string(find_named(files, "read_floor.json")->text), SourceTree(files)).name);
}

}  // namespace

int run_bench(Runtime& runtime, const Invocation& invocation) {
  Operator& op = runtime.open(invocation.module, invocation.overrides());
  Operator& read_floor = open_read_floor(runtime);
  read_floor.stop_recording();
  Device& device = device_named(invocation.device);
  Report rows = Report::array();
  for (const Assignments& assignments : cases_of(op.module(), invocation.assignments())) {
    const Benchmark benchmark(op, device, assignments);
    const double seconds = benchmark.seconds();
    const double floor = benchmark.floor_seconds(read_floor);
    Report settings = Report::object();
    for (const auto& [name, text] : assignments) settings[name] = text;
    rows.push_back({{"case", settings},
                    {"variant", benchmark.variant()},
                    {"us", seconds * 1e6},
                    {"gb_per_s", static_cast<double>(benchmark.bytes()) / seconds / 1e9},
                    {"floor_us", floor > 0 ? Report(floor * 1e6) : Report()},
                    {"over_floor", floor > 0 ? Report(seconds / floor) : Report()}});
  }
  const DeviceFacts& facts = device.facts();
  if (invocation.json) {
    print_json(
        {{"module", op.module().name}, {"device", facts.name}, {"model", facts.model}, {"results", rows}});
    return 0;
  }
  fmt::print("{} on {} ({})\n", op.module().name, facts.name, facts.model);
  print_table(rows, {"case", "variant", "us", "gb_per_s", "floor_us", "over_floor"});
  return 0;
}

}  // namespace kiln::core
