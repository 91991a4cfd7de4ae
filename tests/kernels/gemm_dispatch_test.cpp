// gemm as it is called with no variant named: its refusals, its limits, and its edge cases.
#include <kiln/ops/gemm.hpp>
#include <random>
#include <set>

#include "runtime/base/host_floats.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

class GemmCalls : public OnDevice {
 protected:
  Buffer filled(const char* type, const Dims& shape, double value) const {
    const core::DType& dtype = core::dtype_named(type);
    Buffer buffer(device, dtype.dlpack, shape);
    std::string bytes = core::encode_floats(std::array{value}, dtype);
    while (bytes.size() < buffer.bytes()) bytes += bytes;
    buffer.upload(bytes.substr(0, buffer.bytes()));
    return buffer;
  }

  bool on_nvidia() const { return device.type == KILN_DEVICE_CUDA; }
};

TEST_P(GemmCalls, NameWhatDoesNotMatch) {
  const Buffer a(device, bf16, {4, 8});
  const Buffer y(device, bf16, {4, 4});
  const Buffer scales(device, f32, {4, 1});
  const Buffer three(device, f32, {3});
  const auto refusal = [&](const Tensor& w, const Tensor& out, const GemmOptions& options = {}) {
    return error_of([&] { gemm(runtime, a, w, out, options); });
  };
  EXPECT_THAT(refusal(y, y), mentions("'w'", "K is 8"));
  EXPECT_THAT(refusal(a, a), mentions("'y' has 8 there, and needs 4"));
  EXPECT_THAT(refusal(Buffer(device, f16, {4, 8}), y), mentions("W == T"));
  EXPECT_THAT(refusal(Buffer(device, bf16, {2, 4, 8}), y), mentions("'y'", "B is 2"));
  EXPECT_THAT(refusal(a, y, {.bias = &three}), mentions("'bias' has shape [3]", "N is 4"));
  const Buffer integers(device, i32, {4});
  EXPECT_THAT(refusal(a, y, {.bias = &integers}), mentions("'bias' has type i32"));
  EXPECT_THAT(refusal(a, y, {.a_scale = three}), mentions("rows(a_scale) == B_times_M"));
  EXPECT_THAT(refusal(a, y, {.a_block_scales = &scales}), mentions("has(a_block_scales)", "is_fp8(T)"));
}

TEST_P(GemmCalls, NameFusionsThatDoNotFit) {
  const Buffer a(device, bf16, {4, 8}), odd(device, bf16, {5, 8}), y(device, bf16, {4, 4}),
      half(device, bf16, {4, 2});
  const Buffer floats(device, f32, {4, 4}), bytes(device, f8_e4m3, {4, 8}), weight(device, f8_e4m3, {8}),
      scales(device, f32, {4, 1});
  const auto refusal = [&](const Tensor& w, const Tensor& out, const GemmOptions& options) {
    return error_of([&] { gemm(runtime, a, w, out, options); });
  };
  EXPECT_THAT(refusal(odd, half, {.gate = Gate::kHalves}), mentions("N % 2 == 0", "N = 5"));
  EXPECT_THAT(refusal(a, y, {.gate = Gate::kInterleaved}), mentions("'y' has 4 there, and needs 2"));
  EXPECT_THAT(refusal(a, y, {.residual = &half}), mentions("'residual' has 2 there, and needs 4"));
  EXPECT_THAT(refusal(a, y, {.residual = &floats}), mentions("'residual' has type f32"));
  EXPECT_THAT(refusal(a, y, {.limit = 7}), mentions("'limit'", "gate != gate_none"));
  EXPECT_THAT(refusal(a, y, {.up_offset = 1}), mentions("'up_offset'", "gate != gate_none"));
  EXPECT_THAT(refusal(a, y, {.activation = Activation::kGelu, .alpha = 2}),
              mentions("'alpha'", "activation_silu"));
  EXPECT_THAT(refusal(a, y, {.epsilon = 1}), mentions("'epsilon'", "norm_weight"));
  EXPECT_THAT(error_of([&] { gemm(runtime, bytes, bytes, y, {.norm_weight = &weight}); }),
              mentions("norm_weight", "sizeof(T) == 2"));
  EXPECT_THAT(error_of([&] { gemm(runtime, bytes, bytes, y, {.a_block_scales = &scales}); }),
              mentions("has(w_block_scales)"));
}

