// Every variant of gemm, in every type, at awkward sizes and layouts.
#include "tests/support/gemm_fixture.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

using enum Product::Scales;
using Residual = Product::Residual;
using Activation::kGeluErf, Activation::kGelu, Activation::kRelu, Activation::kSilu;

// Skipped where the variant is not for the device that is at hand, or its library is absent.
class GemmVariant : public Gemm {
 protected:
  void SetUp() override {
    Gemm::SetUp();
    if (IsSkipped()) return;
    const Buffer x(device, bf16, {32, 32});
    try {
      open().query({x, x, x});
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), ::testing::AnyOf(mentions("it is for"), mentions("not on the library path")));
      GTEST_SKIP() << error.what();
    }
  }

  static bool is_library() { return is("cublaslt") || is("hipblaslt"); }

  // The persistent kernel's rows of y must be whole pieces of 16 bytes.
  static std::int64_t columns(std::int64_t prime) { return is("persistent") ? (prime + 7) / 8 * 8 : prime; }
};

TEST_P(GemmVariant, IsRightInEachSixteenBitType) {
  check({.m = 70, .n = 136, .k = 200});
  check({.m = 33, .n = 72, .k = 136, .type = "f16", .output = "f16", .has_bias = true, .activation = kGelu});
  if (!is_library())
    check({.m = 33, .n = 72, .k = 136, .output = "f32", .scales = kTensor, .activation = kSilu});
}

TEST_P(GemmVariant, IsRightInEightBitsWithEachKindOfScale) {
  for (const Product::Scales scales : {kOnHost, kTensor, kRows, kBlocksTransposed}) {
    if (scales != kBlocksTransposed || !is("hipblaslt"))
      check({.m = 36, .n = 144, .k = 400, .type = fp8(), .scales = scales, .has_bias = scales == kRows});
  }
  if (is_library()) return;
  check({.m = 37,
         .n = columns(131),
         .k = 300,
         .type = fp8(),
         .output = "f32",
         .scales = kBlocks,
         .batches = 2});
  check({.m = 37,
         .n = columns(67),
         .k = 300,
         .type = "i8",
         .output = "f16",
         .scales = kRows,
         .has_bias = true,
         .activation = kRelu,
         .batches = 2});
}

TEST_P(GemmVariant, IsRightInBatchesWithWeightsOfTheirOwnOrShared) {
  for (const bool shares_w : {false, true})
    check({.m = 19,
           .n = 72,
           .k = 136,
           .has_bias = true,
           .activation = kRelu,
           .batches = 3,
           .shares_w = shares_w});
}

TEST_P(GemmVariant, IsRightAtPrimeAndTinySizes) {
  if (!is("persistent")) check({.m = 1, .n = 1, .k = 1});
  // A library may round a sum before it adds the bias.
  for (const int m : {1, 17, 67}) check({.m = m, .n = columns(131), .k = 67, .has_bias = !is_library()});
}

TEST_P(GemmVariant, IsRightOverManyTilesAndSteps) {
  check(device.type == KILN_DEVICE_CUDA ? Product{.m = 2500, .n = 3000, .k = 1384}
                                        : Product{.m = 330, .n = 136, .k = 200});
}

INSTANTIATE_TEST_SUITE_P(On, GemmVariant,
                         ::testing::Values(Place{"cpu", "portable"}, Place{"cpu:wave64", "mfma"},
                                           Place{"cpu:sm_90a", "persistent"}, Place{"cpu:sm_90a", "split"},
                                           Place{"cpu:sm_90a", "mma"}, Place{"cuda", "persistent"},
                                           Place{"cuda", "split"}, Place{"cuda", "mma"},
                                           Place{"cuda", "cublaslt"}, Place{"cuda", "portable"},
                                           Place{"hip", "mfma"}, Place{"hip", "hipblaslt"},
                                           Place{"hip", "portable"}),
                         name_of);

using GemmFused = GemmVariant;

