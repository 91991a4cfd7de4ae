// A seed whose default is "fresh", in a user's module: in calls, bound calls and graphs.
#include <set>

#include "tests/support/on_device.hpp"
#include "tests/support/with_driver.hpp"

namespace kiln::test {
namespace {

class FreshSeed : public OnDevice {
 protected:
  Op echo() {
    return module(
        R"json({"name": "y", "out": "u64[B]"},
                         {"name": "seed", "scalar": "u64", "per": "B", "default": "fresh", "capture_if": "calm"},
                         {"name": "calm", "scalar": "bool", "default": false})json",
        R"("entry": "test", "pass": ["y", "seed"], "launch": {"grid": [1], "block": [1]})",
        R"(extern "C" __global__ void test(kiln::u64* y, kiln::PerRow<kiln::u64> seed) { *y = seed[0]; })");
  }
};

TEST_P(FreshSeed, IsNewAtEachCallAndEachLaunchOfABoundOne) {
  const Op op = echo();
  const Buffer y = poisoned(u64, {1});
  const BoundCall bound = op.bind({y});
  std::set<std::uint64_t> seen;
  for (int i = 0; i < 20; ++i) {
    i % 2 == 0 ? op({y}) : bound();
    seen.insert(y.download<std::uint64_t>()[0]);
  }
  EXPECT_EQ(seen.size(), 20);
}

TEST_P(FreshSeed, IsTheCallersInEitherSignOrWidth) {
  const Op op = echo();
  const Buffer y = poisoned(u64, {1});
  const auto echoed = [&](Arg seed) { return op({y, seed}), y.download<std::int64_t>()[0]; };
  EXPECT_EQ(echoed(0), 0);
  EXPECT_EQ(echoed(-5), -5);
  EXPECT_EQ(echoed(UINT64_MAX - 4), -5);
  EXPECT_EQ(echoed(upload(i32, std::vector{-7})), -7);
  EXPECT_EQ(echoed(upload(i64, std::vector{INT64_MIN})), INT64_MIN);
}

using FreshSeedOnAGpu = FreshSeed;

TEST_P(FreshSeedOnAGpu, IsNotCapturedUnlessTheConfigAllowsIt) {
  const Op op = echo();
  const Buffer y = poisoned(u64, {1});
  const Buffer seed = upload(i64, std::vector<std::int64_t>{3});
  const BoundCall bound = op.bind({y});
  with_driver(device, [&](const auto& driver, Stream stream) {
    ASSERT_EQ(driver.begin_capture(stream, core::kCaptureThreadLocal), 0);
    EXPECT_THAT(error_of([&] { op({y}, stream); }), mentions("same noise", "pass 'seed' as a tensor"));
    EXPECT_THAT(error_of([&] { bound(stream); }), mentions("same noise", "pass 'seed' as a tensor"));
    op({y, {}, true}, stream);
    op({y, seed}, stream);
    void* graph = nullptr;
    ASSERT_EQ(driver.end_capture(stream, &graph), 0);
    driver.destroy_graph(graph);
    bound(stream);
    device.synchronize(stream);
  });
}

INSTANTIATE_TEST_SUITE_P(On, FreshSeed, every_device(), name_of);
INSTANTIATE_TEST_SUITE_P(On, FreshSeedOnAGpu, ::testing::ValuesIn(gpus_under_test()), name_of);

}  // namespace
}  // namespace kiln::test
