// What precompiles can be launched.
#include "tests/support/compiling.hpp"

namespace kiln::core {
namespace {

using namespace test;

class Precompiling : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { KILN_NEEDS_COMPILER_FOR(GetParam()); }

  void launch_with(const std::string& launch) const {
    bench.folder.write(
        "scale.json",
        replaced(kScaleConfig, R"json("grid": ["cdiv(N, THREADS)"], "block": ["THREADS"])json", launch));
  }

  std::string refusal() { return bench.compile_error(GetParam()); }
  bool passes() { return !bench.compile(GetParam()).empty(); }

  Target target = Target::parse(GetParam());
  Workbench bench;
};

TEST_P(Precompiling, RefusesAFixedLaunchPastALimitEvenFromTheCache) {
  ASSERT_TRUE(passes());
  launch_with(R"("grid": ["N"], "block": ["16 * THREADS"])");
  EXPECT_THAT(refusal(), mentions("scale.cu", GetParam(), "cannot be launched", "2048 threads", "1024"));
  launch_with(R"("grid": ["N"], "block": ["N", 1, 65])");
  EXPECT_THAT(refusal(), mentions("65 threads along z"));
  launch_with(R"("grid": ["N", 65536], "block": ["THREADS"])");
  EXPECT_THAT(refusal(), mentions("65536 blocks along y"));
  launch_with(R"("grid": ["N"], "block": ["THREADS"], "shared": 300000)");
  EXPECT_THAT(refusal(), mentions("300000 bytes of shared memory", std::to_string(target.shared_limit)));
  EXPECT_EQ(DiskCache(bench.folder / "cache").list().size(), 1);
}

TEST_P(Precompiling, LeavesWhatACallOrADeviceDecidesToThem) {
  launch_with(R"("grid": ["N"], "block": ["N - 100"], "shared": "device.multiprocessors - 2")");
  EXPECT_TRUE(passes());
}

TEST_P(Precompiling, KnowsWhichClustersTheTargetHas) {
  launch_with(R"("grid": ["2 * N"], "block": ["THREADS"], "cluster": [2])");
  if (!target.has_clusters()) {
    EXPECT_THAT(refusal(), mentions("2 blocks in a cluster"));
    return;
  }
  EXPECT_TRUE(passes());
  launch_with(R"("grid": ["N", "N"], "block": ["THREADS"], "cluster": [8, 4])");
  EXPECT_THAT(refusal(), mentions("32 blocks in a cluster"));
  launch_with(R"("grid": [3], "block": ["THREADS"], "cluster": [2])");
  EXPECT_THAT(refusal(), mentions("3 blocks along x", "clusters of 2"));
}

INSTANTIATE_TEST_SUITE_P(For, Precompiling, ::testing::Values("cpu", "sm_80", "sm_90a", "gfx942"),
                         [](const auto& info) { return info.param; });

using PrecompilingForAGpu = Precompiling;

TEST_P(PrecompilingForAGpu, RefusesAnEntryThatTheBinaryLacks) {
  bench.folder.write("scale.cu", replaced(kScaleSource, "__global__", "__device__"));
  for (const char* source : {"the compiler", "the cache"})
    EXPECT_THAT(refusal(), mentions("no kernel 'scale'", "__global__")) << source;
}

TEST_P(PrecompilingForAGpu, AddsStaticSharedMemoryToDynamic) {
  bench.folder.write(
      "scale.cu",
      replaced(kScaleSource, "  if (i < n)",
               "__shared__ volatile char pad[1024]; pad[threadIdx.x] = 1; a += pad[n]; if (i < n)"));
  const auto beside = [&](std::int64_t dynamic) {
    launch_with(R"("grid": ["N"], "block": ["THREADS"], "shared": )" + std::to_string(dynamic));
  };
  beside(target.shared_limit - 1024);
  EXPECT_TRUE(passes());
  beside(target.shared_limit - 1023);
  EXPECT_THAT(refusal(), mentions("beside 1024 static", std::to_string(target.shared_limit)));
}

TEST_P(PrecompilingForAGpu, HoldsABlockToItsLaunchBounds) {
  bench.folder.write("scale.cu", replaced(kScaleSource, "void scale", "void __launch_bounds__(128) scale"));
  EXPECT_TRUE(passes());
  launch_with(R"("grid": ["N"], "block": [129])");
  EXPECT_THAT(refusal(), mentions("129 threads", "allow 128"));
}

TEST_P(PrecompilingForAGpu, MultipliesRegistersByThreads) {
  bench.folder.write("scale.cu", R"(extern "C" __global__ void scale(const T* x, T* y, float, long long) {
    float held[100];
    _Pragma("unroll") for (int i = 0; i < 100; ++i) held[i] = static_cast<const volatile T*>(x)[i];
    _Pragma("unroll") for (int i = 0; i < 100; ++i) static_cast<volatile T*>(y)[i] = held[99 - i];
  })");
  EXPECT_TRUE(passes());
  launch_with(R"("grid": ["N"], "block": [1024])");
  if (target.backend == Backend::kCuda)
    EXPECT_THAT(refusal(), mentions("1024 threads of", "registers", "65536"));
  else
    EXPECT_TRUE(passes()) << "AMD's compiler is told the block's size";
}

INSTANTIATE_TEST_SUITE_P(For, PrecompilingForAGpu, ::testing::Values("sm_90a", "gfx942"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace kiln::core
