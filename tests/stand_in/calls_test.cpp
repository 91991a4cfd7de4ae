// What the back ends ask of drivers that have a Hopper, an Ampere, a Blackwell, a gfx942 and a gfx1100, all
// in one process.
#include <dlfcn.h>
#include <pthread.h>

#include <kiln/ops/gemm.hpp>
#include <kiln/ops/sample.hpp>
#include <thread>

#include "tests/stand_in/cuda.hpp"
#include "tests/stand_in/hip.hpp"
#include "tests/support/own_context.hpp"
#include "tests/support/support.hpp"
#include "tests/support/with_driver.hpp"

namespace {

[[maybe_unused]] thread_local long allocations_and_locks = 0;

}  // namespace

// These stand in front of the C library's for the whole process, as a sanitizer's own would have to.
#ifndef KILN_SANITIZED
extern "C" {
// NOLINTBEGIN(bugprone-reserved-identifier,readability-*): the C library's names
void* __libc_malloc(std::size_t);

[[gnu::visibility("default")]] void* malloc(std::size_t bytes) noexcept {
  ++allocations_and_locks;
  return __libc_malloc(bytes);
}

[[gnu::visibility("default")]] int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static const auto real =
      reinterpret_cast<int (*)(pthread_mutex_t*)>(::dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++allocations_and_locks;
  return real(mutex);
}
// NOLINTEND(bugprone-reserved-identifier,readability-*)
}
#endif

namespace kiln::test {
namespace {

template <Device (*Gpu)(int)>
class Calls : public ::testing::Test {
 protected:
  void SetUp() override {
    KILN_NEEDS_COMPILER_FOR(Gpu(0).info().target);
    write_scale_module(folder);
  }

  Tensor on(int gpu, DType dtype, const Dims& shape) { return {memory.data(), Gpu(gpu), dtype, shape}; }

  // No kernel runs here, so an address need only be far from the inputs'.
  void* elsewhere() {
    return std::bit_cast<void*>(std::bit_cast<std::uintptr_t>(memory.data()) + (1ULL << 40));
  }
  Tensor output_on(int gpu, DType dtype, const Dims& shape) { return {elsewhere(), Gpu(gpu), dtype, shape}; }

  void scale_on(int gpu, Stream stream = nullptr) {
    runtime.op("scale")({on(gpu, f32, {300}), output_on(gpu, f32, {300})}, stream);
  }

  void expect_warm_calls_neither_to_allocate_nor_to_lock() {
    const Runtime shared({.cache_dir = shared_cache()});
    with_driver(Gpu(0), [&](const auto&, Stream stream) {
      const auto cost_of_call = [&](int batch) {
        const long before = allocations_and_locks;
        sample(shared, on(0, f32, {batch, 1000 + batch}), output_on(0, i32, {batch}), {.top_k = batch},
               stream);
        const int m = 1025 + batch;
        gemm(shared, on(0, bf16, {m, 256}), on(0, bf16, {1024, 256}), output_on(0, bf16, {m, 1024}), {},
             stream);
        gemm(shared, on(0, i8, {m, 256}), on(0, i8, {1024, 256}), output_on(0, bf16, {m, 1024}), {}, stream);
        return allocations_and_locks - before;
      };
      EXPECT_GT(cost_of_call(1), 100);
      // gemm chooses a tile for each sixteen values of M.
      for (int batch = 31; batch < 256; batch += 16) cost_of_call(batch);
      for (int batch = 1; batch < 256; ++batch) ASSERT_EQ(cost_of_call(batch), 0);
    });
  }

