// KILN_JIT=background, on every back end.
#include <future>
#include <kiln/deploy.hpp>

#include "runtime/device/device.hpp"
#include "tests/support/on_device.hpp"
#include "tests/support/serving.hpp"

namespace kiln::test {
namespace {

class StandIn : public OnDevice {
 protected:
  // A new runtime, with an empty cache and a bundle of those calls.
  void start(const Workload& bundled, const std::string& config = kWhichConfig) {
    write_which_module(folder, config);
    const std::string target = device.info().target;
    precompile(Runtime({.cache_dir = shared_cache(), .module_path = folder.path()}), bundled, {target},
               options.bundles);
    runtime = Runtime(options);
    compiles = hold_compiles(runtime);
  }

  void TearDown() override {
    if (compiles) compiles->open();
  }

  int run(std::int64_t m, std::int64_t n, bool exact = false) const {
    const Buffer y = poisoned(i32, {m, n});
    const Op op = runtime.op("which");
    const Buffer workspace(device, u8, {static_cast<std::int64_t>(op.query({y, exact}).workspace_bytes)});
    op({y, exact}, nullptr, workspace.as_workspace());
    return y.download<int>()[0];
  }

  // For a call that must wait for its own kernel.
  template <class Call>
  auto once_compiled(const Call& call) {
    const std::jthread opener([&] { compiles->await_an_arrival(), compiles->open(); });
    return call();
  }

