#include "tests/support/gemm_fixture.hpp"

#include <cmath>
#include <random>

#include "runtime/base/host_floats.hpp"

namespace kiln::test {
namespace {

using Scales = Product::Scales;

std::int64_t blocks_in(std::int64_t extent) { return (extent + 127) / 128; }

std::vector<double> decode(std::string_view bytes, const core::DType& dtype) {
  if (dtype.is_float()) return core::decode_floats(bytes, dtype);
  std::vector<double> values(bytes.size());
  std::ranges::transform(bytes, values.begin(), [](char c) { return static_cast<std::int8_t>(c); });
  return values;
}

// Matrices with gaps around their rows. The gaps hold 0xff, which is a NaN, and an output holds nothing else.
class Matrices {
 public:
  struct Geometry {
    std::int64_t batches;
    std::int64_t rows;
    std::int64_t columns;
    std::int64_t row_stride;
    std::int64_t column_stride = 1;
    std::int64_t offset = 0;
  };

  Matrices(const std::string& type, Geometry geometry)
      : dtype_(core::dtype_named(type)),
        geometry_(geometry),
        batch_stride_(
            std::max((geometry.rows + 1) * geometry.row_stride, geometry.columns * geometry.column_stride)),
        bytes_((kGuard + place(std::max<std::int64_t>(geometry.batches, 1), 0, 0)) * dtype_.bytes(1),
               '\xff') {}

  void randomise(std::mt19937& random, double lowest, double highest) {
    std::vector<double> drawn(1021);  // a prime number of them, so that no two rows are alike
    for (double& value : drawn) value = std::uniform_real_distribution(lowest, highest)(random);
    std::string pool(drawn.size(), '\0');
    std::ranges::transform(drawn, pool.begin(),
                           [](double value) { return static_cast<char>(std::lround(value * 127)); });
    if (dtype_.is_float()) pool = core::encode_floats(drawn, dtype_);
    for_each_place([&](std::size_t at) {
      std::copy_n(&pool[random() % drawn.size() * dtype_.bytes(1)], dtype_.bytes(1),
                  &bytes_[at * dtype_.bytes(1)]);
    });
    values_ = decode(bytes_, dtype_);
  }

  // With so many axes.
  Tensor upload(Device device, std::size_t rank) {
    buffer_ = std::make_unique<Buffer>(device, u8, Dims{std::ssize(bytes_)});
    buffer_->upload(bytes_);
    const std::array shape{geometry_.batches, geometry_.rows, geometry_.columns};
    const std::array strides{batch_stride_, geometry_.row_stride, geometry_.column_stride};
    return {static_cast<char*>(buffer_->data()) + (place(0, 0, 0) * dtype_.bytes(1)), device, dtype_.dlpack,
            Dims(std::span(shape).last(rank)), Dims(std::span(strides).last(rank))};
  }

  Tensor upload(Device device) { return upload(device, geometry_.batches > 0 ? 3 : 2); }

  // With the contents of others of the same geometry.
  Tensor upload_as(const Matrices& others, Device device) {
    bytes_ = others.bytes_;
    return upload(device);
  }

  // Returns the bytes. The test fails if a gap was written, or an element was not.
  std::string download() {
    const std::vector<char> bytes = buffer_->download<char>();
    std::string gaps(bytes.begin(), bytes.end());
    values_ = decode(gaps, dtype_);
    std::size_t unwritten = 0;
    for_each_place([&](std::size_t at) {
      unwritten += std::isnan(values_[at]) ? 1 : 0;
      std::fill_n(&gaps[at * dtype_.bytes(1)], dtype_.bytes(1), '\xff');
    });
    EXPECT_EQ(unwritten, 0);
    EXPECT_EQ(gaps.find_first_not_of('\xff'), std::string::npos);
    return {bytes.begin(), bytes.end()};
  }

  double at(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    return values_[place(geometry_.batches > 0 ? batch : 0, row, column)];
  }

 private:
  static constexpr std::int64_t kGuard = 256;

