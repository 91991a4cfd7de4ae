#include "runtime/tune/checker.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <random>

#include "runtime/base/host_floats.hpp"
#include "runtime/measure/averages.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kMargin = 4096;
constexpr std::size_t kSlice = 4096;  // bytes
constexpr std::size_t kSlicesInASample = 64;

const DType& byte_type() { return dtype_named("u8"); }

// The gap between 1 and the next value.
double last_place_of(const DType& dtype) {
  double gap = 1;
  while (decode_floats(encode_floats(std::array{1 + (gap / 2)}, dtype), dtype).front() > 1) gap /= 2;
  return gap;
}

// Those with named strides, but never the last, along which values may have a structure.
std::size_t axes_to_spread(const Argument& argument, const Layout& layout) {
  const auto axes = std::span(argument.axes).last(layout.shape.size());
  const std::size_t named = std::ranges::count_if(axes, &Axis::stride_slot);
  return axes.empty() ? 0 : std::min(named, axes.size() - 1);
}

std::vector<std::int64_t> coordinates_of(std::uint64_t index, std::vector<std::int64_t> shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    const auto extent = static_cast<std::uint64_t>(shape[axis]);
    shape[axis] = static_cast<std::int64_t>(std::exchange(index, index / extent) % extent);
  }
  return shape;
}

}  // namespace

// The output's own rounding, and the error of a sum in another order. That grows as the root of its length,
// which is taken to be the longest dimension that the output does not have.
Tolerance tolerance_for(const PackedCall& call, std::size_t output) {
  constexpr double kCoarsest = 0x1p-7;
  const Argument& argument = call.module.args[output];
  const DType& dtype = *call.layouts.at(output).dtype;
  if (!dtype.is_float()) return {};
  if (argument.tolerance) return {*argument.tolerance, *argument.tolerance};
  // An output as long as its inputs may be a normalised one, with a sum behind it all the same.
  std::int64_t terms = 256;
  for (const Dimension& dimension : call.module.dimensions) {
    if (std::ranges::count(argument.axes, dimension.slot, &Axis::slot) == 0)
      terms = std::max(terms, call.frame[dimension.slot]);
  }
  const double summing = 8 * last_place_of(dtype_named(dtype.bits() == 64 ? "f64" : "f32")) *
                         std::sqrt(static_cast<double>(terms));
  const double rounding = last_place_of(dtype) * (dtype.bits() == 8 ? 1 : 2);
  // Tensor cores keep few bits of a sum of 8-bit floats.
  const bool has_fp8 = std::ranges::any_of(call.layouts, [](const auto& each) {
    return each.second.dtype->is_float() && each.second.dtype->bits() == 8;
  });
  return {rounding + summing, (has_fp8 ? kCoarsest : std::min(rounding, kCoarsest)) + summing};
}

Checker::Checker(const PackedCall& call, bool has_gaps, Device& device, const Probes& probes,
                 RandomInputs& inputs)
    : device_(device), probes_(probes), call_(call.problem) {
  for (const auto& [position, packed] : call.layouts) {
    const Argument& argument = call.module.args[position];
    const std::size_t spread = has_gaps ? axes_to_spread(argument, packed) : 0;
    Layout layout = packed;
    if (spread > 0) layout.shape.insert(layout.shape.begin() + static_cast<std::ptrdiff_t>(spread), 2);
    const std::size_t whole = layout.bytes() + (2 * kMargin);
    Tensor& tensor = tensors_.emplace_back(Tensor{argument, layout,
                                                  call_.add_tensor(position, packed, device, kMargin, spread),
                                                  allocate_on(device, whole)});
    poison(tensor.before.get(), whole, *layout.dtype);
    for (std::size_t done = 0; argument.kind != Argument::Kind::kOut && done < layout.bytes();
         done += packed.bytes())
      inputs.fill(call, position, tensor.before.get() + kMargin + done);
    if (!argument.is_written()) continue;
    tensor.expected = allocate_on(device, layout.bytes());
    tensor.tolerance = tolerance_for(call, position);
    // Compiled now, so that it is not taken out of a kernel's time limit.
    for (const DType* type : {&byte_type(), layout.dtype->is_float() ? layout.dtype : &byte_type()})
      probes.compare(tensor.before.get(), tensor.before.get(), type->bytes(1), *type);
  }
}

// NaN, or an integer that is no likely result. What is there already is doubled on the device.
void Checker::poison(char* memory, std::size_t bytes, const DType& dtype) const {
  const std::string one = dtype.is_float() ? encode_floats(std::array{std::nan("")}, dtype) : "\xa5";
  std::string seed;
  while (seed.size() < std::min(bytes, 16 * kMargin)) seed += one;
  device_.copy(memory, seed.data(), seed.size(), nullptr);
  for (std::size_t done = seed.size(); done < bytes; done *= 2)
    device_.copy(memory + done, memory, std::min(done, bytes - done), nullptr);
}