TEST_P(GemmCalls, ReportAHookThatDoesNotCompileWithItsFileAndLine) {
  const TempDir folder;
  folder.write("mine.json",
               R"({"schema": 1, "name": "mine", "extends": "gemm", "hooks": {"epilogue": "broken.cuh"}})");
  folder.write("broken.cuh",
               "__device__ auto epilogue(const Call& call, const auto& sums) {\n  return call.absent;\n}\n");
  const Runtime own({.cache_dir = shared_cache(), .module_path = folder.path()});
  const Buffer x(device, bf16, {8, 8}), y(device, bf16, {8, 8});
  const std::string error = error_of([&] { gemm(own.op("mine"), x, x, y); });
  EXPECT_THAT(error, ::testing::ContainsRegex("broken.cuh[:(]2"));
  EXPECT_THAT(error, mentions(folder / "broken.cuh", "absent"));
}

TEST_P(GemmCalls, TakeAnOutputWhoseRowsAndBatchesNestEitherWayButNotOneThatOverlaps) {
  const Buffer a = filled("f32", {2, 4, 8}, 1);
  const Buffer w = filled("f32", {8, 8}, 1);
  for (const auto& [batch, row] : {std::pair(32, 8), {8, 16}}) {
    const Buffer y = poisoned(f32, {64});
    gemm(runtime, a, w, Tensor(y.data(), device, f32, {2, 4, 8}, {batch, row, 1}));
    EXPECT_THAT(y.download<float>(), Each(8));
  }
  const Buffer y(device, f32, {128});
  for (const auto& [batch, row] : {std::pair(8, 8), {31, 8}, {32, 16}, {8, 15}, {-8, 8}}) {
    const Tensor overlapping(y.data(), device, f32, {2, 4, 8}, {batch, row, 1});
    EXPECT_THAT(error_of([&] { gemm(runtime, a, w, overlapping); }), mentions("'y'", "overlaps itself"));
  }
}

TEST_P(GemmCalls, TakeScalesByRowAsAColumnOrARow) {
  const Buffer a = filled("f8_e4m3", {2, 16}, 1);
  const Buffer w = filled("f8_e4m3", {3, 16}, 1);
  Buffer scales(device, f32, {6});
  scales.upload(std::array{1.0F, 2.0F, 3.0F, 4.0F, 5.0F, 6.0F});
  const auto product = [&](const Tensor& a_scale, const Tensor& w_scale) {
    const Buffer y = poisoned(f32, {2, 3});
    gemm(runtime, a, w, y, {.a_scale = a_scale, .w_scale = w_scale});
    return y.download<float>();
  };
  const Tensor column(scales.data(), device, f32, {2, 1});
  EXPECT_THAT(product(column, Tensor(scales.data(), device, f32, {1, 3})),
              ElementsAre(16, 32, 48, 32, 64, 96));
  EXPECT_THAT(product(Tensor(scales.data(), device, f32, {2, 1}, {3, 1}),
                      Tensor(scales.data(), device, f32, {1, 3}, {6, 2})),
              ElementsAre(16, 48, 80, 64, 192, 320));
  EXPECT_THAT(error_of([&] { product(column, Tensor(scales.data(), device, f32, {3, 2})); }),
              mentions("rows(w_scale) == B_times_N", "N = 3"));
}

TEST_P(GemmCalls, TakeScalesByBatchAndRowButNotTransposed) {
  Buffer scales(device, f32, {6});
  scales.upload(std::array{1.0F, 2.0F, 3.0F, 4.0F, 5.0F, 6.0F});
  const Buffer y = poisoned(f32, {2, 3, 1});
  const auto product = [&](const Tensor& a_scale) {
    gemm(runtime, filled("bf16", {2, 3, 16}, 1), filled("bf16", {1, 16}, 1), y, {.a_scale = a_scale});
  };
  product({scales.data(), device, f32, {2, 3, 1}});
  EXPECT_THAT(y.download<float>(), ElementsAre(16, 32, 48, 64, 80, 96));
  EXPECT_THAT(error_of([&] { product({scales.data(), device, f32, {3, 2}}); }),
              mentions("'a_scale' has shape [3, 2]", "[2, 3]"));
}