  std::size_t place(std::int64_t batch, std::int64_t row, std::int64_t column) const {
    return kGuard + geometry_.offset + (batch * batch_stride_) + (row * geometry_.row_stride) +
           (column * geometry_.column_stride);
  }

  template <class Visit>
  void for_each_place(const Visit& visit) const {
    for (std::int64_t row = 0; row < std::max<std::int64_t>(geometry_.batches, 1) * geometry_.rows; ++row) {
      for (std::int64_t column = 0; column < geometry_.columns; ++column)
        visit(place(row / geometry_.rows, row % geometry_.rows, column));
    }
  }

  const core::DType& dtype_;
  Geometry geometry_;
  std::int64_t batch_stride_;
  std::string bytes_;
  std::vector<double> values_;
  std::unique_ptr<Buffer> buffer_;
};

constexpr float kEpsilon = 1e-3F;

// A value, and the error that it is allowed.
struct Estimate {
  double value;
  double slack;
};

double rounding_of(std::string_view type) {
  return type == "bf16" ? 0x1p-8 : type == "f16" ? 0x1p-11 : 0x1p-20;
}

struct Operands {
  explicit Operands(const Product& product) : p(product) {
    std::mt19937 random(p.m + p.n + p.k);
    a.randomise(random, -p.size, p.size), w.randomise(random, -1, 1), bias.randomise(random, -2, 2);
    residual.randomise(random, -4, 4), norm_weight.randomise(random, -3, 3), terms.randomise(random, -2, 2);
    gains.randomise(random, -2, 2);
    for (Matrices* scales : {&a_scale, &w_scale, &a_blocks, &w_blocks})
      scales->randomise(random, p.type == "i8" ? 0.005 : 0.25, p.type == "i8" ? 0.01 : 1.5);
  }

  Matrices::Geometry padded(std::int64_t count, std::int64_t rows, std::int64_t width) const {
    return {count, rows, width, (((width + p.padding - 1) / p.padding) + 1) * p.padding, 1, p.offset};
  }

  double inverse_rms(std::int64_t batch, std::int64_t m) const {
    double squares = 0;
    for (std::int64_t k = 0; k < p.k; ++k) squares += a.at(batch, m, k) * a.at(batch, m, k);
    return 1 / std::sqrt((squares / static_cast<double>(p.k)) + kEpsilon);
  }

  std::int64_t row_of_scales(std::int64_t n) const {
    return p.gating.gate == Gate::kHalves ? (n / columns * blocks_in(columns)) + (n % columns / 128)
                                          : n / 128;
  }

  // For one row of w, with its scales and bias.
  Estimate sum_for(std::int64_t batch, std::int64_t m, std::int64_t n) const {
    double scale = 1;
    if (p.scales == Scales::kRows)
      scale = a_scale.at(0, 0, (batch * p.m) + m) * w_scale.at(0, 0, (batch * p.n) + n);
    if (p.scales == Scales::kTensor || p.scales == Scales::kOnHost)
      scale = a_scale.at(0, 0, 0) * w_scale.at(0, 0, 0);
    double sum = p.is_hooked ? scale * terms.at(0, 0, n) : 0;
    double squares = 0;
    if (p.is_normed) scale *= inverse_rms(batch, m);
    for (std::int64_t k = 0; k < p.k; ++k) {
      double term =
          scale * a.at(batch, m, k) * w.at(batch, n, k) * (p.is_normed ? norm_weight.at(0, 0, k) : 1);
      if (p.scales >= Scales::kBlocks)
        term *= (p.weights.empty() ? a_blocks.at(batch, m, k / 128) : 1) *
                w_blocks.at(batch, row_of_scales(n), k / 128);
      sum += term;
      squares += term * term;
    }
    // Hopper's tensor cores keep 13 bits of a sum of 8-bit floats, until it is added in f32.
    const double share = p.type.starts_with("f8") ? 0x1p-9 : 0x1p-20 * std::sqrt(static_cast<double>(p.k));
    // A normalised term is rounded to its type, by a quarter of the most on average.
    const double of_norm = p.is_normed ? 2.5 * rounding_of(p.type) : 0;
    return {sum + (p.has_bias ? bias.at(0, 0, n) : 0), ((share + of_norm) * std::sqrt(squares)) + 1e-6};
  }