  alignas(16) std::array<char, 16> memory{};
  TempDir folder;
  Runtime runtime{{.cache_dir = folder / "cache", .module_path = folder.path()}};
};

class CudaCalls : public Calls<Device::cuda> {
 protected:
  static const CudaLaunch& last() { return *last_cuda_launch(); }
};

// The stand-in refuses a cubin for another architecture, and a function from another context.
TEST_F(CudaCalls, EachGpuGetsItsOwnCodeFromAnyThread) {
  const auto alternate = [&] {
    for (int i = 0; i < 20; ++i) {
      scale_on(i % 2);
      EXPECT_EQ(last().ordinal, i % 2);
      EXPECT_EQ(OwnContext::current(), nullptr);
    }
  };
  {
    const std::jthread other(alternate);
    alternate();
  }
  EXPECT_EQ(runtime.stats().compiles, 2);
  EXPECT_THAT(last().config.grid, ElementsAre(3, 1, 1));
  EXPECT_THAT(last().config.block, ElementsAre(128, 1, 1));
  EXPECT_EQ(last().first_parameter, memory.data());
}

TEST_F(CudaCalls, UsesTheCallersStreamAndContext) {
  for (int round = 0; round < 2; ++round) {
    const OwnContext context(1);
    Stream stream = nullptr;
    core::cuda::Driver::get().create_stream(&stream, 0);
    scale_on(1, stream);
    EXPECT_EQ(last().config.stream, stream);
    scale_on(1);
    EXPECT_EQ(last().context, context.get());
    scale_on(0);
    EXPECT_EQ(last().ordinal, 0);
    EXPECT_EQ(OwnContext::current(), context.get());
    EXPECT_THAT(error_of([&] { scale_on(0, stream); }),
                mentions("on cuda:0", "stream belongs to another GPU"));
  }
  EXPECT_EQ(runtime.stats().compiles, 2);
}

TEST_F(CudaCalls, SampleIsOneLaunchOfOneKernelWhoseClustersShrinkAsTheBatchGrows) {
  const Runtime shared({.cache_dir = shared_cache()});
  EXPECT_STREQ(shared.op("sample").query({on(1, f32, {1, 9}), on(1, i32, {1})}).variant, "portable");
  for (const auto& [batch, cluster] :
       {std::pair(1, 8U), std::pair(16, 6U), std::pair(64, 2U), std::pair(256, 0U)}) {
    const long before = last().launches;
    sample(shared, on(0, f32, {batch, 128256}), output_on(0, i32, {batch}),
           {.top_k = batch, .seed = static_cast<unsigned>(batch)});
    EXPECT_EQ(last().launches, before + 1);
    EXPECT_EQ(last().cluster[0], cluster);
    EXPECT_EQ(last().config.grid[0], batch * std::max(cluster, 1U));
  }
  EXPECT_EQ(shared.stats().compiles + shared.stats().disk_hits, 1);
}

TEST_F(CudaCalls, GemmIsOneLaunchWithTensorMapsThatTheDriverTakes) {
  const Runtime shared({.cache_dir = shared_cache()});
  for (const auto& [m, variant] : {std::pair(1, "split"), std::pair(3001, "persistent")}) {
    const Tensor a(memory.data(), Device::cuda(0), bf16, {3, m, 77}, {80, 240, 1});
    const Tensor shared_w(memory.data(), Device::cuda(0), bf16, {1000, 77}, {88, 1});
    const Tensor y = output_on(0, f32, {3, m, 1000});
    EXPECT_STREQ(shared.op("gemm").query({a, shared_w, y}).variant, variant);
    const long before = last().launches;
    gemm(shared, a, shared_w, y);
    EXPECT_EQ(last().launches, before + 1);
  }
}

TEST_F(CudaCalls, ClustersAndGridsFollowAGreenContext) {
  const Runtime shared({.cache_dir = shared_cache()});
  const Op topk = shared.op("topk");
  const Tensor x = on(0, f32, {1, 131072});
  const Tensor indices = output_on(0, i32, {1, 50});
  const BoundCall bound = topk.bind({x, 50, {}, indices});
  for (const auto& [multiprocessors, largest, expected] :
       {std::tuple(64, 8, 8U), std::tuple(8, 8, 6U), std::tuple(16, 2, 2U), std::tuple(132, 16, 16U)}) {
    Stream stream = new_green_stream(multiprocessors, largest);
    for (int call = 0; call < 4; ++call) {
      const long before = last().launches;
      call % 2 == 0 ? topk({x, 50, {}, indices}, stream) : bound(stream);
      EXPECT_EQ(last().launches, before + 1);
      EXPECT_EQ(std::pair(last().cluster[0], last().config.grid[0]), std::pair(expected, expected));
    }
  }
  const Tensor square = on(0, bf16, {4096, 4096});
  gemm(shared, square, square, output_on(0, bf16, {4096, 4096}), {}, new_green_stream(24, 8));
  EXPECT_EQ(last().config.grid[0], 24);
}

TEST_F(CudaCalls, AVariantWhoseClustersAreCompiledInGivesWayToOneThatFits) {
  const Runtime shared({.cache_dir = shared_cache()});
  const Tensor a = on(0, bf16, {1, 8192}), w = on(0, bf16, {256, 8192}), y = output_on(0, bf16, {1, 256});
  gemm(shared, a, w, y);
  ASSERT_GT(last().cluster[0] * last().cluster[1] * last().cluster[2], 2);
  Stream stream = new_green_stream(16, 2);
  gemm(shared, a, w, y, {}, stream);
  EXPECT_EQ(last().cluster[0], 0);
  EXPECT_THAT(error_of([&] { shared.op("gemm").bind({a, w, y})(stream); }),
              mentions("context can run 2", "unbound"));
  EXPECT_THAT(error_of([&] { shared.op("gemm", {.variant = "split"})({a, w, y}, stream); }),
              mentions("split", "context can run 2"));
}

TEST_F(CudaCalls, ManagedMemoryRunsWhereTheOtherTensorsOrTheStreamAre) {
  const Device managed{{KILN_DEVICE_CUDA_MANAGED, 0}};
  const Tensor x(memory.data(), managed, f32, {300}), y(elsewhere(), managed, f32, {300});
  const Op scale = runtime.op("scale");
  scale({x, output_on(1, f32, {300})});
  EXPECT_EQ(last().ordinal, 1);
  scale({x, y});
  EXPECT_EQ(last().ordinal, 0);
  Stream of_second = nullptr;
  {
    const OwnContext context(1);
    scale({x, y});
    EXPECT_EQ(last().ordinal, 1);
  }
  const auto& driver = core::cuda::Driver::get();
  {
    const core::cuda::ContextScope scope(driver, core::cuda::Gpu(driver, 1).primary());
    driver.create_stream(&of_second, 0);
  }
  scale({x, y}, of_second);
  EXPECT_EQ(last().ordinal, 1);
  EXPECT_THAT(error_of([&] { scale({x, Tensor(elsewhere(), Device::cpu(), f32, {300})}); }),
              mentions("on cpu", "managed"));
}

// The stand-in sets every bit of a map.
TEST_F(CudaCalls, ClearsTheFaultyBitOfASmallTensorsMapOnBlackwellAlone) {
  const auto has_bit_85 = [&](int gpu, std::uint64_t rows) {
    core::MappedTensor tensor{};
    tensor.data = memory.data(), tensor.element_bytes = 2, tensor.rank = 2;
    tensor.extents = {64, rows}, tensor.stride_bytes = {2, 256}, tensor.box = {64, 8};
    std::array<std::uint64_t, 16> map{};
    core::device_with_id(Device::cuda(gpu)).encode_tensor_map(tensor, map.data());
    EXPECT_EQ(map[1] | 1U << 21, UINT64_MAX);
    return (map[1] >> 21 & 1) != 0;
  };
  EXPECT_FALSE(has_bit_85(2, 512));
  EXPECT_TRUE(has_bit_85(2, 513));
  EXPECT_TRUE(has_bit_85(0, 512));
}

// A sanitizer has its own malloc, which is not counted.
#ifndef KILN_SANITIZED
TEST_F(CudaCalls, AWarmCallNeitherAllocatesNorLocks) { expect_warm_calls_neither_to_allocate_nor_to_lock(); }
#endif

class HipCalls : public Calls<Device::hip> {
 protected:
  static const HipLaunch& last() { return *last_hip_launch(); }