TEST_P(GemmCalls, TakeNoBatchesWithSharedBlockScales) {
  const Tensor a_scales(nullptr, device, f32, {0, 4, 1});
  const Buffer w_scales(device, f32, {1, 1});
  const Buffer w = filled("f8_e4m3", {8, 16}, 1);
  EXPECT_NO_THROW(gemm(runtime, Tensor(nullptr, device, Tensor(w).dtype(), {0, 4, 16}), w,
                       Tensor(nullptr, device, f32, {0, 4, 8}),
                       {.a_block_scales = &a_scales, .w_block_scales = &w_scales}));
}

TEST_P(GemmCalls, KeepAnInfinityThroughEachActivation) {
  const Buffer x = filled("bf16", {8, 8}, 1);
  const Buffer bias = filled("f32", {8}, HUGE_VAL);
  for (const Activation activation :
       {Activation::kRelu, Activation::kGelu, Activation::kSilu, Activation::kGeluErf}) {
    const Buffer y = poisoned(f32, {8, 8});
    gemm(runtime, x, x, y, {.bias = &bias, .activation = activation});
    EXPECT_THAT(y.download<float>(), Each(HUGE_VALF));
  }
}

// Each part of K has a sum that no f32 holds.
TEST_P(GemmCalls, SumIntegersExactly) {
  constexpr std::int64_t kDepth = 16384;
  std::vector<std::int8_t> row(kDepth, 127);
  Buffer a(device, i8, {1, kDepth});
  a.upload(row);
  std::fill(row.begin() + (kDepth / 2), row.end(), -127);
  row.front() = 126;
  Buffer w(device, i8, {1, kDepth});
  w.upload(row);
  const Buffer y = poisoned(f32, {1, 1});
  gemm(runtime, a, w, y);
  EXPECT_THAT(y.download<float>(), Each(-127));
}

TEST_P(GemmCalls, CutKOnlyBetweenBlocksOfScales) {
  const Buffer a_scales = filled("f32", {8, 100}, 1);
  const Buffer w_scales = filled("f32", {1, 100}, 1);
  const Buffer y = poisoned(f32, {8, 32});
  gemm(runtime, filled("f8_e4m3", {8, 12800}, 1), filled("f8_e4m3", {32, 12800}, 1), y,
       {.a_block_scales = &a_scales, .w_block_scales = &w_scales});
  EXPECT_THAT(y.download<float>(), Each(12800));
}

using LargeGemmCalls = GemmCalls;

TEST_P(LargeGemmCalls, FillAnOutputOfOverTwoGibibytes) {
  const Buffer a = filled("bf16", {30840, 128}, 1);
  const Buffer w = filled("bf16", {35840, 128}, 1);
  const Buffer y(device, bf16, {30840, 35840});
  const Buffer doubled = filled("bf16", {35840}, 128);
  // Each call's result differs from the last one's, so none can pass on what was there.
  for (bool has_bias = false; const char* variant : {"", "mma", "portable"}) {
    gemm(runtime.op("gemm", {.variant = variant}), a, w, y, {.bias = has_bias ? &doubled : nullptr});
    EXPECT_EQ(std::ranges::count(y.download<std::uint16_t>(), has_bias ? 0x4380 : 0x4300), 30840LL * 35840)
        << variant;
    has_bias = !has_bias;
  }
}

// On Hopper each starts before the last has ended.
TEST_P(GemmCalls, SeeTheOutputOfTheOneBeforeAsEitherOperand) {
  const std::int64_t n = on_nvidia() ? 2048 : 32;
  for (const std::int64_t m : {std::int64_t{16}, n}) {
    const std::array x{filled("bf16", {m, n}, 1), poisoned(bf16, {m, n})};
    const Buffer w = filled("bf16", {n, n}, 2.0 / static_cast<double>(n));
    for (int i = 0; i < 10; ++i)
      m == n&& i % 3 == 0 ? gemm(runtime, w, x[i % 2], x[1 - (i % 2)])
                          : gemm(runtime, x[i % 2], w, x[1 - (i % 2)]);
    EXPECT_EQ(std::ranges::count(x[0].download<std::uint16_t>(), 0x4480), m * n);  // 1024
  }
}