constexpr Gating kHalves{.gate = Gate::kHalves};
constexpr Gating kGptOss{.gate = Gate::kInterleaved, .alpha = 1.702F, .limit = 7, .up_offset = 1};

TEST_P(GemmFused, GatesInBothLayouts) {
  check({.m = 70,
         .n = 2 * columns(67),
         .k = 200,
         .has_bias = true,
         .activation = kSilu,
         .gating = kGptOss,
         .residual = Residual::kApart});
  check({.m = 21,
         .n = 2 * columns(139),
         .k = 136,
         .type = "f16",
         .output = "f32",
         .scales = kRows,
         .activation = kGeluErf,
         .batches = 2,
         .gating = kHalves});
}

TEST_P(GemmFused, GivesEachGateItsBlockScales) {
  for (const Gating& gating : {kHalves, kGptOss})
    check({.m = 37,
           .n = 2 * columns(139),
           .k = 300,
           .type = fp8(),
           .scales = kBlocks,
           .activation = kSilu,
           .gating = gating,
           .residual = Residual::kInPlace});
}

TEST_P(GemmFused, AddsAResidualLastEvenIfItIsTheOutput) {
  for (const Residual residual : {Residual::kApart, Residual::kInPlace})
    check({.m = 70,
           .n = columns(131),
           .k = 200,
           .has_bias = true,
           .activation = kRelu,
           .batches = 2,
           .residual = residual,
           .constant_w = true});
}

TEST_P(GemmFused, RunsAUsersEpilogueOnTheSumsAndOnTheOutputs) {
  check({.m = 70,
         .n = 2 * columns(67),
         .k = 72,
         .scales = kRows,
         .has_bias = true,
         .activation = kSilu,
         .batches = 2,
         .gating = kHalves,
         .residual = Residual::kApart,
         .is_hooked = true});
}

// In f16, a weighted term of the second would overflow without its row's factor.
TEST_P(GemmFused, NormalisesItsRowsFirstOrDeclines) {
  if (is("persistent")) {
    const Buffer x(device, bf16, {16, 16}), weight(device, bf16, {16});
    EXPECT_THAT(error_of([&] { open().query(gemm_args(x, x, x, {.norm_weight = &weight})); }),
                mentions("_CAN_PERSIST"));
    return;
  }
  check({.m = 19,
         .n = 134,
         .k = 1001,
         .activation = kSilu,
         .batches = 2,
         .gating = kHalves,
         .is_normed = true,
         .size = 0.05,
         .constant_w = true});
  check({.m = 19, .n = 67, .k = 1001, .type = "f16", .output = "f16", .is_normed = true, .size = 60000});
}

INSTANTIATE_TEST_SUITE_P(On, GemmFused,
                         ::testing::Values(Place{"cpu", "portable"}, Place{"cpu:wave64", "mfma"},
                                           Place{"cpu:sm_90a", "persistent"}, Place{"cpu:sm_90a", "split"},
                                           Place{"cpu:sm_90a", "mma"}, Place{"cuda", "persistent"},
                                           Place{"cuda", "split"}, Place{"cuda", "mma"},
                                           Place{"cuda", "portable"}, Place{"hip", "mfma"},
                                           Place{"hip", "portable"}),
                         name_of);

using GemmWidened = GemmVariant;

TEST_P(GemmWidened, TakesEightBitWeightsWithScalesByRowOrByBlock) {
  check({.m = 5, .n = 131, .k = 1001, .scales = kRows, .has_bias = true, .weights = "f8_e4m3"});
  check({.m = 37,
         .n = 278,
         .k = 300,
         .type = "f16",
         .output = "f16",
         .scales = kBlocks,
         .activation = kSilu,
         .gating = kHalves,
         .is_normed = true,
         .weights = "f8_e4m3fnuz"});
}

INSTANTIATE_TEST_SUITE_P(On, GemmWidened,
                         ::testing::Values(Place{"cpu", "portable"}, Place{"cpu:wave64", "mfma"},
                                           Place{"cpu:sm_90a", "split"}, Place{"cpu:sm_90a", "mma"},
                                           Place{"cuda", "split"}, Place{"cuda", "mma"},
                                           Place{"hip", "mfma"}),
                         name_of);

