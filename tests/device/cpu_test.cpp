// The faults that the CPU back end reports, where a GPU would hang or refuse.
#include <xmmintrin.h>

#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

using CpuFaults = OnDevice;

TEST_P(CpuFaults, AreReportedAndLeaveTheDeviceUsable) {
  const Op op =
      module(R"({"name": "y", "out": "i32[N]"}, {"name": "fault", "scalar": "i32"})",
             R"("entry": "test", "pass": ["y", "fault"], "launch": {"grid": [4], "block": [64]})", R"(
    extern "C" __global__ void test(int* y, int fault) {
      const bool odd_one = blockIdx.x == 2 && threadIdx.x == 9;
      if (fault == 1 && odd_one) return;
      if (fault == 2 && odd_one) __syncthreads();
      if (fault == 3 && odd_one) __shfl_sync(~0u, 0, 0);
      if (fault == 4 && odd_one) __trap();
      __syncthreads();
      y[blockIdx.x] = 35 / (5 - fault);
    })");
  const Buffer y = poisoned(i32, {4});
  const auto fault = [&](int which) { return error_of([&] { op({y, which}); }); };
  EXPECT_THAT(fault(1),
              mentions("divergent barrier in block (2, 0, 0)", "line 8", "thread (9, 0, 0) has exited"));
  EXPECT_THAT(fault(2), mentions("divergent barrier", "line 8", "line 5"));
  EXPECT_THAT(fault(3), mentions("divergent barrier", "thread (9, 0, 0) waits at a shuffle"));
  EXPECT_THAT(fault(4), mentions("thread (9, 0, 0) trapped on line 7"));
  EXPECT_THAT(fault(5), mentions("divided an integer by zero"));
  op({y, 0});
  EXPECT_THAT(y.download<std::int32_t>(), Each(7));
}

TEST_P(CpuFaults, IncludeWhatAGpuWouldRefuseToLoad) {
  const Buffer y = poisoned(i32, {1});
  const auto refusal = [&](const char* source) {
    return error_of([&] {
      module(R"({"name": "y", "out": "i32[N]"})",
             R"("entry": "test", "pass": ["y"], "launch": {"grid": [1], "block": [1]})", source)({y});
    });
  };
  EXPECT_THAT(
      refusal(R"(extern "C" __global__ void test(int* y) { volatile int big[200000]; big[*y] = 1; })"),
      mentions("stack frame size"));
}

TEST_P(CpuFaults, DoNotIncludeFlushingSubnormalsForACallerThatDoes) {
  const Op op = module(R"({"name": "y", "inout": "f32[N]"})",
                       R"("entry": "test", "pass": ["y"], "launch": {"grid": [1], "block": [1]})",
                       R"(extern "C" __global__ void test(float* y) { y[0] *= y[1]; })");
  const Buffer y = upload(f32, std::vector{0x1p-140F, 0x1p100F});
  constexpr unsigned kFlushes = 0x8040;  // MXCSR's bits for results and for operands
  const unsigned usual = _mm_getcsr();
  _mm_setcsr(usual | kFlushes);
  op({y});
  const unsigned afterwards = _mm_getcsr();
  _mm_setcsr(usual);
  EXPECT_EQ(y.download<float>()[0], 0x1p-40F);
  EXPECT_EQ(afterwards & kFlushes, kFlushes);
}

INSTANTIATE_TEST_SUITE_P(On, CpuFaults, ::testing::Values(Place{"cpu"}, Place{"cpu:wave64"}), name_of);

}  // namespace
}  // namespace kiln::test
