// What every back end must do alike.
#include <numeric>
#include <thread>

#include "runtime/base/host_floats.hpp"
#include "runtime/device/device.hpp"
#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

using Conformance = OnDevice;
using Ints = std::vector<std::int32_t>;

constexpr const char* kOneOutput = R"({"name": "y", "out": "i32[N]"})";

TEST_P(Conformance, RunsAModuleFromAFolderInEveryType) {
  const TempDir folder;
  write_scale_module(folder);
  const Runtime own({.cache_dir = shared_cache(), .module_path = folder.path()});
  std::vector<double> values(300);
  std::iota(values.begin(), values.end(), -150);
  for (const auto& [name, dtype] : {std::pair("f32", f32), std::pair("f16", f16), std::pair("bf16", bf16)}) {
    const core::DType& type = core::dtype_named(name);
    Buffer x(device, dtype, {300});
    x.upload(core::encode_floats(values, type));
    const Buffer y = poisoned(dtype, {300});
    own.op("scale")({x, y, 0.5});
    const std::vector<double> got = core::decode_floats(bytes_of(y), type);
    for (std::size_t i = 0; i < got.size(); ++i) ASSERT_EQ(got[i], (0.5 * values[i]) + 1) << name;
  }
}

TEST_P(Conformance, RunsTheExampleModuleOnStridedRows) {
  const Runtime own({.cache_dir = shared_cache(), .module_path = source_dir() / "examples/row_sum"});
  std::vector<float> values(1200);
  std::iota(values.begin(), values.end(), 0);
  const Buffer x = upload(f32, values);
  const Buffer sums = poisoned(f32, {2});
  own.op("row_sum")({Tensor(x.data(), device, f32, {2, 500}, {700, 1}), sums, 2});
  EXPECT_THAT(sums.download<float>(), ElementsAre(499 * 500, (700 + 1199) * 500));
}

TEST_P(Conformance, GivesEveryThreadItsThreeDimensionalIndices) {
  const Op op = module(
      kOneOutput, R"("entry": "test", "pass": ["y"], "launch": {"grid": [2, 3, 4], "block": [5, 3, 7]})", R"(
    extern "C" __global__ void test(int* y) {
      const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
      const int index = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
      y[index] = index;
    })");
  Ints expected(2520);
  std::iota(expected.begin(), expected.end(), 0);
  const Buffer y = poisoned(i32, {std::ssize(expected)});
  op({y});
  EXPECT_EQ(y.download<std::int32_t>(), expected);
}

// A sanitizer ends the process when malloc fails.
#ifndef KILN_SANITIZED
TEST_P(Conformance, TellsALackOfMemoryFromOtherFailures) {
  void* memory = nullptr;
  EXPECT_EQ(kiln_device_allocate(device, std::size_t{1} << 50, &memory), KILN_OUT_OF_MEMORY);
}
#endif

TEST_P(Conformance, PassesEveryKindOfScalar) {
  const Op op = module(
      R"({"name": "y", "out": "f64[8]"}, {"name": "a", "scalar": "i8"}, {"name": "b", "scalar": "u64"},
      {"name": "c", "scalar": "f64"}, {"name": "d", "scalar": "bool"}, {"name": "e", "choice": ["up", "down"]},
      {"name": "f", "scalar": "f32", "default": 0.25}, {"name": "g", "in": "i32[G]", "optional": true})",
      R"j("entry": "test", "pass": ["y", "a", "b", "c", "d", "e", "f", "g", "a * 1000000000000"], "launch": {"grid": [1], "block": [1]})j",
      R"(
    extern "C" __global__ void test(double* y, signed char a, unsigned long long b, double c, bool d, int e, float f,
                                    const int* g, long long h) {
      y[0] = a, y[1] = b, y[2] = c, y[3] = d, y[4] = e == e_down, y[5] = f, y[6] = g == nullptr, y[7] = h;
    })");
  const Buffer y = poisoned(f64, {8});
  op({y, -5, std::uint64_t{1} << 63, 0.1, true, op.choice("e", "down")});
  EXPECT_THAT(y.download<double>(), ElementsAre(-5, 0x1p63, 0.1, 1, 1, 0.25, 1, -5e12));
}

