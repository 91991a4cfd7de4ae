// What every GPU's back end must do alike: streams, graphs and the driver's limits.
#include <future>

#include "tests/support/on_device.hpp"
#include "tests/support/with_driver.hpp"

namespace kiln::test {
namespace {

using GpuConformance = OnDevice;

constexpr const char* kCounter = R"({"name": "y", "inout": "i32[1]"})";
constexpr const char* kOneThread = R"("entry": "test", "pass": ["y"], "launch": {"grid": [1], "block": [1]})";

TEST_P(GpuConformance, KeepsCallsInOrderOnTheCallersStream) {
  const Op twice = module(kCounter, kOneThread, R"(extern "C" __global__ void test(int* y) { *y *= 2; })");
  const Op plus_one = module(kCounter, kOneThread, R"(extern "C" __global__ void test(int* y) { *y += 1; })");
  const Buffer y = upload(i32, std::vector<int>(1));
  with_driver(device, [&](const auto&, Stream stream) {
    for (int i = 0; i < 10; ++i) twice({y}, stream), plus_one({y}, stream);
    EXPECT_THAT(y.download<int>(stream), ElementsAre(1023));
  });
}

TEST_P(GpuConformance, CapturesAColdCallInEveryModeAndReplaysItAfterTheRuntimeIsGone) {
  const Buffer y = upload(i32, std::vector<int>(1));
  with_driver(device, [&](const auto& driver, Stream stream) {
    for (int mode = core::kCaptureGlobal; mode <= core::kCaptureRelaxed; ++mode) {
      const TempDir cache;
      runtime = Runtime({.cache_dir = cache.path()});
      const Op op =
          module(kCounter, replaced(kOneThread, "[1]}", R"([1], "shared": 60000})"),
                 fmt::format(R"(extern "C" __global__ void test(int* y) {{ *y += 1 << {}; }})", 4 * mode));
      ASSERT_EQ(driver.begin_capture(stream, mode), 0);
      op({y}, stream);
      void* graph = nullptr;
      ASSERT_EQ(driver.end_capture(stream, &graph), 0);
      EXPECT_EQ(runtime.stats().compiles, 1);
      runtime = Runtime();
      fs::remove_all(cache / "v1");
      void* executable = nullptr;
      ASSERT_EQ(driver.instantiate(&executable, graph, 0), 0);
      for (int replay = 0; replay < 3; ++replay) ASSERT_EQ(driver.launch_graph(executable, stream), 0);
      device.synchronize(stream);
      driver.destroy_graph_exec(executable);
      driver.destroy_graph(graph);
    }
  });
  EXPECT_THAT(y.download<int>(), ElementsAre(0x333));
}

TEST_P(GpuConformance, RecordsAGraphWhileAnotherThreadDoes) {
  const Op plus_one = module(kCounter, kOneThread, R"(extern "C" __global__ void test(int* y) { *y += 1; })");
  const Buffer y = upload(i32, std::vector<int>(1));
  const auto enqueue = [&](Stream stream) { plus_one({y}, stream); };
  core::Device& gpu = core::device_with_id(device);
  std::unique_ptr<core::Recording> others;
  const auto own = gpu.record([&](Stream stream) {
    others = std::async(std::launch::async, [&] { return gpu.record(enqueue); }).get();
    enqueue(stream);
  });
  own->replay(), others->replay();
  EXPECT_THAT(y.download<int>(), ElementsAre(4));
}

// Nothing is ever tuned unasked, so the first call of a shape that no row covers is one launch like any
// other.
TEST_P(GpuConformance, CapturesAnUntunedShapeAsOneDefaultLaunch) {
  const TempDir folder;
  write_scale_module(folder);
  const std::string table =
      fmt::format("module,target,N,variant,params\nscale,{},999,portable,THREADS=64\n", device.info().target);
  runtime = Runtime(
      {.cache_dir = folder / "cache", .module_path = folder.path(), .tuned = folder.write("t.csv", table)});
  const Buffer x = upload(f32, std::vector{1.0F}), y = poisoned(f32, {1});
  with_driver(device, [&](const auto& driver, Stream stream) {
    void* graph = nullptr;
    void* executable = nullptr;
    ASSERT_EQ(driver.begin_capture(stream, core::kCaptureGlobal), 0);
    runtime.op("scale")({x, y}, stream);
    ASSERT_EQ(driver.end_capture(stream, &graph), 0);
    ASSERT_EQ(driver.instantiate(&executable, graph, 0), 0);
    ASSERT_EQ(driver.launch_graph(executable, stream), 0);
    EXPECT_THAT(y.download<float>(stream), ElementsAre(3));
    driver.destroy_graph_exec(executable);
    driver.destroy_graph(graph);
  });
  EXPECT_EQ(runtime.stats().compiles, 1);
  EXPECT_EQ(contents_of(folder / "t.csv"), table);
}

TEST_P(GpuConformance, GivesSharedMemoryUpToTheTargetsLimitAndTheNumbersPastIt) {
  const std::int64_t limit = core::Target::parse(device.info().target).shared_limit;
  const Op op = module(
      R"({"name": "y", "out": "i32[1]"}, {"name": "bytes", "scalar": "i32"})",
      R"("entry": "test", "pass": ["y", "bytes"], "launch": {"grid": [1], "block": [1], "shared": "bytes"})",
      R"(
    extern "C" __global__ void test(int* y, int bytes) {
      extern __shared__ volatile char dynamic[];
      __shared__ volatile char fixed[1024];
      dynamic[bytes - 1] = 3, fixed[bytes % 1024] = 4;
      *y = dynamic[bytes - 1] + fixed[bytes % 1024];
    })");
  const Buffer y = poisoned(i32, {1});
  op({y, limit - 1024});
  EXPECT_THAT(y.download<int>(), ElementsAre(7));
  EXPECT_THAT(error_of([&] { op({y, limit - 1023}); }),
              mentions(std::to_string(limit - 1023), "1024 static", std::to_string(limit)));
}

INSTANTIATE_TEST_SUITE_P(On, GpuConformance, ::testing::ValuesIn(gpus_under_test()), name_of);

}  // namespace
}  // namespace kiln::test