using GemmAnyLayout = GemmVariant;

TEST_P(GemmAnyLayout, IsRightAtOddStridesAndAddresses) {
  check({.m = 35,
         .n = 37,
         .k = 41,
         .type = "f32",
         .output = "f32",
         .has_bias = true,
         .padding = 1,
         .offset = 1});
  check({.m = 35, .n = 37, .k = 41, .batches = 2, .padding = 3, .offset = 3});
  check({.m = 35,
         .n = 38,
         .k = 41,
         .activation = kSilu,
         .padding = 3,
         .offset = 3,
         .gating = kGptOss,
         .residual = Residual::kApart,
         .is_normed = true,
         .weights = fp8()});
  check({.m = 35, .n = 37, .k = 141, .type = fp8(), .scales = kBlocks, .padding = 1, .offset = 5});
}

TEST_P(GemmAnyLayout, TakesSizesOfZero) {
  check({.m = 5, .n = 7, .k = 0, .has_bias = true});
  check({.m = 0, .n = 7, .k = 8});
  check({.m = 5, .n = 0, .k = 8});
}

INSTANTIATE_TEST_SUITE_P(On, GemmAnyLayout,
                         ::testing::Values(Place{"cpu", "portable"}, Place{"cpu:wave64", "mfma"},
                                           Place{"cuda", "portable"}, Place{"hip", "mfma"},
                                           Place{"hip", "portable"}),
                         name_of);

using GemmOnHopper = GemmVariant;

// Between them these take every branch that a parameter selects.
std::vector<std::vector<kiln_param>> parameters_for(std::string_view variant) {
  if (variant == "persistent") {
    return {{{"TILE_M", 64}, {"TILE_N", 80}, {"GROUP_M", 1}, {"GROUP_N", 1}},
            {{"TILE_M", 64}, {"TILE_N", 96}, {"GROUP_M", 4}, {"GROUP_N", 2}},
            {{"TILE_M", 128}, {"TILE_N", 160}, {"GROUP_M", 1}, {"GROUP_N", 2}, {"BAND", 8}},
            {{"TILE_M", 256}, {"TILE_N", 128}, {"GROUP_M", 2}, {"GROUP_N", 1}}};
  }
  return {{{"TILE_M", 16}, {"TILE_N", 256}, {"SPLITS", 3}, {"GROUP_N", 1}, {"BLOCKS_PER_SM", 1}},
          {{"TILE_M", 128}, {"TILE_N", 80}, {"SPLITS", 2}, {"GROUP_N", 1}, {"BLOCKS_PER_SM", 1}},
          {{"TILE_M", 64}, {"TILE_N", 48}, {"SPLITS", 3}, {"GROUP_N", 2}, {"BLOCKS_PER_SM", 2}},
          {{"TILE_M", 64}, {"TILE_N", 64}, {"SPLITS", 8}, {"GROUP_N", 1}, {"BLOCKS_PER_SM", 2}},
          {{"TILE_M", 128},
           {"TILE_N", 128},
           {"SPLITS", 2},
           {"GROUP_M", 2},
           {"GROUP_N", 2},
           {"BLOCKS_PER_SM", 1}}};
}

TEST_P(GemmOnHopper, IsRightWithOtherTilesGroupsAndSplits) {
  // On either device, a persistent block then has several tiles, and the stages are used more than once.
  const std::int64_t m = !is("persistent") ? 150 : on_gpu() ? 2100 : 530;
  const std::int64_t n = on_gpu() ? 1400 : 328;
  for (const std::vector<kiln_param>& params : parameters_for(GetParam().variant)) {
    check({.m = m, .n = n, .k = 1100, .has_bias = true, .params = params});
    check({.m = m,
           .n = n,
           .k = on_gpu() ? 2200 : 1100,
           .type = fp8(),
           .output = "f32",
           .scales = kBlocks,
           .params = params});
  }
}