TEST_P(Conformance, ShufflesAndVotesAcrossTheWholeWave) {
  const Op op =
      module(kOneOutput, R"("entry": "test", "pass": ["y"], "launch": {"grid": [1], "block": [128]})", R"(
    extern "C" __global__ void test(int* y) {
      const int me = threadIdx.x;
      int* out = y + 10 * me;
      out[0] = __shfl_sync(~0u, me, warpSize - 1);
      out[1] = __shfl_xor_sync(~0u, me, warpSize / 2);
      out[2] = __shfl_up_sync(~0u, me, 3);
      out[3] = __shfl_down_sync(~0u, me, 3, 8);
      out[4] = __popcll(__ballot_sync(~0u, me % 4 == 0));
      out[5] = 2 * __any_sync(~0u, me == 5) + __all_sync(~0u, me != 5);
      out[6] = __syncthreads_count(me < 70);
      out[7] = me % 32 < 2 ? __shfl_xor_sync(3u, me, 1) : 0;
      out[8] = __shfl_xor_sync(~0u, static_cast<long long>(me) << 40, 1) >> 40;
      const auto top_lanes = __ballot_sync(~0u, me % warpSize >= warpSize - 3);
      out[9] = me % warpSize >= warpSize - 3 ? __ffsll(__ballot_sync(top_lanes, 1)) : 0;
    })");
  const int wave = device.info().wave_size;
  Ints expected;
  for (int me = 0; me < 128; ++me) {
    expected.insert(expected.end(), {me | (wave - 1), me ^ (wave / 2), me % wave < 3 ? me : me - 3,
                                     me % 8 < 5 ? me + 3 : me, wave / 4, me < wave ? 2 : 1, 70,
                                     me % 32 < 2 ? me ^ 1 : 0, me ^ 1, me % wave >= wave - 3 ? wave - 2 : 0});
  }
  const Buffer y = poisoned(i32, {std::ssize(expected)});
  op({y});
  EXPECT_EQ(y.download<std::int32_t>(), expected);
}

TEST_P(Conformance, AddsAtomicallyInSharedAndGlobalMemory) {
  const Op op = module(R"({"name": "y", "inout": "i32[3]"}, {"name": "z", "inout": "f32[1]"})",
                       R"("entry": "test", "pass": ["y", "z"], "launch": {"grid": [500], "block": [96]})", R"(
    extern "C" __global__ void test(int* y, float* z) {
      __shared__ int count;
      if (threadIdx.x == 0) count = 0;
      __syncthreads();
      atomicAdd(&count, 1);
      atomicAdd(z, 0.5f);
      atomicMax(&y[1], static_cast<int>(blockIdx.x + threadIdx.x));
      __syncthreads();
      if (threadIdx.x != 95) return;
      atomicAdd(&y[0], count);
      for (int seen = 0, old; (old = atomicCAS(&y[2], seen, seen + 1)) != seen;) seen = old;
    })");
  const Buffer y = upload(i32, Ints(3));
  const Buffer z = upload(f32, std::vector<float>(1));
  op({y, z});
  EXPECT_THAT(y.download<std::int32_t>(), ElementsAre(48000, 594, 500));
  EXPECT_THAT(z.download<float>(), ElementsAre(24000));
}

