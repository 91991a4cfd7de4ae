// gemm through the vendors' libraries, against their stand-in.
#include "tests/support/gemm_fixture.hpp"
#include "tests/support/with_driver.hpp"

namespace kiln::test {
namespace {

using enum Product::Scales;

class GemmLibrary : public Gemm {
 protected:
  // Every output should be 2.
  struct Ones {
    Buffer a;
    Buffer y;
    Buffer workspace;

    void multiply(const Op& op, Stream stream, std::size_t less_workspace = 0) const {
      gemm(op, a, a, y, {.workspace = workspace.as_workspace().first(workspace.bytes() - less_workspace)},
           stream);
    }
  };

  Ones ones() const {
    Ones made{Buffer(device, f32, {4, 8}), poisoned(f32, {4, 4}), Buffer(device, u8, {32 << 20})};
    made.a.upload(std::vector(32, 0.5F));
    return made;
  }
};

TEST_P(GemmLibrary, IsGivenTheTypesBatchesAndEpilogue) {
  check({.m = 5, .n = 24, .k = 40});
  check({.m = 5,
         .n = 24,
         .k = 40,
         .type = "f16",
         .output = "f16",
         .has_bias = true,
         .activation = Activation::kGelu});
  for (const bool shares_w : {false, true})
    check({.m = 3,
           .n = 8,
           .k = 9,
           .type = "f32",
           .output = "f32",
           .activation = Activation::kRelu,
           .batches = 3,
           .shares_w = shares_w});
}

TEST_P(GemmLibrary, IsGivenEachKindOfScale) {
  for (const Product::Scales scales : {kOnHost, kTensor, kRows})
    check({.m = 4, .n = 16, .k = 48, .type = fp8(), .scales = scales, .has_bias = scales == kRows});
  if (is("cublaslt")) check({.m = 4, .n = 144, .k = 400, .type = fp8(), .scales = kBlocksTransposed});
}

TEST_P(GemmLibrary, TakesTheLastAlgorithmIfThereAreFewerThanItsRank) {
  for (const int rank : {1, 7}) check({.m = 5, .n = 8, .k = 8, .params = {{"RANK", rank}}});
}

// The halves of the sum are 257 and -256, and bf16 has no 257.
TEST_P(GemmLibrary, KeepsThePartsOfASplitSumInF32) {
  constexpr std::uint16_t kOne = 0x3f80, k256 = 0x4380, kMinus256 = 0xc380;
  Buffer a(device, bf16, {1, 8}), w(device, bf16, {8, 8});
  a.upload(std::vector<std::uint16_t>{k256, kOne, 0, 0, kMinus256, 0, 0, 0});
  w.upload(std::vector(64, kOne));
  const Buffer y = poisoned(bf16, {1, 8}), workspace(device, u8, {32 << 20});
  gemm(open(), a, w, y, {.workspace = workspace.as_workspace()}, nullptr);
  EXPECT_THAT(y.download<std::uint16_t>(), Each(kOne));
}

TEST_P(GemmLibrary, NamesTooSmallAWorkspace) {
  const Ones call = ones();
  EXPECT_THAT(error_of([&] { call.multiply(open(), nullptr, 1); }),
              mentions("workspace", "33554432", "33554431"));
  EXPECT_THAT(call.y.download<std::uint32_t>(), Each(0xffffffff));
}

TEST_P(GemmLibrary, RunsOnSeveralStreams) {
  with_driver(device, [&](const auto& driver, Stream stream) {
    for (const Stream each : {stream, Stream(), stream}) {
      const Ones call = ones();
      call.multiply(open(), each);
      driver.synchronize(each);
      EXPECT_THAT(call.y.download<float>(), Each(2));
    }
  });
}

TEST_P(GemmLibrary, RunsInAGraph) {
  const Ones call = ones();
  const auto record = [&] {
    return core::device_named(GetParam().device).record([&](Stream stream) {
      call.multiply(open(), stream);
    });
  };
  ones().multiply(open(), nullptr);
  record()->replay();
  EXPECT_THAT(call.y.download<float>(), Each(2));
}

INSTANTIATE_TEST_SUITE_P(On, GemmLibrary,
                         ::testing::Values(Place{"cuda:0", "cublaslt"}, Place{"hip:0", "hipblaslt"}),
                         name_of);

// No other test calls it on this GPU.
using HipblasLtUnstarted = GemmLibrary;

TEST_P(HipblasLtUnstarted, IsNotStartedInACapture) {
  const Ones call = ones();
  EXPECT_THAT(error_of([&] {
                core::device_named("hip:1").record([&](Stream stream) { call.multiply(open(), stream); });
              }),
              mentions("hipBLASLt", "once before"));
}

INSTANTIATE_TEST_SUITE_P(On, HipblasLtUnstarted, ::testing::Values(Place{"hip:1", "hipblaslt"}), name_of);

}  // namespace
}  // namespace kiln::test
