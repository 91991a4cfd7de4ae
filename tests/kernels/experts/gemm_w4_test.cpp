// Every variant of gemm_w4, from a checkpoint's tensors through pack_w4. Most tests share one N and K, since
// those are compiled in. Neither is a multiple of 64, so padding always takes part.
#include "tests/kernels/experts/quantized.hpp"

namespace kiln::test {
namespace {

struct W4Product {
  std::int64_t m = 8;
  std::int64_t n = 136;
  std::int64_t k = 200;
  DType type = bf16;
  Quantization how{};
  bool has_row_scales = false;
  bool has_bias = false;
  Gating gating = kUngated;
  ResidualPlace residual = ResidualPlace::kNone;
  std::int64_t gap = 8;
};

struct W4Call {
  W4Call(const Runtime& runtime, Device device, const W4Product& product)
      : p(product),
        a(device, p.type, {p.m, p.k}, uniform_numbers(random, p.m * p.k, -2, 2), p.gap),
        w(runtime, device, {p.n, p.k}, p.how),
        y(device, p.type, {p.m, columns}, p.gap),
        residual(device, p.type, y.shape(), uniform_numbers(random, y.size(), -2, 2), 2 * p.gap) {
    if (p.has_row_scales)
      create(row_scales, device, f32, Dims{p.n}, uniform_numbers(random, p.n, w_scale / 2, 2 * w_scale));
    if (p.has_bias) create(bias, device, p.type, Dims{p.n}, uniform_numbers(random, p.n, -1, 1));
  }

  GemmW4Options options() const {
    const Tensor* added = p.residual == ResidualPlace::kInPlace ? &y : &residual;
    return {.kind = w.kind(),
            .group_size = p.how.group_size,
            .order = if_present(w.order),
            .w_scale = row_scales ? PerRow<float>(*row_scales) : PerRow<float>(w_scale),
            .bias = if_present(bias),
            .activation = p.gating.activation,
            .gate = p.gating.gate,
            .alpha = p.gating.alpha,
            .limit = p.gating.limit,
            .up_offset = p.gating.up_offset,
            .residual = p.residual == ResidualPlace::kNone ? nullptr : added};
  }

  std::array<Arg, 17> args() const { return gemm_w4_args(a, w.packed(), y, options()); }

  void reset_y() {
    y.write(p.residual == ResidualPlace::kInPlace ? residual.values() : Numbers(y.size(), kNan));
  }

  // Row i of y then has column i of the weights.
  void pick_columns() {
    std::map<std::int64_t, double> ones;
    for (std::int64_t row = 0; row < p.m; ++row) ones[(row * p.k) + row] = 1;
    a.write_only(ones);
  }

  void expect_right() const {
    // An integer weight and its scale may each be rounded to a's type. The float formats decode exactly.
    const double share = share_lost(p.type, p.k) + (w.kind() == W4Kind::kInt4 ? 5 * precision_of(p.type) : 0);
    const Numbers got = y.read(), dense = w.dense();
    ASSERT_EQ(std::ranges::count_if(got, [](double value) { return std::isnan(value); }), 0);
    for (const std::int64_t i : places_to_check(y.size(), p.k)) {
      auto [value, slack] = gated_estimate(p.gating, i % columns, p.n, [&](std::int64_t n) {
        const Estimate sum = dot_product(row_in(a.values(), i / columns, p.k), row_in(dense, n, p.k), share);
        const double scale = row_scales ? row_scales->values()[n] : w_scale;
        return Estimate{(scale * sum.value) + (bias ? bias->values()[n] : 0), (scale * sum.slack) + 1e-6};
      });
      if (p.residual != ResidualPlace::kNone) value += residual.values()[i];
      ASSERT_NEAR(got[i], value, slack + (precision_of(p.type) * std::abs(value)))
          << "at " << i / columns << ", " << i % columns;
    }
  }

  W4Product p;
  std::int64_t columns = p.gating.gate == Gate::kNone ? p.n : p.n / 2;
  float w_scale = p.how.format == W4Format::kNvfp4 ? 0x1p-8F : 1;
  std::mt19937_64 random{1};
  Operand a;
  Quantized w;
  Operand y, residual;
  std::unique_ptr<Operand> row_scales, bias;
};

class GemmW4 : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (!IsSkipped()) skip_unless_served("gemm_w4");
  }

  Op open() const { return op_for("gemm_w4", params); }

  // The persistent kernel declines a few rows.
  W4Call call_for(W4Product product) const {
    if (GetParam().variant == "persistent" && product.m <= 128) product.m += 128;
    return {runtime, device, product};
  }