std::vector<kiln_param> tile(int height, int width, int group_m, int group_n) {
  return {{"TILE_M", height}, {"TILE_N", width}, {"GROUP_M", group_m}, {"GROUP_N", group_n}};
}

// These put tokens on WGMMA's width, or have three consumers.
TEST_P(GemmOnHopper, IsRightWithTilesOfAnyHeight) {
  const auto check_with = [&](Product product, std::vector<kiln_param> params) {
    if (is("split")) params.push_back({"SPLITS", 2});
    product.m = on_gpu() ? 2100 : is("split") ? 200 : 500, product.n = on_gpu() ? 2800 : 592, product.k = 520;
    product.params = params;
    check(product);
  };
  const Product plain{
      .m = 0, .n = 0, .k = 0, .has_bias = true, .residual = Residual::kInPlace, .constant_w = true};
  Product gated = plain;
  gated.activation = kSilu, gated.gating = kGptOss, gated.is_hooked = true;
  Product scaled = plain;
  scaled.type = fp8(), scaled.scales = kBlocks, scaled.gating = kHalves;
  check_with(plain, tile(80, 128, 1, 2));
  check_with(plain, tile(112, 192, 2, 1));
  check_with(gated, tile(96, 256, 2, 1));
  check_with(gated, tile(192, 96, 1, 2));
  check_with(scaled, tile(48, 256, 2, 2));
  check_with(scaled, tile(64, 160, 1, 1));
}

// A tile's outputs leave during the next tile's steps, which here are fewer than its chunks.
TEST_P(GemmOnHopper, IsRightWithManyTilesOfFewSteps) {
  for (const int k : {8, 136}) check({.m = on_gpu() ? 2500 : 700, .n = on_gpu() ? 3000 : 1000, .k = k});
}

using GemmSplit = GemmVariant;

TEST_P(GemmSplit, MultipliesF32) {
  check({.m = 5, .n = 131, .k = 1001, .type = "f32", .output = "f32", .has_bias = true});
  check({.m = 150, .n = 300, .k = 301, .type = "f32", .output = "f32", .params = tile(64, 256, 2, 1)});
  check({.m = 150, .n = 300, .k = 301, .type = "f32", .output = "f32", .params = tile(128, 80, 1, 1)});
}

TEST_P(GemmSplit, HasRoomForTheBlockScalesOfTilesOfAnyWidth) {
  for (const int width : {48, 80, 96, 112}) {
    std::vector params = tile(64, width, 1, 1);
    params.push_back({"SPLITS", 1});
    check({.m = 70, .n = 300, .k = 2100, .type = fp8(), .scales = kBlocks, .params = params});
  }
}

TEST_P(GemmSplit, GivesEqualRowsTheSameBitsWhicheverBlockAddsThemUp) {
  std::mt19937_64 numbers(1);
  Rows weights(64);
  for (Numbers& row : weights) row = normal_numbers(numbers, 1024);
  const Matrix a(device, f32, Rows(64, normal_numbers(numbers, 1024))), w(device, f32, weights),
      y(device, f32, 64, 64);
  std::vector params = tile(64, 64, 1, 1);
  params.push_back({"SPLITS", 4});
  runtime.op("gemm", {"split", params})(gemm_args(a, w, y, {}));
  EXPECT_THAT(y.rows(), ::testing::Each(y.rows().front()));
}

TEST_P(GemmSplit, NormalisesAndWidensInGroupsAndSplits) {
  std::vector params = tile(16, 256, 2, 2);
  params.push_back({"SPLITS", 2});
  check({.m = 150,
         .n = 600,
         .k = 2001,
         .params = params,
         .is_normed = true,
         .weights = "f8_e4m3",
         .constant_w = true});
}

INSTANTIATE_TEST_SUITE_P(On, GemmSplit,
                         ::testing::Values(Place{"cpu:sm_90a", "split"}, Place{"cuda", "split"}), name_of);