std::optional<Checker::Mistake> Checker::run(Operator& op) const {
  for (const Tensor& tensor : tensors_)
    device_.copy(tensor.data - kMargin, tensor.before.get(), tensor.layout.bytes() + (2 * kMargin), nullptr);
  const Workspace workspace(op, call_.args(), device_);
  if (workspace.bytes > 0) poison(workspace.memory.get(), workspace.bytes, dtype_named("f32"));
  op.call(call_.args(), workspace.options());
  device_.synchronize(nullptr);
  for (const Tensor& tensor : tensors_) {
    const auto changed = [&](std::size_t offset, std::size_t bytes) {
      return probes_.compare(tensor.data - kMargin + offset, tensor.before.get() + offset, bytes, byte_type())
                 .count > 0;
    };
    const std::size_t bytes = tensor.layout.bytes();
    if (changed(0, kMargin) || changed(kMargin + bytes, kMargin))
      return Mistake{fmt::format("it writes outside '{}'", tensor.argument.name), true};
    if (!tensor.expected && changed(kMargin, bytes))
      return Mistake{fmt::format("it writes to the input '{}'", tensor.argument.name), true};
  }
  return std::nullopt;
}

// The median size of the finite values but zeros, in the first sample that has any. A mean would be swamped
// by a few huge ones, such as masked logits. A sample is of random slices, since sizes may follow a pattern:
// causal sums grow along each sequence.
std::optional<double> Checker::typical_size(const Tensor& output) const {
  const std::size_t bytes = output.layout.bytes();
  std::optional<double> size;
  std::vector<std::size_t> starts;
  for (std::size_t at = 0; at < bytes; at += kSlice) starts.push_back(at);
  std::ranges::shuffle(starts, std::mt19937(bytes));
  for (std::size_t first = 0; first < starts.size(); first += kSlicesInASample) {
    std::string sample;
    for (std::size_t i = first; i < std::min(first + kSlicesInASample, starts.size()); ++i) {
      std::string slice(std::min(kSlice, bytes - starts[i]), '\0');
      device_.copy(slice.data(), output.data + starts[i], slice.size(), nullptr);
      sample += slice;
    }
    std::vector<double> values = decode_floats(sample, *output.layout.dtype);
    std::erase_if(values, [](double value) { return !std::isfinite(value); });
    if (!values.empty()) size = 0;
    std::erase(values, 0);
    for (double& value : values) value = std::abs(value);
    if (!values.empty()) return median(values);
  }
  return size;
}

void Checker::learn_from(Operator& reference) {
  if (const std::optional<Mistake> mistake = run(reference)) throw Error(KILN_DEVICE_ERROR, mistake->what);
  bool has_result = false;
  for (Tensor& tensor : tensors_) {
    if (!tensor.expected) continue;
    const std::size_t bytes = tensor.layout.bytes();
    device_.copy(tensor.expected.get(), tensor.data, bytes, nullptr);
    const std::optional<double> size = tensor.layout.dtype->is_float() ? typical_size(tensor) : 0;
    tensor.typical_size = size.value_or(0);
    has_result |=
        size && probes_.compare(tensor.data, tensor.before.get() + kMargin, bytes, byte_type()).count > 0;
  }
  if (!has_result) {
    fail(KILN_INVALID_ARGUMENT,
         "it wrote no finite result, so there is nothing to check others against; say with `random` which "
         "inputs are valid");
  }
}

std::string Checker::element(const char* memory, std::size_t index, const DType& dtype) const {
  std::uint64_t word = 0;
  device_.copy(&word, memory + dtype.bytes(index), dtype.bytes(1), nullptr);
  if (dtype.is_float())
    return fmt::format("{:.8g}",
                       decode_floats({reinterpret_cast<const char*>(&word), sizeof(word)}, dtype).front());
  const int unused = 64 - dtype.dlpack.bits;
  return dtype.dlpack.code == KILN_INT ? std::to_string(static_cast<std::int64_t>(word << unused) >> unused)
                                       : std::to_string(word);
}

std::optional<Checker::Mistake> Checker::mistake_in(const Tensor& output) const {
  const DType& dtype = *output.layout.dtype;
  const DType& compared = dtype.is_float() ? dtype : byte_type();
  const Probes::Mismatches wrong =
      probes_.compare(output.data, output.expected.get(), output.layout.bytes(), compared,
                      output.tolerance.typical * output.typical_size, output.tolerance.own);
  if (wrong.count == 0) return std::nullopt;
  const std::size_t index = wrong.first * compared.bits() / dtype.bits();
  return Mistake{fmt::format("{}{} is {}, and the reference has {}{}", output.argument.name,
                             coordinates_of(index, output.layout.shape), element(output.data, index, dtype),
                             element(output.expected.get(), index, dtype),
                             dtype.is_float()
                                 ? fmt::format("; {} of {} are past the tolerance of {:.2g}", wrong.count,
                                               dtype.elements_in(output.layout.bytes()), output.tolerance.own)
                                 : "")};
}

std::optional<Checker::Mistake> Checker::check(Operator& candidate) const {
  std::optional<Mistake> mistake = run(candidate);
  for (const Tensor& tensor : tensors_) {
    if (!mistake && tensor.expected) mistake = mistake_in(tensor);
  }
  return mistake;
}

}  // namespace kiln::core