  Numbers run(W4Call& call) const {
    call.reset_y();
    run_with_workspace(open(), call.args(), device);
    return call.y.read();
  }

  void check(const W4Product& product) const {
    SCOPED_TRACE(fmt::format("{} x {} x {}, format {}, groups of {}, gate {}", product.m, product.n,
                             product.k, static_cast<int>(product.how.format), product.how.group_size,
                             static_cast<int>(product.gating.gate)));
    W4Call call = call_for(product);
    const Numbers first = run(call);
    call.expect_right();
    EXPECT_TRUE(!on_gpu() || run(call) == first) << "a second call gave other bits";
  }

  // Fills a checkpoint with one word of codes, one of zeros and one scale. The codes of a float format are
  // two bytes.
  static void store(W4Call& call, std::uint32_t codes, std::uint32_t zeros, double scale) {
    Numbers words(call.w.stored_codes->size(), codes);
    for (std::size_t i = 0; call.w.kind() != W4Kind::kInt4 && i < words.size(); ++i)
      words[i] = (codes >> (i % 2 * 8)) % 256;
    call.w.stored_codes->write(words);
    if (call.w.stored_zeros) call.w.stored_zeros->fill(zeros);
    call.w.stored_scales->fill(scale);
    call.w.pack();
  }

  // The weights of row 0, at k = 0 to 7.
  Numbers first_weights(W4Call& call) const {
    call.pick_columns();
    const Numbers got = run(call);
    Numbers weights;
    for (std::int64_t k = 0; k < 8; ++k) weights.push_back(got[k * call.p.n]);
    return weights;
  }

  Numbers first_weights(const Quantization& how, std::uint32_t codes, std::uint32_t zeros, double scale,
                        float w_scale = 1) const {
    W4Call call = call_for({.how = how});
    store(call, codes, zeros, scale);
    call.w_scale = w_scale;
    return first_weights(call);
  }

  // Each row of w gets one of the scales. Every weight that is picked must be exact, but for its rounding.
  void check_scales(const W4Product& product, const Numbers& scales, std::uint8_t code_mask = 15) const {
    W4Call call = call_for(product);
    for (std::int64_t i = 0; i < std::ssize(call.w.scales); ++i)
      call.w.scales[i] = scales[i / call.w.groups % scales.size()];
    for (std::uint8_t& code : call.w.codes) code &= code_mask;
    call.w.store_and_pack();
    call.w_scale = 1;
    call.pick_columns();
    const Numbers got = run(call);
    for (std::int64_t i = 0; i < call.y.size(); ++i) {
      const double wanted = rounded_to(product.type, {call.w.weight(i % product.n, i / product.n)}).front();
      // Some of AMD's matrix instructions take a subnormal number as zero.
      const bool may_flush = device.type == KILN_DEVICE_HIP &&
                             std::abs(wanted) < (product.type.code == KILN_BFLOAT ? 0x1p-126 : 0x1p-14);
      ASSERT_TRUE(got[i] == wanted || (std::isnan(wanted) && std::isnan(got[i])) ||
                  (may_flush && got[i] == 0))
          << got[i] << " should be " << wanted << ", with the scale "
          << scales[i % product.n % scales.size()];
    }
  }

  std::vector<kiln_param> params;
};

constexpr Quantization kAwqByRow{.format = W4Format::kAwq, .group_size = 0};

TEST_P(GemmW4, IsRightWithEachSizeOfIntegerGroup) {
  check({});
  check({.m = 1, .has_row_scales = true, .has_bias = true});
  check({.how = kSymmetric});
  check({.type = f16, .how = kAwqByRow});
  check({.m = 70, .k = 712, .type = f16, .how = {W4Format::kGptqV2, 64, f32}});
}

TEST_P(GemmW4, IsRightInEachFloatFormat) {
  check({.how = kMxfp4});
  check({.how = kNvfp4, .has_row_scales = true});
  check({.type = f16, .how = kNvfp4});
}

TEST_P(GemmW4, GatesInBothLayoutsAndAddsAResidualLast) {
  check({.m = 150,
         .n = 288,
         .how = {W4Format::kAwq, 128},
         .has_row_scales = true,
         .has_bias = true,
         .gating = kSwiGlu,
         .residual = ResidualPlace::kInPlace});
  check({.m = 21,
         .n = 288,
         .how = kMxfp4,
         .has_bias = true,
         .gating = kClampedPairs,
         .residual = ResidualPlace::kApart});
}

// Another variant gathers a's columns, and then calls for one of these.
TEST_P(GemmW4, NeverIgnoresAnOrder) {
  W4Call call = call_for({.how = {.is_shuffled = true}});
  try {
    run(call);
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), mentions("order"));
    return;
  }
  call.expect_right();
}

