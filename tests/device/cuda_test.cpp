// Streams, contexts, graphs and clusters, on a real NVIDIA GPU.
#include <kiln/ops/sample.hpp>
#include <thread>

#include "runtime/device/capture.hpp"
#include "runtime/device/cuda/context.hpp"
#include "tests/support/on_device.hpp"
#include "tests/support/own_context.hpp"

namespace kiln::test {
namespace {

namespace cuda = core::cuda;

class Cuda : public OnDevice {
 protected:
  static const cuda::Driver& driver() { return cuda::Driver::get(); }

  static Stream non_blocking_stream() {
    Stream stream = nullptr;
    driver().check(driver().create_stream(&stream, core::kStreamNonBlocking), "create a stream");
    return stream;
  }

  static cuda::Context primary_context() { return cuda::Gpu(driver(), 0).primary(); }

  bool is_hopper() const { return std::string_view(device.info().target) == "sm_90a"; }

  int greedy_token(Stream stream) const {
    Buffer logits(device, f32, {1, 3});
    logits.upload(std::array{0.0F, 1.0F, 5.0F});
    const Buffer tokens = poisoned(i32, {1});
    sample(runtime, logits, tokens, {.temperature = 0}, stream);
    return tokens.download<int>(stream)[0];
  }
};

TEST_P(Cuda, SamplesAfterASlowProducerOnTheCallersStream) {
  const Op producer = module(R"({"name": "y", "out": "f32[1, 3]"})",
                             R"("entry": "test", "pass": ["y"], "launch": {"grid": [1], "block": [1]})", R"(
    extern "C" __global__ void test(float* y) {
      for (const long long start = clock64(); clock64() - start < 100000000;) {}
      y[0] = 0, y[1] = 5, y[2] = 0;
    })");
  const cuda::ContextScope scope(driver(), primary_context());
  Buffer logits(device, f32, {1, 3});
  logits.upload(std::array{9.0F, 0.0F, 0.0F});
  const Buffer tokens = poisoned(i32, {1});
  runtime.op("sample").prepare({logits, tokens});
  Stream stream = non_blocking_stream();
  producer({logits}, stream);
  sample(runtime, logits, tokens, {.temperature = 0}, stream);
  EXPECT_THAT(tokens.download<int>(stream), ElementsAre(1));
  driver().destroy_stream(stream);
}

TEST_P(Cuda, RunsInTheCallersContextsAndLeavesThemCurrent) {
  for (int round = 0; round < 2; ++round) {
    const OwnContext context(0);
    Stream stream = non_blocking_stream();
    EXPECT_EQ(greedy_token(stream), 2);
    EXPECT_EQ(greedy_token(nullptr), 2);
    EXPECT_EQ(OwnContext::current(), context.get());
    driver().destroy_stream(stream);
  }
  const std::jthread without_context([&] {
    EXPECT_EQ(greedy_token(nullptr), 2);
    EXPECT_EQ(OwnContext::current(), nullptr);
  });
}

TEST_P(Cuda, AReplayedSampleReadsItsOffsetAnew) {
  const cuda::ContextScope scope(driver(), primary_context());
  Stream stream = non_blocking_stream();
  Buffer logits(device, f32, {1, 100000});
  logits.upload(std::vector<float>(100000));
  Buffer offset(device, u64, {});
  const Buffer tokens = poisoned(i32, {1});
  ASSERT_EQ(driver().begin_capture(stream, core::kCaptureGlobal), cuda::kSuccess);
  sample(runtime, logits, tokens, {.top_p = 0.9F, .seed = 5, .offset = offset}, stream);
  cuda::Graph graph = nullptr;
  cuda::GraphExec executable = nullptr;
  ASSERT_EQ(driver().end_capture(stream, &graph), cuda::kSuccess);
  ASSERT_EQ(driver().instantiate(&executable, graph, 0), cuda::kSuccess);
  for (std::uint64_t step = 0; step < 4; ++step) {
    offset.upload(std::array{step}, stream);
    ASSERT_EQ(driver().launch_graph(executable, stream), cuda::kSuccess);
    const std::vector<int> replayed = tokens.download<int>(stream);
    sample(runtime, logits, tokens, {.top_p = 0.9F, .seed = 5, .offset = step}, stream);
    EXPECT_EQ(tokens.download<int>(stream), replayed);
  }
  driver().destroy_graph_exec(executable);
  driver().destroy_graph(graph);
  driver().destroy_stream(stream);
}

TEST_P(Cuda, LaunchesClustersOfEverySize) {
  if (!is_hopper()) GTEST_SKIP() << "not a Hopper GPU";
  const Op op = module(
      R"({"name": "y", "out": "f32[2, N]"})",
      R"("entry": "test", "pass": ["y"], "launch": {"grid": ["2 * N"], "block": [32], "cluster": ["N"]})", R"(
    #include "kiln/team.cuh"
    extern "C" __global__ void test(float* y) {
      using Team = kiln::Team<true>;
      __shared__ float blocks[16];
      Team::announce();
      Team::await_members();
      if (threadIdx.x == 0) Team::in_member(0, blocks[Team::rank()]) = blockIdx.x;
      Team::sync();
      if (Team::rank() == 0 && threadIdx.x < Team::size()) y[Team::index() * Team::size() + threadIdx.x] = blocks[threadIdx.x];
    })");
  for (const int size : {1, 2, 3, 8, 16}) {
    const Buffer y = poisoned(f32, {2, size});
    op({y});
    const std::vector<float> got = y.download<float>();
    for (int block = 0; block < 2 * size; ++block) EXPECT_EQ(got[block], block) << size;
  }
}

// Loading a kernel can wait for those that are running, which here would wait for it.
TEST_P(Cuda, APreparedKernelStartsWhileAnotherSpinsForIt) {
  constexpr const char* kFlag = R"({"name": "y", "inout": "i32[2]"})";
  constexpr const char* kOneThread =
      R"("entry": "test", "pass": ["y"], "launch": {"grid": [1], "block": [1]})";
  const Op spin = module(kFlag, kOneThread, R"(extern "C" __global__ void test(int* y) {
    for (const long long start = clock64(); atomicAdd(y, 0) == 0 && clock64() - start < 4000000000;) {}
    y[1] = atomicAdd(y, 0);
  })");
  const Op set = module(kFlag, kOneThread, R"(extern "C" __global__ void test(int* y) { atomicAdd(y, 1); })");
  const cuda::ContextScope scope(driver(), primary_context());
  const Buffer y = upload(i32, std::vector<int>(2));
  spin.prepare({y});
  set.prepare_in_background({y});
  runtime.wait();
  const std::array streams{non_blocking_stream(), non_blocking_stream()};
  spin({y}, streams[0]);
  set({y}, streams[1]);
  EXPECT_THAT(y.download<int>(streams[0]), ElementsAre(1, 1));
  for (Stream stream : streams) driver().destroy_stream(stream);
}

TEST_P(Cuda, ExitKeepsItsStatusAfterAFaultWithStaticHandlesAlive) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fault_and_exit = [&] {
    static const Buffer y = poisoned(i32, {1});
    static const BoundCall trap =
        module(R"({"name": "y", "out": "i32[1]"})",
               R"("entry": "test", "pass": ["y"], "launch": {"grid": [1], "block": [1]})",
               R"(extern "C" __global__ void test(int*) { __trap(); })")
            .bind({y});
    static const Runtime kept = std::move(runtime);
    trap();
    std::exit(error_of([&] { device.synchronize(); }).empty() ? 1 : 7);
  };
  EXPECT_EXIT(fault_and_exit(), ::testing::ExitedWithCode(7), "");
}

INSTANTIATE_TEST_SUITE_P(On, Cuda, ::testing::Values(Place{"cuda"}), name_of);

}  // namespace
}  // namespace kiln::test