  Estimate expected(std::int64_t batch, std::int64_t m, std::int64_t n) const {
    Gating gating = p.gating;
    gating.activation = p.activation;
    const Estimate gate = sum_for(batch, m, input_of(n, 0, gating.gate, p.n));
    Estimate result{gated(gate.value, 0, gating), 1.2 * gate.slack};  // No activation is steeper than that.
    if (gating.gate != Gate::kNone) {
      const Estimate up = sum_for(batch, m, input_of(n, 1, gating.gate, p.n));
      result = {gated(gate.value, up.value, gating),
                (result.slack * (std::abs(up.value) + up.slack + std::abs(gating.up_offset))) +
                    (up.slack * std::abs(gate.value))};
    }
    if (p.residual != Product::Residual::kNone)
      result = {result.value + residual.at(batch, m, n), result.slack + 1e-6};
    const double gain = p.is_hooked ? gains.at(batch, m, n) : 1;
    return {gain * result.value, std::abs(gain) * result.slack};
  }

  const Product& p;
  std::int64_t batches = std::max<std::int64_t>(p.batches, 1);
  std::int64_t columns = p.gating.gate == Gate::kNone ? p.n : p.n / 2;
  Matrices a{p.type, padded(p.batches, p.m, p.k)};
  Matrices w{p.weights.empty() ? p.type : p.weights, padded(p.shares_w ? 0 : p.batches, p.n, p.k)};
  Matrices y{p.output, padded(p.batches, p.m, columns)};
  Matrices residual{p.output, padded(p.batches, p.m, columns)};
  Matrices norm_weight{p.type, {0, 1, p.k, p.k, 1, p.offset}};
  Matrices terms{"f32", {0, 1, p.n, p.n}};
  Matrices gains{"f32", padded(batches, p.is_hooked ? p.m : 0, columns)};
  Matrices bias{p.output, {0, 1, p.n, p.n, 1, p.offset}};
  Matrices a_scale{"f32", {0, 1, batches* p.m, batches* p.m}};
  Matrices w_scale{"f32", {0, 1, batches* p.n, batches* p.n}};
  Matrices a_blocks{"f32", p.scales == Scales::kBlocksTransposed
                               ? Matrices::Geometry{p.batches, p.m, blocks_in(p.k), 1, p.m}
                               : Matrices::Geometry{p.batches, p.m, blocks_in(p.k), blocks_in(p.k)}};
  Matrices w_blocks{
      "f32",
      {p.shares_w ? 0 : p.batches, p.gating.gate == Gate::kHalves ? 2 * blocks_in(columns) : blocks_in(p.n),
       blocks_in(p.k), (blocks_in(p.k) + 3) / 4 * 4}};
};

void expect_right(const Operands& operands) {
  constexpr std::int64_t kMostTerms = 20'000'000;
  const Product& p = operands.p;
  const std::int64_t outputs = operands.batches * p.m * operands.columns;
  const std::int64_t checked = std::min(outputs, kMostTerms / (p.k + 1));
  std::mt19937_64 random(1);
  for (std::int64_t i = 0; i < checked; ++i) {
    const auto place = checked == outputs ? i : static_cast<std::int64_t>(random() % outputs);
    const auto [batch, m, n] =
        std::tuple(place / operands.columns / p.m, place / operands.columns % p.m, place % operands.columns);
    const auto [value, slack] = operands.expected(batch, m, n);
    ASSERT_NEAR(operands.y.at(batch, m, n), value, slack + (rounding_of(p.output) * std::abs(value)))
        << "at " << batch << ", " << m << ", " << n;
  }
}

std::string describe(const Product& product) {
  std::string params;
  for (const auto& [name, value] : product.params) params += fmt::format(" {}={}", name, value);
  return fmt::format("{} x {} x {} x {}, {} {} to {}, scales {}, gate {}, residual {}, norm {}{}",
                     product.batches, product.m, product.n, product.k, product.type, product.weights,
                     product.output, static_cast<int>(product.scales), static_cast<int>(product.gating.gate),
                     static_cast<int>(product.residual), product.is_normed, params);
}

}  // namespace

Op Gemm::open_hooked(const std::vector<kiln_param>& params) {
  if (!std::exchange(has_hooked_, true)) {
    runtime.add_module(
        R"({"schema": 1, "name": "hooked", "extends": "gemm", "hooks": {"epilogue": "hook.cuh"}, "args": [
      {"name": "terms", "in": "f32[N]"}, {"name": "gains", "in": "f32[B, M, _columns]", "strides": ["gains_batch", "gains_row"]}]})",
        {{"hook.cuh", R"(
      __device__ auto epilogue(const Call& call, const auto& sums) {
        const auto moved = sums.map([&](float sum, Position at) { return sum + call.terms[at.n]; });
        return usual_epilogue(call, moved).map([&](float y, Position at) {
          return y * call.gains[at.batch * call.gains_batch + at.m * call.gains_row + at.n];
        });
      })"}});
  }
  return op_for("hooked", params);
}