TEST_P(GemmW4, DecodesEachIntegerFormatsExample) {
  const Numbers first_version{-3.5, -3, -2.5, -2, -1.5, -1, -0.5, 0};
  EXPECT_EQ(first_weights({W4Format::kGptq}, 0x87654321, 0x77777777, 0.5), first_version);
  EXPECT_THAT(first_weights({W4Format::kGptqV2}, 0x87654321, 0x77777777, 0.5),
              ElementsAre(-3, -2.5, -2, -1.5, -1, -0.5, 0, 0.5));
  EXPECT_EQ(first_weights(kSymmetric, 0x87654321, 0, 0.5), first_version);

  W4Call awq = call_for({.how = {W4Format::kAwq}});
  store(awq, 0x87654321, 0x44443333, 0.5);
  awq.pick_columns();
  const Numbers got = run(awq);
  EXPECT_THAT(row_in(got, 0, 8), ElementsAre(-1, 0.5, -0.5, 1, 0, 1.5, 0.5, 2));
}

TEST_P(GemmW4, DecodesEachFloatFormatsExample) {
  EXPECT_THAT(first_weights(kMxfp4, 0xf721, 0, 128), ElementsAre(1, 2, 12, -12, 1, 2, 12, -12));
  EXPECT_THAT(first_weights(kNvfp4, 0xf721, 0, 1.5, 0.25F),
              ElementsAre(0.1875, 0.375, 2.25, -2.25, 0.1875, 0.375, 2.25, -2.25));
}

TEST_P(GemmW4, TellsGptqsVersionsApart) {
  EXPECT_THAT(first_weights({W4Format::kGptqV2}, 0x88888888, 0x88888888, 1), Each(0));
  EXPECT_THAT(first_weights({W4Format::kGptq}, 0x88888888, 0x88888888, 1), Each(-1));
}

// The sum of 64 such weights is beyond f16.
TEST_P(GemmW4, AppliesTheTensorScaleBeforeItRounds) {
  W4Call call = call_for({.type = f16, .how = kNvfp4});
  store(call, 0x7777, 0, 448);
  Numbers ones(call.a.size());
  for (std::int64_t i = 0; i < call.a.size(); ++i) ones[i] = i % call.p.k < 64 ? 1 : 0;
  call.a.write(ones);
  call.w_scale = 0x1p-10F;
  EXPECT_THAT(run(call), Each(168));
}

TEST_P(GemmW4, TakesAnyFiniteScale) {
  check_scales({.how = kSymmetric}, {0x1p124, -0x1p124, 0x1p-126, 0, -1.5});
  check_scales({.type = f16, .how = kAwqByRow}, {4096, -4096, 0x1p-24, 0x1p-14, 0});
  check_scales({}, {32768, -32768, 0x1p-24, 0});
  for (const DType type : {bf16, f16})
    check_scales({.type = type, .how = kNvfp4}, {448, -448, 0x1p-9, 0x1.cp-7, 0, -1.125});
  check_scales({.how = kMxfp4}, {2, 100, 200, 252, 255});
  // These codes are at most 1.5 in size, which the largest scale leaves finite.
  check_scales({.how = kMxfp4}, {0, 1, 253, 254}, 0b1011);
}

TEST_P(GemmW4, LetsANanSpoilOnlyItsRow) {
  W4Call call = call_for({});
  const Numbers clean = run(call);
  call.a.fill_row(3, kNan);
  const Numbers got = run(call);
  for (std::int64_t i = 0; i < call.y.size(); ++i)
    ASSERT_TRUE(i / call.p.n == 3 ? std::isnan(got[i]) : got[i] == clean[i]) << i / call.p.n;
}

INSTANTIATE_TEST_SUITE_P(On, GemmW4,
                         ::testing::Values(Place{"cpu", "portable"}, Place{"cpu:wave64", "mfma"},
                                           Place{"cpu:sm_90a", "persistent"}, Place{"cpu:sm_90a", "split"},
                                           Place{"cpu:sm_90a", "streaming"}, Place{"cuda", "streaming"},
                                           Place{"cpu:sm_90a", "mma"}, Place{"cuda", "persistent"},
                                           Place{"cuda", "split"}, Place{"cuda", "mma"},
                                           Place{"cuda", "portable"}, Place{"hip", "mfma"},
                                           Place{"hip", "portable"}),
                         name_of);

using GemmW4Split = GemmW4;

