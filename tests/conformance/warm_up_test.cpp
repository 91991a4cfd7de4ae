// Preparing in the background, preloading and freezing, on every back end.
#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

class WarmUp : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    write_scale_module(folder);
  }

  Op scale(int threads) const { return runtime.op("scale", {.params = {{"THREADS", threads}}}); }

  float run(int threads) const {
    const Buffer x = upload(f32, std::vector{1.0F}), y = poisoned(f32, {1});
    scale(threads)({x, y});
    return y.download<float>()[0];
  }

  TempDir folder;
  RuntimeOptions options{
      .cache_dir = folder / "cache", .module_path = folder.path(), .record = folder / "trace"};
};

TEST_P(WarmUp, PreparesInTheBackgroundAndReportsAFailureAtTheWait) {
  runtime = Runtime(options);
  const Buffer x = poisoned(f32, {1});
  for (const int threads : {64, 128, 64}) scale(threads).prepare_in_background({x, x});
  EXPECT_EQ(run(64), 3);
  runtime.wait();
  EXPECT_EQ(std::pair(runtime.stats().compiles, runtime.stats().misses), std::pair(2UL, 2UL));
  EXPECT_GE(runtime.stats().cold_seconds, runtime.stats().compile_seconds);
  folder.write("offset.h", "#error broken");
  runtime = Runtime(options);
  scale(256).prepare_in_background({x, x});
  EXPECT_THAT(error_of([&] { runtime.wait(); }), mentions("scale", "broken"));
  runtime.wait();
}

TEST_P(WarmUp, AfterAPreloadedTraceANewKernelIsCountedRecordedAndIfAskedRefused) {
  runtime = Runtime(options);
  run(64);
  runtime = Runtime(options);
  runtime.preload(folder / "trace", device);
  runtime.freeze(KILN_FROZEN_REFUSING);
  EXPECT_EQ(run(64), 3);
  EXPECT_THAT(error_of([&] { run(128); }),
              mentions("frozen", "kiln precompile scale", "--param THREADS=128"));
  EXPECT_THAT(contents_of(folder / "trace"), mentions(R"("THREADS":128)"));
  runtime.freeze();
  EXPECT_EQ(run(128), 3);
  runtime.freeze(KILN_THAWED);
  run(256);
  const kiln_stats stats = runtime.stats();
  EXPECT_THAT((std::array{stats.disk_hits, stats.compiles, stats.misses_while_frozen}), ElementsAre(1, 2, 2));
}

TEST_P(WarmUp, APreloadedBundleLeavesNothingToLoad) {
  options.bundles = folder / "bundle";
  const std::string target = device.info().target;
  const Outcome built =
      run_program({build_dir() / "bin/kiln", "precompile", "scale", "--arch",
                   target.substr(0, target.find(":s")), "-o", *options.bundles},
                  {{"KILN_CACHE_DIR", folder / "builders"}, {"KILN_MODULE_PATH", folder.path()}});
  ASSERT_EQ(built.status, 0) << built.err;
  options.jit = "off";
  runtime = Runtime(options);
  runtime.preload(*options.bundles, device);
  runtime.freeze(KILN_FROZEN_REFUSING);
  EXPECT_EQ(run(128), 3);
  EXPECT_EQ(runtime.stats().bundle_hits, 2);
}

INSTANTIATE_TEST_SUITE_P(On, WarmUp, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
