#include "tests/kernels/experts/operand.hpp"

#include <numbers>
#include <numeric>

#include "runtime/base/host_floats.hpp"
#include "runtime/device/device.hpp"

namespace kiln::test {
namespace {

// It keeps the tensor aligned, and is longer than a row of any tile.
constexpr std::int64_t kGuardBytes = 2048;

std::int64_t elements_in(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

std::vector<std::int64_t> strides_with(const Dims& shape, std::int64_t gap) {
  std::vector<std::int64_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size() - 1; axis > 0; --axis)
    strides[axis - 1] = (strides[axis] * shape[axis]) + gap;
  return strides;
}

std::int64_t blocks_of(std::int64_t extent, std::int64_t size) { return (extent + size - 1) / size; }

Operand workspace_for(const Op& op, Args args, Device device) {
  return {device, f32, {static_cast<std::int64_t>((op.query(args).workspace_bytes + 3) / 4)}};
}

std::span<std::byte> as_bytes(const Operand& workspace) {
  return {static_cast<std::byte*>(workspace.data()), static_cast<std::size_t>(4 * workspace.size())};
}

}  // namespace

Operand::Operand(Device device, DType dtype, const Dims& shape, std::int64_t gap)
    : GuardedTensor(
          device, dtype, shape, strides_with(shape, gap), kGuardBytes,
          std::string((2 * kGuardBytes) + (shape[0] * strides_with(shape, gap)[0] * dtype.bits / 8), '\xff')),
      values_(elements_in(shape)) {}

Operand::Operand(Device device, DType dtype, const Dims& shape, const Numbers& values, std::int64_t gap)
    : Operand(device, dtype, shape, gap) {
  write(values);
}

void Operand::write(const Numbers& values) {
  if (std::ssize(values) != size()) throw std::logic_error("the numbers do not fill the operand");
  const std::string elements = encoded(values, dtype());
  write_bytes(elements);
  values_ = decoded(elements, dtype());
}

void Operand::fill_row(std::int64_t row, double value) {
  Numbers changed = values_;
  std::fill_n(changed.begin() + (row * columns()), columns(), value);
  write(changed);
}

void Operand::write_only(const std::map<std::int64_t, double>& elements) {
  Numbers all(size());
  for (const auto& [place, value] : elements) all.at(place) = value;
  write(all);
}

Numbers uniform_numbers(std::mt19937_64& random, std::size_t count, double lowest, double highest) {
  std::uniform_real_distribution distribution(lowest, highest);
  Numbers values(count);
  for (double& value : values) value = distribution(random);
  return values;
}

DType fp8_on(Device device) {
  return std::string_view(device.info().target).starts_with("gfx942") ? f8_e4m3fnuz : f8_e4m3;
}

ScaledOperand::ScaledOperand(Device device, const Dims& shape, const Form& form, std::mt19937_64& random)
    : stored(device, form.dtype, shape, form.gap) {
  const double largest = std::numbers::sqrt3 * form.deviation;
  const double stored_largest = form.scaling == Scaling::kNone ? largest : form.dtype.bits == 8 ? 100 : 1;
  stored.write(uniform_numbers(random, stored.size(), -stored_largest, stored_largest));
  dense = stored.values();
  if (form.scaling == Scaling::kNone) return;

  const std::int64_t rows = shape[shape.size() - 2], columns = shape[shape.size() - 1];
  const std::int64_t part = form.has_halves ? rows / 2 : rows, down = blocks_of(part, form.block_rows);
  const std::int64_t all_down = form.has_halves ? 2 * down : down, across = blocks_of(columns, 128);
  std::vector<std::int64_t> extents(shape.begin(), shape.end() - 1);
  if (form.scaling == Scaling::kTensor) extents = {1};
  if (form.scaling == Scaling::kBlocks) extents.back() = all_down, extents.push_back(across);
  const double typical = largest / stored_largest;
  create(scales, device, f32, extents,
         uniform_numbers(random, elements_in(extents), 0.4 * typical, 1.6 * typical));
  for (std::int64_t i = 0; i < stored.size(); ++i) {
    const std::int64_t row = i / columns, n = row % rows;
    const std::int64_t block_row = (row / rows * all_down) + (n / part * down) + (n % part / form.block_rows);
    dense[i] *=
        scales->values()[form.scaling == Scaling::kTensor ? 0
                         : form.scaling == Scaling::kRows ? row
                                                          : (block_row * across) + (i % columns / 128)];
  }
}

Estimate dot_product(std::span<const double> a, std::span<const double> w, double share) {
  double sum = 0, squares = 0;
  for (std::size_t k = 0; k < a.size(); ++k) {
    const double term = a[k] * w[k];
    sum += term, squares += term * term;
  }
  return {sum, (share * std::sqrt(squares)) + 1e-6};
}

// Hopper's tensor cores keep 13 bits of a sum of 8-bit floats, until it is added in f32.
double share_lost(DType dtype, std::int64_t terms) {
  if (dtype.bits == 8 && core::dtype_of(dtype).is_float()) return 0x1p-9;
  return 0x1p-20 * std::sqrt(static_cast<double>(terms));
}

Estimate gated_estimate(const Gating& gating, std::int64_t column, std::int64_t n,
                        const std::function<Estimate(std::int64_t)>& sum_for) {
  const Estimate gate = sum_for(input_of(column, 0, gating.gate, n));
  const double slack = 1.2 * gate.slack;  // No activation is steeper than that.
  if (gating.gate == Gate::kNone) return {gated(gate.value, 0, gating), slack};
  const Estimate up = sum_for(input_of(column, 1, gating.gate, n));
  return {gated(gate.value, up.value, gating),
          (slack * (std::abs(up.value) + up.slack + std::abs(gating.up_offset))) +
              (up.slack * std::abs(gate.value))};
}

std::vector<std::int64_t> places_to_check(std::int64_t count, std::int64_t terms_each) {
  std::vector<std::int64_t> places(std::min(count, 2 + (20'000'000 / (terms_each + 1))));
  std::iota(places.begin(), places.end(), 0);
  if (std::ssize(places) == count) return places;
  std::mt19937_64 random(1);
  for (std::int64_t& place : places) place = static_cast<std::int64_t>(random() % count);
  places.front() = 0, places.back() = count - 1;
  return places;
}

void run_with_workspace(const Op& op, Args args, Device device) {
  const Operand workspace = workspace_for(op, args, device);
  op(args, nullptr, as_bytes(workspace));
  workspace.read_bytes();
}

void replay_with_changes(const Op& op, Args args, Device device, const std::function<void()>& change,
                         const std::function<void()>& check) {
  const Operand workspace = workspace_for(op, args, device);
  const BoundCall bound = op.bind(args, as_bytes(workspace));
  const auto graph =
      core::device_with_id(device).record([&](Stream stream) { op(args, stream, as_bytes(workspace)); });
  for (int turn = 0; turn < 4; ++turn) {
    SCOPED_TRACE(fmt::format("replay {}", turn));
    change();
    if (turn % 2 == 0) {
      graph->replay();
    } else {
      bound();
    }
    check();
  }
}

}  // namespace kiln::test