// Each stage is used more than once, and K's last step has one panel or two.
TEST_P(GemmW4Split, IsRightWithThreeWarpgroups) {
  params = {{"TILE_M", 112}, {"TILE_N", 192}, {"SPLITS", 2}};
  check({.m = 131, .n = 416, .k = 1976, .how = {W4Format::kAwq, 128}, .gating = kSwiGlu});
  params = {{"TILE_M", 48}, {"TILE_N", 192}, {"SPLITS", 3}};
  check({.m = 45, .n = 200, .k = 4192, .how = kMxfp4, .residual = ResidualPlace::kInPlace});
}

INSTANTIATE_TEST_SUITE_P(On, GemmW4Split,
                         ::testing::Values(Place{"cpu:sm_90a", "split"}, Place{"cuda", "split"}), name_of);

// These are too large for the CPU.
class LargeGemmW4 : public GemmW4 {};

TEST_P(LargeGemmW4, IsRightFromOneRowToThousands) {
  for (const std::int64_t m : {1, 16, 50, 333, 2500})
    check({.m = m, .n = 2568, .k = 2184, .how = {W4Format::kGptq, 128}});
  for (const std::int64_t m : {3, 1100})
    check({.m = m, .n = 2880, .k = 1440, .how = kMxfp4, .has_bias = true, .gating = kSwiGlu});
}

INSTANTIATE_TEST_SUITE_P(On, LargeGemmW4,
                         ::testing::Values(Place{"cuda", "streaming"}, Place{"cuda", "persistent"},
                                           Place{"cuda", "split"}, Place{"cuda", "mma"},
                                           Place{"cuda", "portable"}, Place{"hip", "mfma"},
                                           Place{"hip", "portable"}),
                         name_of);

// These leave the variant to Kiln.
class GemmW4Calls : public GemmW4 {};

TEST_P(GemmW4Calls, TakeOddSizesAndStrides) {
  check({.m = 35, .n = 37, .k = 72, .has_bias = true, .gap = 3});
  check({.m = 1, .n = 1, .k = 8, .how = kNvfp4, .gap = 0});
  check({.m = 0});
}

TEST_P(GemmW4Calls, DecodeTheExampleWithGIdx) {
  W4Call call = call_for({.how = {.is_shuffled = true}});
  for (std::int32_t k = 0; k < call.p.k; ++k) call.w.g_idx[k] = k < 64 ? 1 - (k % 2) : k / 32;
  call.w.store_and_pack();
  store(call, 0x87654321, 0x77777777, 0.5);
  call.w.stored_scales->fill_row(1, 2);
  call.w.pack();
  EXPECT_THAT(first_weights(call), ElementsAre(-14, -3, -10, -2, -6, -1, -2, 0));
}

TEST_P(GemmW4Calls, GatherColumnsByTheirOrder) {
  check({.m = 150, .how = {.is_shuffled = true}, .has_bias = true, .residual = ResidualPlace::kInPlace});
}

