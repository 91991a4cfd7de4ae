// Events, the log's callback and the counters.
#include <fmt/format.h>

#include <kiln/deploy.hpp>
#include <thread>

#include "runtime/store/monitor.hpp"
#include "tests/support/serving.hpp"

namespace kiln::test {
namespace {

class Monitoring : public ::testing::Test {
 protected:
  void SetUp() override {
    KILN_NEEDS_CPU_COMPILER();
    write_which_module(folder);
  }

  // The events of a new runtime that makes the call twice.
  std::vector<std::string> events_of(std::int64_t n) {
    std::vector<std::string> heard;
    const Runtime runtime(options);
    set_event_callback(runtime, [&](const kiln_event& event) {
      constexpr std::array kKinds{"miss", "compile", "load", "failure"};
      heard.push_back(fmt::format("{} {} {} {} [{}] {}{}", kKinds[event.kind], event.module, event.variant,
                                  event.target, event.shape, event.layer, event.message));
      keys.insert(event.key);
      EXPECT_GT(event.seconds, 0);
    });
    if (n == 666) {
      error_of([&] { which_on_cpu(runtime, 2, n); });
    } else {
      EXPECT_EQ(which_on_cpu(runtime, 2, n) + which_on_cpu(runtime, 2, n), 2 * n);
    }
    runtime.wait();
    return heard;
  }

  TempDir folder;
  RuntimeOptions options{.cache_dir = folder / "cache", .module_path = folder.path()};
  std::set<std::string> keys;
};

TEST_F(Monitoring, EachMissCompileAndLoadIsAnEventThatNamesItsLayer) {
  EXPECT_THAT(events_of(7), ElementsAre("miss which fast cpu [M=2 N=7] ", "compile which fast cpu [M=2 N=7] ",
                                        "load which fast cpu [M=2 N=7] compiler"));
  EXPECT_THAT(events_of(7), ElementsAre("load which fast cpu [M=2 N=7] cache"));
  EXPECT_THAT(bundle_from_cache(Runtime(options), folder / "bundle"), HasSubstr(R"("entries":1)"));
  options.read_only_caches = std::exchange(options.cache_dir, folder / "empty");
  EXPECT_THAT(events_of(7), ElementsAre("load which fast cpu [M=2 N=7] read-only cache"));
  options.bundles = folder / "bundle";
  EXPECT_THAT(events_of(7), ElementsAre("load which fast cpu [M=2 N=7] bundle"));
  EXPECT_THAT(keys, ElementsAre(::testing::MatchesRegex("[0-9a-f]{32}")));
  EXPECT_THAT(events_of(666),
              ElementsAre(HasSubstr("miss"), mentions("failure", "N=666", "an unlucky size")));
}

TEST_F(Monitoring, CountersAreKeptForEachModule) {
  write_scale_module(folder);
  const Runtime runtime(options);
  warm_up(runtime, {.modules = {"which", "scale"}}, Device::cpu());
  EXPECT_THAT((std::array{runtime.stats("which").compiles, runtime.stats("scale").compiles,
                          runtime.stats("gemm").compiles, runtime.stats().compiles}),
              ElementsAre(1, 2, 0, 3));
  EXPECT_THAT(error_of([&] { runtime.stats("whish"); }), mentions("unknown module"));
}

TEST_F(Monitoring, ACallThatWaitsOverASecondSaysSoAndAWarmUpDoesNot) {
  options.remote_timeout = "500";
  const HeardLog log;
  const Runtime runtime(options);
  set_remote(runtime, {[](const std::string&) {
               return std::this_thread::sleep_for(std::chrono::milliseconds(1050)),
                      std::optional<std::string>();
             }});
  warm_up_in_background(runtime, {.modules = {"which"}}, Device::cpu());
  which_on_cpu(runtime, 2, 7);
  runtime.wait();
  EXPECT_THAT(log.lines(), ElementsAre(mentions("a call of which waited", "M=2 N=7", "precompile")));
}

TEST_F(Monitoring, ACallbackMayThrowAndCallBackIntoKiln) {
  const Runtime runtime(options);
  std::atomic<int> loads = 0;
  set_event_callback(runtime, [&](const kiln_event& event) {
    if (event.kind == KILN_EVENT_MISS)
      which_on_cpu(runtime, 1, 7), which_on_cpu(runtime, 1, 8), runtime.wait();
    if (event.kind == KILN_EVENT_LOAD && ++loads == 2) set_event_callback(runtime, {});
    throw std::runtime_error("ignored");
  });
  EXPECT_EQ(which_on_cpu(runtime, 1, 7), 7);
  while (loads < 2) std::this_thread::yield();
  runtime.wait();
  EXPECT_EQ(runtime.stats().compiles, 2);
}

TEST_F(Monitoring, ACallbackThatIsStuckDelaysNoCallAndHearsNothingAfterItsRuntime) {
  const auto stuck = std::make_shared<Barrier>();
  std::atomic<int> begun = 0;
  {
    const Runtime runtime(options);
    set_event_callback(runtime, [stuck, &begun](const kiln_event&) { ++begun, stuck->pass(); });
    EXPECT_EQ(which_on_cpu(runtime, 1, 7) + which_on_cpu(runtime, 1, 8), 15);
  }
  EXPECT_GT(stuck.use_count(), 1);
  stuck->open();
  while (stuck.use_count() > 1) std::this_thread::yield();
  EXPECT_EQ(begun, 1);
}

TEST(Events, ThatCannotWaitAreDroppedAndCounted) {
  core::Monitor monitor;
  Barrier stuck;
  std::atomic<std::uint64_t> heard = 0, dropped = 0;
  monitor.listener.set([&](const core::Event& event) { stuck.pass(), dropped += event.dropped, ++heard; });
  for (int i = 0; i < 10'100; ++i) monitor.report({KILN_EVENT_MISS, {}, 0});
  stuck.open();
  while (heard < 10'000) std::this_thread::yield();
  monitor.report({KILN_EVENT_MISS, {}, 0});
  while (heard < 10'001) std::this_thread::yield();
  EXPECT_EQ(dropped, 100);
}

}  // namespace
}  // namespace kiln::test