TEST_P(Conformance, HasEveryAtomicInEveryWidth) {
  const Op op = module(
      R"({"name": "y", "inout": "u64[3]"}, {"name": "z", "inout": "i32[6]"}, {"name": "w", "inout": "f64[1]"})",
      R"("entry": "test", "pass": ["y", "z", "w"], "launch": {"grid": [3], "block": [10]})", R"(
    extern "C" __global__ void test(unsigned long long* y, int* z, double* w) {
      const int me = blockIdx.x * 10 + threadIdx.x;
      atomicAdd(&y[0], 1ull << 33), atomicMax(&y[1], 1ull << (me + 30)), atomicAdd(w, 0.25);
      atomicSub(&z[0], 2), atomicMin(&z[1], -me), atomicOr(&z[2], 1 << me), atomicXor(&z[3], me), atomicAnd(&z[4], ~(1 << me));
      __threadfence();
      atomicAdd(&y[2], static_cast<unsigned long long>(atomicExch(&z[5], 7)));
    })");
  const Buffer y = upload(u64, std::vector<std::uint64_t>(3));
  const Buffer z = upload(i32, Ints{0, 0, 0, 0, -1, 0});
  const Buffer w = upload(f64, std::vector<double>(1));
  op({y, z, w});
  EXPECT_THAT(y.download<std::uint64_t>(), ElementsAre(30ULL << 33, 1ULL << 59, 29 * 7));
  EXPECT_THAT(z.download<std::int32_t>(), ElementsAre(-60, -29, (1 << 30) - 1, 1, -(1 << 30), 7));
  EXPECT_THAT(w.download<double>(), ElementsAre(7.5));
}

TEST_P(Conformance, SpeaksTheWholeDialectWithAnyOptions) {
  const Op op = module(kOneOutput, R"("entry": "test", "pass": ["y"], "launch": {"grid": [1], "block": [4]},
                                      "options": {"max_registers": 64, "fast_math": true})",
                       R"(
    constexpr int kPrimes[] = {2, 3, 5, 7};
    __constant__ int powers[] = {1, 10, 100, 1000};
    int unannotated(int4 v) { return v.x * v.w; }
    template <int N> __device__ __forceinline__ int plus(int v) { return v + N; }
    template <int X, int Y> constexpr int kArea = X * Y;
    extern "C" __global__ void __launch_bounds__(kArea<8, 8>, 2) test(int* __restrict__ y) {
      __shared__ __align__(16) int staged[4];
      staged[threadIdx.x] = unannotated(make_int4(kPrimes[threadIdx.x], 0, 0, powers[threadIdx.x]));
      __syncwarp(15);
      y[threadIdx.x] = plus<1>(staged[3 - threadIdx.x]);
    })");
  const Buffer y = poisoned(i32, {4});
  op({y});
  EXPECT_THAT(y.download<std::int32_t>(), ElementsAre(7001, 501, 31, 3));
}

TEST_P(Conformance, RecordsAColdCallAndRunsItOnlyWhenReplayed) {
  const TempDir cache;
  runtime = Runtime({.cache_dir = cache.path()});
  const Op op =
      module(kOneOutput, R"("entry": "test", "pass": ["y"], "launch": {"grid": [1], "block": ["N"]})",
             R"(extern "C" __global__ void test(int* y) { y[threadIdx.x] = 5; })");
  const Buffer y = poisoned(i32, {3});
  const auto recording = core::device_with_id(device).record([&](Stream stream) { op({y}, stream); });
  EXPECT_THAT(y.download<std::int32_t>(), Each(-1));
  EXPECT_GE(recording->replay(), 0);
  EXPECT_THAT(y.download<std::int32_t>(), Each(5));
}

constexpr const char* kReverseInSharedMemory = R"(
  extern "C" __global__ void test(int* y, long long n) {
    extern __shared__ int staged[];
    __shared__ int base[256];
    base[threadIdx.x] = 1;
    for (int i = threadIdx.x; i < n; i += 256) staged[i] = i;
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += 256) y[i] = staged[n - 1 - i] + base[255 - threadIdx.x];
  })";
constexpr const char* kSharedSizedByN =
    R"("entry": "test", "pass": ["y", "N"], "launch": {"grid": [1], "block": [256], "shared": "4 * N"})";