TEST_P(GemmCalls, AreRightWithATableForAnotherGpu) {
  const TempDir folder;
  runtime = Runtime(
      {.cache_dir = shared_cache(),
       .tuned = folder.write(
           "t.csv",
           "module,target,multiprocessors,T,M,N,K,variant,params\ngemm,gfx950,80,bf16,8,32,64,mfma,\n"),
       .log = "warn"});
  const Buffer y = poisoned(f32, {8, 32});
  ::testing::internal::CaptureStderr();
  for (int i = 0; i < 2; ++i) gemm(runtime, filled("bf16", {8, 64}, 1), filled("bf16", {32, 64}, 1), y);
  const std::string warnings = without_slow_calls(::testing::internal::GetCapturedStderr());
  EXPECT_THAT(warnings, mentions("no tuned row for gemm"));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
  EXPECT_THAT(y.download<float>(), Each(64));
}

TEST_P(GemmCalls, VisitEachTileExactlyOnce) {
  const Op visit =
      module(R"({"name": "visits", "inout": "i32[B, R, C]"}, {"name": "blocks", "scalar": "i32"})",
             R"("entry": "test", "pass": ["*"], "launch": {"grid": ["blocks"], "block": [1]})", R"(
    #include "kiln/tile_order.cuh"
    template <unsigned BAND, unsigned DIES>
    KILN_DEVICE void walk(const Call& call, int mark) {
      const kiln::TileOrder<BAND> order{unsigned(call.B), unsigned(call.R), unsigned(call.C)};
      order.for_each(kiln::worker_of_block<DIES>(blockIdx.x, gridDim.x), gridDim.x, [&](kiln::Tile tile) {
        if (tile.batch < call.B && tile.row < call.R && tile.column < call.C)
          atomicAdd(&call.visits[(tile.batch * call.R + tile.row) * call.C + tile.column], mark);
      });
    }
    extern "C" __global__ void test(const Call call) { walk<1, 1>(call, 1), walk<8, 8>(call, 1000), walk<5, 6>(call, 1000000); })");
  std::mt19937 random(1);
  const auto up_to = [&](std::int64_t most) {
    return std::uniform_int_distribution<std::int64_t>(1, most)(random);
  };
  for (int round = 0; round < 60; ++round) {
    Buffer visits(device, i32, {up_to(3), up_to(40), up_to(40)});
    visits.upload(std::string(visits.bytes(), '\0'));
    visit({visits, up_to(310)});
    ASSERT_THAT(visits.download<int>(), Each(1001001)) << round;
  }
}

// Here even the one after the next may start early. Each must still find the last one's output.
TEST_P(GemmCalls, FollowEachOtherWithConstantWeights) {
  const std::int64_t n = on_nvidia() ? 2048 : 32;
  const Buffer w = filled("bf16", {n, n}, 1.0 / static_cast<double>(n));
  const std::array x{filled("bf16", {3, n}, 1), poisoned(bf16, {3, n})};
  for (int i = 0; i < 10; ++i)
    gemm(runtime, x[i % 2], w, x[1 - (i % 2)], {.residual = &x[i % 2], .constant_w = true});
  EXPECT_THAT(x[0].download<std::uint16_t>(), Each(0x4480));  // 1024
}

INSTANTIATE_TEST_SUITE_P(On, LargeGemmCalls, ::testing::Values(Place{"cuda"}), name_of);
INSTANTIATE_TEST_SUITE_P(On, GemmCalls, every_device(), name_of);

TEST(GemmDispatch, TakesAtMost24KernelsForAnyMAndNoWorkspace) {
  core::Runtime runtime(RuntimeOptions{.tuned = ""}.view());
  core::Operator& op = runtime.open("gemm");
  const auto kernels_for = [&](const core::Assignments& settings) {
    std::set<core::Overrides> choices;
    for (std::int64_t m = 1; m < 20'000; m += m < 512 ? 7 : m < 8192 ? 16 : m / 7) {
      const core::PlaceholderCall call(op.module(),
                                       core::overridden(settings, {{"M", std::to_string(m)}, {"K", "2560"}}));
      const core::Plan& plan = op.choose(call.args(), {core::Target::parse("sm_90a"), 132}).plan;
      EXPECT_THAT(plan.variant.name, ::testing::AnyOf("persistent", "split", "gemv")) << m;
      EXPECT_EQ(plan.workspace_bytes, core::Operand());
      choices.insert(choice_of(plan));
    }
    return choices.size();
  };
  for (const core::Assignments& settings : std::vector<core::Assignments>{
           {},
           {{"T", "f8_e4m3"}},
           {{"T", "i8"}, {"B", "3"}},
           {{"T", "f32"}},
           {{"T", "f8_e4m3"}, {"a_block_scales", "true"}, {"w_block_scales", "true"}},
           {{"O", "f32"}},
           {{"W", "f8_e4m3"}},
           {{"B", "40"}},
           {{"gate", "halves"}},
           {{"constant_w", "true"}},
           {{"norm_weight", "true"}}}) {
    for (const char* n : {"8", "1008", "6000", "152064"})
      EXPECT_LE(kernels_for(core::overridden(settings, {{"N", n}})), 24)
          << ::testing::PrintToString(settings) << n;
  }
}