// The product behind `order` is another module's, which has the usual epilogue.
TEST_P(GemmW4Calls, NeverDropAUsersEpilogue) {
  runtime.add_module(
      R"({"schema": 1, "name": "ones", "extends": "gemm_w4", "hooks": {"epilogue": "hook.cuh"}})",
      {{"hook.cuh", R"(__device__ auto epilogue(const Call& call, const auto& sums) {
                         return usual_epilogue(call, sums).map([](float, Position) { return 1.0f; }); })"}});
  const W4Call plain = call_for({}), shuffled = call_for({.how = {.is_shuffled = true}});
  runtime.op("ones")(plain.args());
  EXPECT_THAT(plain.y.read(), Each(1));
  EXPECT_THAT(error_of([&] { runtime.op("ones").query(shuffled.args()); }), mentions("order"));
}

TEST_P(GemmW4Calls, TakeAScaleBeyondTheRangeOfF16) {
  W4Call call = call_for({.type = f16, .how = kSymmetric});
  store(call, 0x88888888, 0, 0x1p20);
  EXPECT_THAT(run(call), Each(0));
}

TEST_P(GemmW4Calls, TakeNoTermsAtAll) {
  for (const std::int32_t group_size : {0, 128}) {
    const Buffer y = poisoned(f32, {2, 8});
    const Tensor a(nullptr, device, bf16, {2, 0}), codes(nullptr, device, u8, {64, 0}, {1, 1}),
        scales(nullptr, device, bf16, {0, 64});
    gemm_w4(runtime, a, {codes, scales}, y, {.group_size = group_size});
    EXPECT_THAT(y.download<float>(), Each(0));
  }
}

TEST_P(GemmW4Calls, AreReplayedWithOtherRows) {
  W4Call call = call_for({.how = {.is_shuffled = true}});
  const auto change = [&] { call.a.write(uniform_numbers(call.random, call.a.size(), -2, 2)); };
  replay_with_changes(open(), call.args(), device, change, [&] { call.expect_right(); });
}

TEST_P(GemmW4Calls, StayInBoundsWithAnyOrder) {
  W4Call call = call_for({.how = {.is_shuffled = true}});
  Numbers order = call.w.order->values();
  order[0] = -1, order[9] = 200, order[40] = INT32_MAX, order[199] = INT32_MIN;
  call.w.order->write(order);
  EXPECT_THAT(run(call), Each(Not(::testing::IsNan())));
}

TEST_P(GemmW4Calls, NeedAWorkspaceOnlyWithAnOrder) {
  const W4Call plain(runtime, device, {}), shuffled(runtime, device, {.how = {.is_shuffled = true}});
  EXPECT_EQ(gemm_w4_workspace_bytes(runtime, plain.a, plain.w.packed(), plain.y, plain.options()), 0);
  GemmW4Options options = shuffled.options();
  const auto call = [&] { gemm_w4(runtime, shuffled.a, shuffled.w.packed(), shuffled.y, options); };
  EXPECT_THAT(error_of(call), mentions("workspace"));
  const std::size_t bytes =
      gemm_w4_workspace_bytes(runtime, shuffled.a, shuffled.w.packed(), shuffled.y, options);
  const Buffer workspace = poisoned(u8, {static_cast<std::int64_t>(bytes)});
  options.workspace = workspace.as_workspace();
  call();
  shuffled.expect_right();
}

TEST_P(GemmW4Calls, NameWhatDoesNotFit) {
  const W4Call call(runtime, device, {}), floats(runtime, device, {.type = f16, .how = kMxfp4});
  const auto refusal = [&](const Tensor& a, const PackedW4& w, const Tensor& y,
                           const GemmW4Options& options) {
    return error_of([&] { gemm_w4(runtime, a, w, y, options); });
  };
  const PackedW4 w = call.w.packed();
  const Operand longer(device, bf16, {8, 264}), odd(device, bf16, {8, 196}), wider(device, bf16, {8, 200});
  EXPECT_THAT(refusal(call.a, w, call.y, {.group_size = 48}), mentions("group_size"));
  EXPECT_THAT(refusal(call.a, w, call.y, {.group_size = 128}), mentions("packed_scales"));
  EXPECT_THAT(refusal(call.a, w, call.y, {.kind = W4Kind{3}}), mentions("'kind'", "nvfp4"));
  EXPECT_THAT(refusal(call.a, {w.codes, w.scales}, call.y, {.kind = W4Kind::kMxfp4}), mentions("mxfp4"));
  EXPECT_THAT(refusal(longer, w, call.y, call.options()), mentions("packed"));
  EXPECT_THAT(refusal(call.a, w, wider, call.options()), mentions("packed"));
  EXPECT_THAT(refusal(odd, w, call.y, call.options()), mentions("K % 8"));
  EXPECT_THAT(refusal(floats.a, floats.w.packed(), floats.y, floats.options()), mentions("mxfp4", "bf16"));
  EXPECT_THAT(refusal(call.a, {w.codes, floats.w.packed().scales, w.zeros}, call.y, floats.options()),
              mentions("packed_zeros"));
}

INSTANTIATE_TEST_SUITE_P(On, GemmW4Calls,
                         ::testing::Values(Place{"cpu"}, Place{"cpu:sm_90a"}, Place{"cuda"}, Place{"hip"}),
                         name_of);

using GenericGemmW4 = GemmW4;

TEST_P(GenericGemmW4, IsRightAtAnySizes) {
  std::mt19937_64 random(4);
  for (int round = 0; round < 6; ++round) {
    check({.m = odd_size(random, 70),
           .n = odd_size(random, 200, 8),
           .k = odd_size(random, round < 2 ? 64 : 900, 8),
           .type = round < 4 ? bf16 : f16,
           .how = round < 4 ? Quantization{} : kAwqByRow,
           .has_bias = true,
           .residual = static_cast<ResidualPlace>(round % 3)});
  }
}

TEST_P(GenericGemmW4, GatesAnyNumberOfColumns) {
  for (const int n : {160, 134}) check({.n = n, .k = 328, .how = kMxfp4, .gating = kSwiGlu});
}

INSTANTIATE_TEST_SUITE_P(On, GenericGemmW4, generic_places(/*with_hopper=*/true), name_of);

}  // namespace
}  // namespace kiln::test