INSTANTIATE_TEST_SUITE_P(On, GemmOnHopper,
                         ::testing::Values(Place{"cpu:sm_90a", "persistent"}, Place{"cpu:sm_90a", "split"},
                                           Place{"cuda", "persistent"}, Place{"cuda", "split"}),
                         name_of);

using GemmGemv = GemmVariant;

TEST_P(GemmGemv, IsRightAtAnySizesWithEachFusion) {
  std::mt19937_64 random(3);
  for (int round = 0; round < 12; ++round) {
    const bool is_gated = round % 3 == 1;
    check({.m = 1 + static_cast<std::int64_t>(random() % (round % 2 == 0 ? 4 : 20)),
           .n = odd_size(random, on_gpu() ? 5000 : 50) * (is_gated ? 2L : 1L),
           .k = 32L * odd_size(random, round % 2 == 0 ? 200 : 20),
           .output = round % 5 == 0 ? "f32" : "bf16",
           .scales = round % 4 == 3 ? kRows : Product::Scales::kNone,
           .has_bias = round % 4 == 1,
           .activation = is_gated ? kSilu : Activation::kNone,
           .batches = round % 5 == 4 ? 2 : 0,
           .gating = !is_gated        ? Gating{.gate = Gate::kNone}
                     : round % 2 == 0 ? kHalves
                                      : kGptOss,
           .residual = static_cast<Residual>(round / 2 % 3),
           .is_normed = round >= 6,
           .weights = round % 4 == 3 ? "f8_e4m3" : "",
           .constant_w = round % 3 != 0});
  }
  check({.m = 3, .n = 37, .k = 1120, .type = "f16", .output = "f16"});
}

TEST_P(GemmGemv, IsRightWithOtherTiles) {
  for (const std::vector<kiln_param>& params : std::vector<std::vector<kiln_param>>{
           {{"TILE_M", 16}, {"TILE_N", 32}}, {{"TILE_M", 8}, {"TILE_N", 64}}})
    check({.m = 13,
           .n = 150,
           .k = 2144,
           .activation = kSilu,
           .params = params,
           .gating = kHalves,
           .is_normed = true});
}

INSTANTIATE_TEST_SUITE_P(On, GemmGemv, ::testing::Values(Place{"cpu:sm_90a", "gemv"}, Place{"cuda", "gemv"}),
                         name_of);

using GenericGemm = Gemm;

TEST_P(GenericGemm, IsRightAtAnySizesWithAResidualOrWithout) {
  std::mt19937_64 random(1);
  const auto size = [&](int most) { return odd_size(random, most); };
  for (int round = 0; round < 8; ++round) {
    check({.m = size(100),
           .n = size(200),
           .k = size(round % 2 == 0 ? 64 : 1500),
           .has_bias = true,
           .batches = round % 3,
           .padding = round < 6 ? 16 : 1,
           .residual = static_cast<Residual>(round % 3),
           .constant_w = round % 4 < 2});
  }
  check({.m = 3, .n = 5, .k = 0, .has_bias = true});
}

// A batch of small products has enough tiles for the large ones.
TEST_P(GenericGemm, IsRightWithManyTiles) {
  check({.m = 33, .n = 19, .k = 75, .batches = 48, .residual = Residual::kInPlace});
  if (on_gpu()) check({.m = 1501, .n = 2998, .k = 1383, .activation = kSilu, .gating = kHalves});
}

TEST_P(GenericGemm, GatesNormalisesAndRunsAUsersEpilogue) {
  check({.m = 37,
         .n = 142,
         .k = 333,
         .activation = kSilu,
         .gating = kHalves,
         .is_normed = true,
         .is_hooked = true});
}

TEST_P(GenericGemm, TakesBlockScales) {
  check({.m = 35, .n = 282, .k = 397, .type = fp8(), .scales = kBlocks, .gating = kHalves});
}

INSTANTIATE_TEST_SUITE_P(On, GenericGemm, generic_places(/*with_hopper=*/true), name_of);

}  // namespace
}  // namespace kiln::test