TEST(GemmDispatch, CountsBatchesAmongTheTilesAndFitsAnUnknownGpu) {
  core::Runtime runtime(RuntimeOptions{.tuned = ""}.view());
  core::Operator& op = runtime.open("gemm");
  const auto choice = [&](const char* target, const char* b, const char* m, const char* n) {
    const core::PlaceholderCall call(op.module(), {{"B", b}, {"M", m}, {"N", n}, {"K", "4096"}});
    return choice_of(op.choose(call.args(), {core::Target::parse(target), 132}).plan);
  };
  EXPECT_EQ(choice("sm_90a", "1", "16", "128").params.at("SPLITS"), 8);
  core::Overrides batched = choice("sm_90a", "512", "16", "128");
  EXPECT_LE(batched.params["SPLITS"], 1);
  batched = choice("sm_90a", "64", "256", "1024");
  EXPECT_GE(batched.params.at("TILE_M") * batched.params.at("TILE_N"), 128 * 256);
  EXPECT_EQ(choice("sm_88", "1", "4096", "4096"), (core::Overrides{"mma", {{"TILE_M", 64}, {"TILE_N", 64}}}));
}

void expect_that_each_selects_its_kernel(core::Operator& op, const core::TunedTables::Rows& rows) {
  for (const core::TunedRow* row : rows) {
    core::Frame frame;
    const core::PlaceholderCall call(op.module(), core::RowReader(op.module()).shape_of(*row, frame).call);
    const auto [plan, chosen_by] = op.choose(call.args(), {row->target, row->multiprocessors});
    ASSERT_NE(chosen_by, nullptr) << row->place;
    EXPECT_EQ(choice_of(plan), row->choice) << row->place;
  }
}

TEST(ShippedRows, EachSelectsItsKernel) {
  core::Runtime runtime(RuntimeOptions{.tuned = ""}.view());
  for (const core::EmbeddedFile& table : core::embedded_tables()) {
    core::Operator& op = runtime.open(fs::path(table.name).stem());
    const core::TunedTables::Rows rows = runtime.services().tuned.shipped_rows(op.module());
    EXPECT_EQ(rows.size() + 1, std::ranges::count(table.text, '\n'));
    expect_that_each_selects_its_kernel(op, rows);
  }
}

TEST(GemmDispatch, TakesEachRowThatWasTunedWithTheFirstRelease) {
  core::Runtime runtime(RuntimeOptions{.tuned = source_dir() / "tests/data/gemm_version1.csv"}.view());
  core::Operator& op = runtime.open("gemm");
  const core::TunedTables::Rows rows = runtime.services().tuned.given_rows(op.module());
  EXPECT_EQ(rows.size(), 427);
  expect_that_each_selects_its_kernel(op, rows);

  // A row also serves the sizes that round up to its own, whatever the default for them would be.
  const auto row_for = [&](int m, const char* constant_w) {
    const core::PlaceholderCall call(
        op.module(), {{"M", std::to_string(m)}, {"N", "1280"}, {"K", "8192"}, {"constant_w", constant_w}});
    return op.choose(call.args(), {core::Target::parse("sm_90a"), 132}).row;
  };
  for (int m = 2; m <= 300; ++m) {
    ASSERT_NE(row_for(m, "false"), nullptr) << m;
    EXPECT_EQ(row_for(m, "true"), row_for(m, "false")) << m;
  }
}

}  // namespace
}  // namespace kiln::test