TEST_P(Conformance, GivesDynamicSharedMemoryOnBothSidesOfTheDefaultLimit) {
  const Op op = module(kOneOutput, kSharedSizedByN, kReverseInSharedMemory);
  const auto check = [&](int count) {
    const Buffer y = poisoned(i32, {count});
    op({y});
    const Ints got = y.download<std::int32_t>();
    for (int i = 0; i < count; ++i) ASSERT_EQ(got[i], count - i);
  };
  for (const int count : {1, 12031, 12032, 12033, 12288, 12289, 16000}) check(count);
  // A size set for one launch must not be felt by another thread's.
  const std::jthread small([&] { std::ranges::for_each(Ints(50, 1), check); });
  std::ranges::for_each(Ints(50, 16000), check);
  EXPECT_THAT(error_of([&] { check(100000); }), mentions("400000 bytes of shared memory", "allows"));
}

TEST_P(Conformance, RunsStepsInOrderThroughAWorkspace) {
  const Op op = module(kOneOutput, R"("workspace": {"odd": "u8[3]", "squares": "i32[N]"}, "steps": [
      {"entry": "square", "pass": ["squares"], "launch": {"grid": ["N"], "block": [1]}},
      {"entry": "mirror", "pass": ["squares", "y", "N"], "launch": {"grid": [1], "block": ["N"]}}])",
                       R"(
    extern "C" __global__ void square(int* squares) { squares[blockIdx.x] = blockIdx.x * blockIdx.x; }
    extern "C" __global__ void mirror(const int* squares, int* y, long long n) { y[threadIdx.x] = squares[n - 1 - threadIdx.x]; })");
  const Buffer y = poisoned(i32, {4});
  ASSERT_EQ(op.query({y}).workspace_bytes, 512);
  EXPECT_THAT(error_of([&] { op({y}); }), mentions("needs 512 bytes of workspace"));
  const Buffer workspace(device, u8, {1024});
  const std::span bytes = workspace.as_workspace().first(1024);
  EXPECT_THAT(error_of([&] { op({y}, nullptr, bytes.subspan(8)); }), mentions("aligned to 256"));
  op({y}, nullptr, bytes);
  EXPECT_THAT(y.download<std::int32_t>(), ElementsAre(9, 4, 1, 0));
}

TEST_P(Conformance, ABoundCallRunsAtEachLaunchAndOutlivesItsRuntime) {
  const Op op = module(R"({"name": "y", "inout": "i32[N]"}, {"name": "a", "scalar": "i32"})",
                       R"("entry": "test", "pass": ["y", "a"], "launch": {"grid": ["N"], "block": [1]})",
                       R"(extern "C" __global__ void test(int* y, int a) { y[blockIdx.x] += a; })");
  const Buffer y = upload(i32, Ints(2));
  EXPECT_THAT(error_of([&] { op.bind({y}); }), mentions("'a'", "is missing"));
  const BoundCall add_five = op.bind({y, 5});
  op({y, 100});
  runtime = Runtime();
  add_five();
  add_five();
  EXPECT_THAT(y.download<std::int32_t>(), ElementsAre(110, 110));
}

TEST_P(Conformance, CompilesOnceForManyThreadsAndRunsEachCallOnce) {
  const TempDir cache;
  runtime = Runtime({.cache_dir = cache.path()});
  const Op op = module(R"({"name": "y", "inout": "i32[1]"})",
                       R"("entry": "test", "pass": ["y"], "launch": {"grid": [3], "block": [1]})",
                       R"(extern "C" __global__ void test(int* y) { atomicAdd(y, 1); })");
  const Buffer y = upload(i32, Ints(1));
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 50; ++i) op({y});
      });
    }
  }
  EXPECT_EQ(runtime.stats().compiles, 1);
  // With work perhaps still queued.
  runtime = Runtime();
  EXPECT_THAT(y.download<std::int32_t>(), ElementsAre(1200));
}

INSTANTIATE_TEST_SUITE_P(On, Conformance, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