void Gemm::check(const Product& product) {
  SCOPED_TRACE(describe(product));
  Operands operands(product);
  const Tensor a = operands.a.upload(device);
  const Tensor w = operands.w.upload(device);
  const Tensor bias = operands.bias.upload(device, 1);
  const Tensor a_scale = operands.a_scale.upload(device, product.scales == Scales::kRows ? 1 : 0);
  const Tensor w_scale = operands.w_scale.upload(device, product.scales == Scales::kRows ? 1 : 0);
  const Tensor a_blocks = operands.a_blocks.upload(device);
  const Tensor w_blocks = operands.w_blocks.upload(device);
  const Tensor norm_weight = operands.norm_weight.upload(device, 1);
  const Tensor terms = operands.terms.upload(device, 1);
  const Tensor gains = operands.gains.upload(device);
  GemmOptions options{.bias = product.has_bias ? &bias : nullptr,
                      .activation = product.activation,
                      .gate = product.gating.gate,
                      .alpha = product.gating.alpha,
                      .limit = product.gating.limit,
                      .up_offset = product.gating.up_offset,
                      .constant_w = product.constant_w};
  if (product.is_normed) options.norm_weight = &norm_weight, options.epsilon = kEpsilon;
  if (product.scales == Scales::kOnHost) {
    options.a_scale = static_cast<float>(operands.a_scale.at(0, 0, 0));
    options.w_scale = static_cast<float>(operands.w_scale.at(0, 0, 0));
  } else if (product.scales >= Scales::kBlocks) {
    options.a_block_scales = product.weights.empty() ? &a_blocks : nullptr,
    options.w_block_scales = &w_blocks;
  } else if (product.scales != Scales::kNone) {
    options.a_scale = a_scale, options.w_scale = w_scale;
  }
  const Op op = product.is_hooked ? open_hooked(product.params) : open(product.params);
  const bool is_in_place = product.residual == Product::Residual::kInPlace;
  const auto run = [&] {
    const Tensor y =
        is_in_place ? operands.y.upload_as(operands.residual, device) : operands.y.upload(device);
    const Tensor residual = is_in_place ? y : operands.residual.upload(device);
    options.residual = product.residual != Product::Residual::kNone ? &residual : nullptr;
    const std::array usual = gemm_args(a, w, y, options);
    std::vector args(usual.begin(), usual.end());
    if (product.is_hooked) args.insert(args.end(), {terms, gains});
    const Buffer workspace(device, u8, {static_cast<std::int64_t>(op.query(args).workspace_bytes)});
    op(args, nullptr, workspace.as_workspace());
    return operands.y.download();
  };
  const std::string first = run();
  expect_right(operands);
  EXPECT_TRUE(!on_gpu() || run() == first) << "a second call gave other bits";
}

}  // namespace kiln::test