  const Workload generic{.modules = {"which"}, .generic = true};
  TempDir folder;
  RuntimeOptions options{.cache_dir = folder / "cache",
                         .module_path = folder.path(),
                         .bundles = folder / "bundle",
                         .jit = "background",
                         .record = folder / "trace",
                         .remote_timeout = "500"};
  std::shared_ptr<Barrier> compiles;
};

TEST_P(StandIn, TheGenericFormServesUntilTheKernelIsCompiled) {
  start(generic);
  EXPECT_THAT((std::array{run(2, 7), run(2, 7), run(40, 9)}), Each(0));
  compiles->open();
  runtime.wait();
  EXPECT_THAT((std::array{run(2, 7), run(40, 9)}), ElementsAre(7, 9));
  const kiln_stats stats = runtime.stats("which");
  EXPECT_THAT((std::array{stats.stand_in_calls, stats.compiles, stats.misses, stats.bundle_hits}),
              ElementsAre(3, 2, 2, 1));
  EXPECT_THAT(contents_of(folder / "trace"), AllOf(HasSubstr(R"("M":"40")"), Not(HasSubstr("generic"))));
}

TEST_P(StandIn, AKernelInTheCacheNeedsNone) {
  start(generic);
  compiles->open();
  run(2, 7);
  runtime.wait();
  runtime = Runtime(options);
  EXPECT_EQ(run(2, 7), 7);
  EXPECT_EQ(runtime.stats().stand_in_calls, 0);
}

TEST_P(StandIn, OneThatIsLoadedServesWhileTheKernelIsStillBeingChosen) {
  start(generic);
  runtime.preload(options.bundles.value_or(""), device);
  const Buffer y = poisoned(i32, {2, 7});
  for (int i = 0; i < 3; ++i) runtime.op("which")({y});
  EXPECT_EQ(y.download<int>()[0], 0);
  EXPECT_THAT(contents_of(folder / "trace"), HasSubstr(R"("N":"7")"));
  compiles->open();
  runtime.wait();
  EXPECT_EQ(run(2, 7), 7);
  EXPECT_EQ(runtime.stats().compiles, 1);
}

TEST_P(StandIn, AnotherVariantServesOnlyTheCallsThatItWasCompiledFor) {
  start({.modules = {"which"}, .settings = {"M=2", "N=7"}, .choice = {"plain"}});
  EXPECT_EQ(run(2, 7), -1);
  compiles->open();
  runtime.wait();
  EXPECT_EQ(run(2, 7), 7);
  runtime = Runtime(options);
  fs::remove_all(folder / "cache");
  compiles = hold_compiles(runtime);
  EXPECT_EQ(once_compiled([&] { return run(2, 8); }), 8);
}

TEST_P(StandIn, TheKernelForOtherParametersServes) {
  start({.modules = {"which"}, .choice = {.params = {{"BONUS", 100}}}},
        replaced(kWhichConfig, R"("let": {"ANSWER": "FIXED_N"})",
                 R"("tune": {"BONUS": {"values": [0, 100]}}, "let": {"ANSWER": "FIXED_N + BONUS"})"));
  EXPECT_EQ(run(1, 5), 105);
}

TEST_P(StandIn, WithNothingAtHandACallWaitsAndTheGenericFormIsCompiledForTheNext) {
  start({.modules = {"which"}});
  EXPECT_EQ(once_compiled([&] { return run(2, 7); }), 7);
  runtime.wait();
  compiles = hold_compiles(runtime);
  EXPECT_EQ(run(2, 8), 0);
}

TEST_P(StandIn, IsNotForACallThatTheConfigExcludes) {
  start(generic);
  EXPECT_EQ(once_compiled([&] { return run(2, 7, /*exact=*/true); }), 7);
}

TEST_P(StandIn, IsNotForABoundCall) {
  start(generic);
  const Buffer y = poisoned(i32, {2, 7});
  once_compiled([&] { return runtime.op("which").bind({y}); })();
  EXPECT_EQ(y.download<int>()[0], 7);
}

TEST_P(StandIn, IsNotForANamedVariantOrAFrozenRuntime) {
  start(generic);
  const Buffer y = poisoned(i32, {2, 7});
  once_compiled([&] { runtime.op("which", {"fast"})({y}); });
  EXPECT_EQ(y.download<int>()[0], 7);
  runtime.freeze(KILN_FROZEN_REFUSING);
  EXPECT_THAT(error_of([&] { run(2, 8); }), mentions("frozen"));
}

TEST_P(StandIn, IsNotForTheInnerCallsOfOneThatMayTakeNone) {
  folder.write("outer.json", R"({"schema": 1, "name": "outer", "args": [{"name": "y", "out": "i32[M, N]"}],
    "variants": [{"name": "only", "steps": [{"call": "which", "args": {"y": "y"}}]}]})");
  start(generic);
  const Buffer y = poisoned(i32, {2, 7});
  once_compiled([&] { runtime.op("outer", {"only"})({y}); });
  EXPECT_EQ(y.download<int>()[0], 7);
}

TEST_P(StandIn, EachCallFindsANeighbourThatTakesIt) {
  const std::string config =
      replaced(kWhichConfig, R"({"name": "plain",)",
               R"({"name": "even", "extends": "fast", "when": "M % 2 == 0", "let": {"ANSWER": -2}},
                                      {"name": "plain",)");
  for (const char* variant : {"even", "plain"})
    start({.modules = {"which"}, .settings = {"M=4", "N=7"}, .choice = {variant}}, config);
  EXPECT_THAT((std::array{run(4, 7), run(3, 7), run(4, 7)}), ElementsAre(-2, -1, -2));
}

TEST_P(StandIn, AnEmptyCallCompilesNothing) {
  start(generic);
  runtime.op("which")({Buffer(device, i32, {0, 7})});
  compiles->open();
  runtime.wait();
  EXPECT_EQ(runtime.stats().misses + runtime.stats().bundle_hits, 0);
}

TEST_P(StandIn, TheQueriedWorkspaceIsEnoughForEither) {
  start(generic,
        replaced(kWhichConfig, R"(["fast"])", R"([{"extends": "fast", "workspace": {"room": "u8[1000]"}}])"));
  const Buffer y = poisoned(i32, {2, 7});
  EXPECT_EQ(runtime.op("which").query({y}).workspace_bytes, 1024);
  EXPECT_EQ(run(2, 7), 0);
  // Its own kernel needs none, so a caller who gives none still gets that.
  compiles->open();
  runtime.op("which")({y});
  EXPECT_EQ(y.download<int>()[0], 7);
}

TEST_P(StandIn, GoesOnAfterAFailedCompileWhichIsReportedOnce) {
  start(generic);
  const HeardLog log;
  compiles->open();
  EXPECT_EQ(run(1, 666), 0);
  EXPECT_THAT(error_of([&] { runtime.wait(); }), mentions("which", "an unlucky size"));
  EXPECT_EQ(run(1, 666), 0);
  runtime.wait();
  EXPECT_EQ(runtime.stats().failed_compiles, 1);
  EXPECT_THAT(log.lines(), ElementsAre(mentions("in the background", "an unlucky size")));
}

TEST_P(StandIn, ServesManyThreadsAcrossTheSwitch) {
  start(generic);
  const auto until_switched = [&](int n) {
    int answer = 0;
    while (answer == 0) answer = run(1, n), compiles->open();
    return answer;
  };
  std::vector<std::future<int>> threads;
  for (const int n : {7, 8, 7, 8}) threads.push_back(std::async(std::launch::async, until_switched, n));
  for (std::size_t i = 0; i < threads.size(); ++i) EXPECT_EQ(threads[i].get(), 7 + (i % 2));
  EXPECT_EQ(runtime.stats().compiles, 2);
}

using StandInOnAGpu = StandIn;

TEST_P(StandInOnAGpu, IsNeverCaptured) {
  start(generic);
  const Buffer y = poisoned(i32, {2, 7});
  const auto enqueue = [&](Stream stream) { runtime.op("which")({y}, stream); };
  once_compiled([&] { return core::device_with_id(device).record(enqueue); })->replay();
  EXPECT_EQ(y.download<int>()[0], 7);
}

INSTANTIATE_TEST_SUITE_P(On, StandIn, every_device(), name_of);
INSTANTIATE_TEST_SUITE_P(On, StandInOnAGpu, ::testing::ValuesIn(gpus_under_test()), name_of);

}  // namespace
}  // namespace kiln::test
