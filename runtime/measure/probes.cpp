#include "runtime/measure/probes.hpp"

#include "runtime/base/args.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {

std::span<const EmbeddedFile> embedded_probes();

namespace {

constexpr std::size_t kVectorBytes = 16;

Operator& open_probe(Runtime& runtime, std::string_view config) {
  const auto files = embedded_probes();
  Operator& op = runtime.open(
      runtime.modules().add(std::string(find_named(files, config)->text), SourceTree(files)).name);
  op.stop_recording();
  return op;
}

// A tensor argument over memory that is someone else's.
class Borrowed {
 public:
  Borrowed(const char* data, const DType& dtype, std::vector<std::int64_t> shape, const Device& device)
      : layout_{&dtype, std::move(shape)},
        view_(view_of(layout_, const_cast<char*>(data), device.facts().id)) {}
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;

  kiln_arg arg() const { return tensor_arg(view_); }

 private:
  Layout layout_;
  kiln_tensor view_;
};

}  // namespace

Probes::Probes(Runtime& runtime, Device& device)
    : device_(device),
      read_floor_(open_probe(runtime, "read_floor.json")),
      multiply_add_(open_probe(runtime, "multiply_add.json")),
      compare_(open_probe(runtime, "compare.json")),
      scratch_(allocate_on(device, sizeof(Mismatches))) {}

double Probes::read_seconds(const Rotation& rotation, std::size_t position, std::size_t bytes) const {
  if (bytes < kVectorBytes) return 0;
  const DType& word = dtype_named("u32");
  const Borrowed sink(scratch_.get(), word, {}, device_);
  const auto read = [&](std::size_t copy, Stream stream) {
    const Borrowed x(rotation.copies()[copy].data(position), word,
                     {static_cast<std::int64_t>(bytes / kVectorBytes), 4}, device_);
    read_floor_.call(std::array{x.arg(), sink.arg()}, {sizeof(kiln_call_options), stream, nullptr, 0});
  };
  return Timer(device_, rotation.copies().size(), read).median_seconds();
}

Roofline Probes::roofline() const {
  const auto measure = [&](Operator& op, const Assignments& assignments) {
    const PackedCall call(op.module(), assignments);
    RandomInputs inputs(device_);
    const Rotation rotation(call, device_, inputs);
    const double seconds = rotation.timer_for(op).median_seconds();
    return Roofline{seconds, static_cast<double>(call.bytes) / seconds, call.flops / seconds};
  };
  const bool on_cpu = is_cpu(device_);
  const std::string blocks = std::to_string(8 * device_.facts().multiprocessors);
  return {measure(read_floor_, {{"N", "1"}}).launch_seconds,
          measure(read_floor_, {{"N", std::to_string((on_cpu ? 4U << 20 : 1U << 30) / kVectorBytes)}})
              .bytes_per_second,
          measure(multiply_add_, {{"BLOCKS", blocks}, {"rounds", on_cpu ? "8" : "256"}}).flops_per_second};
}

Probes::Mismatches Probes::compare(const char* got, const char* wanted, std::size_t bytes, const DType& dtype,
                                   double absolute, double relative) const {
  const std::vector shape{dtype.elements_in(static_cast<std::int64_t>(bytes))};
  const Borrowed got_tensor(got, dtype, shape, device_);
  const Borrowed wanted_tensor(wanted, dtype, shape, device_);
  const Borrowed result(scratch_.get(), dtype_named("u64"), {2}, device_);
  Mismatches mismatches;
  device_.copy(scratch_.get(), &mismatches, sizeof(mismatches), nullptr);
  compare_.call(
      std::array{got_tensor.arg(), wanted_tensor.arg(), result.arg(),
                 kiln_arg{KILN_ARG_FLOAT, {.f = absolute}}, kiln_arg{KILN_ARG_FLOAT, {.f = relative}}},
      {sizeof(kiln_call_options), nullptr, nullptr, 0});
  device_.copy(&mismatches, scratch_.get(), sizeof(mismatches), nullptr);
  return mismatches;
}

}  // namespace kiln::core