  static int current_device() {
    int ordinal = -1;
    core::hip::Driver::get().current_device(&ordinal);
    return ordinal;
  }
};

// The stand-in refuses a code object for another target, and a launch on a device that is not the current
// one.
TEST_F(HipCalls, EachGpuOfEitherVendorGetsItsOwnCodeFromAnyThread) {
  KILN_NEEDS_NVRTC();
  const Tensor on_nvidia(memory.data(), Device::cuda(1), f32, {300});
  const Tensor y_on_nvidia(elsewhere(), Device::cuda(1), f32, {300});
  const auto alternate = [&] {
    for (int i = 0; i < 20; ++i) {
      scale_on(i % 2);
      runtime.op("scale")({on_nvidia, y_on_nvidia});
      EXPECT_EQ(std::pair(last().ordinal, current_device()), std::pair(i % 2, 0));
    }
  };
  {
    const std::jthread other(alternate);
    alternate();
  }
  EXPECT_EQ(runtime.stats().compiles, 3);
  EXPECT_THAT(last().geometry.grid, ElementsAre(3, 1, 1));
  EXPECT_THAT(last().geometry.block, ElementsAre(128, 1, 1));
  EXPECT_EQ(last().first_parameter, memory.data());
  EXPECT_THAT(error_of([&] { runtime.op("scale")({on_nvidia, on(1, f32, {300})}); }),
              mentions("on hip:1", "on cuda:1"));
}

TEST_F(HipCalls, UsesTheCallersStreamAndLeavesItsDeviceCurrent) {
  with_driver(Device::hip(1), [&](const auto&, Stream stream) {
    scale_on(1, stream);
    EXPECT_EQ(last().stream, stream);
    scale_on(0);
    EXPECT_THAT(error_of([&] { scale_on(0, stream); }),
                mentions("on hip:0", "stream belongs to another GPU"));
    EXPECT_EQ(current_device(), 1);
  });
}

TEST_F(HipCalls, TakesPinnedMemoryBesideTheGpus) {
  const Tensor pinned(memory.data(), {{KILN_DEVICE_HIP_HOST, 0}}, f32, {300});
  runtime.op("scale")({pinned, output_on(1, f32, {300})});
  EXPECT_EQ(last().ordinal, 1);
}

TEST_F(HipCalls, RefusesAGridOfMoreThreadsThanTheHardwareCounts) {
  const auto scale = [&](std::int64_t size) {
    runtime.op("scale")({on(0, f32, {size}), output_on(0, f32, {size})});
  };
  scale((1LL << 32) - 128);
  EXPECT_THAT(error_of([&] { scale(1LL << 32); }), mentions("33554432 blocks of 128 threads", "4294967295"));
}

// A sanitizer has its own malloc, which is not counted.
#ifndef KILN_SANITIZED
TEST_F(HipCalls, AWarmCallNeitherAllocatesNorLocks) { expect_warm_calls_neither_to_allocate_nor_to_lock(); }
#endif

}  // namespace
}  // namespace kiln::test
