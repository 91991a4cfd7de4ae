// Processes that want the same kernel at once, and holders that die or stop.
#include <csignal>

#include "tests/faults/faults.hpp"

namespace kiln::core {
namespace {

using Locks = Faults;

TEST_F(Locks, ThirtyTwoColdProcessesCompileOnce) {
  environment["KILN_LOCK_TIMEOUT"] = "500";
  for (int i = 0; i < 32; ++i) start();
  EXPECT_EQ(finish(), 1);
  EXPECT_EQ(cache_files().size(), 1);
}

TEST_F(Locks, OtherKeysDoNotWaitForAHolder) {
  specialize_scale();
  is_specialized = true;
  environment["KILN_LOCK_TIMEOUT"] = "500";
  start_stopped_holder();
  for (int a = 3; a < 35; ++a) start("", {"--set", fmt::format("a={}", a)});
  EXPECT_EQ(finish(1), 32);
  EXPECT_EQ(warnings, "");
  EXPECT_EQ(cache_files().size(), 32);
}

TEST_F(Locks, OneWaiterTakesOverFromEachKilledHolder) {
  environment["KILN_LOCK_TIMEOUT"] = "500";
  Process& holder = start_stopped_holder();
  for (int i = 0; i < 3; ++i) start("fsync=kill");
  for (int i = 0; i < 8; ++i) start("unlink=kill");
  ::kill(holder.id(), SIGKILL);
  EXPECT_EQ(finish(4), 1);
}

TEST_F(Locks, WaitersSayWhomTheyWaitForAndGiveUpOnAStoppedHolder) {
  environment["KILN_LOCK_TIMEOUT"] = "1";
  const int holder = start_stopped_holder().id();
  for (int i = 0; i < 3; ++i) start();
  EXPECT_GE(finish(1), 1);
  EXPECT_THAT(warnings, mentions(fmt::format("waiting for process {} to compile", holder), "scale.cu",
                                 "KILN_LOCK_TIMEOUT"));
}

TEST_F(Locks, DebrisThatNamesALiveProcessIsIgnored) {
  environment["KILN_LOCK_TIMEOUT"] = "500";
  folder.write("cache/v1/locks", fmt::format("pid {} on localhost holds this\n", ::getpid()));
  EXPECT_EQ(survives(""), 1);
  EXPECT_EQ(warnings, "");
}

TEST_F(Locks, ALinkInPlaceOfTheLockFileIsNotFollowed) {
  fs::create_directories(folder / "cache/v1");
  fs::create_symlink(folder.write("mine", "longer than the total that is kept"), folder / "cache/v1/locks");
  EXPECT_EQ(survives(""), 1);
  EXPECT_EQ(contents_of(folder / "mine"), "longer than the total that is kept");
}

TEST_F(Locks, ResultsAreRightWhereLockingFailsOrMeansNothing) {
  for (const std::string& fault : {std::to_string(ENOLCK), std::to_string(ENOSYS), std::string("pretend")}) {
    for (int i = 0; i < 6; ++i) start("lock=" + fault);
    EXPECT_GE(finish(), 1);
    EXPECT_EQ(warnings, "");
    EXPECT_EQ(report({"cache", "verify"})["checked"], 1);
    EXPECT_EQ(cache_files().size(), 1);
    report({"cache", "clear"});
  }
}

TEST_F(Locks, TheSizeCapHoldsUnderManyWritersAndSparesWhatIsNotOurs) {
  specialize_scale();
  is_specialized = true;
  environment["KILN_CACHE_MAX_SIZE"] = "64K";
  const std::string bundle = folder.write("cache/v1/ab/kernels.kilnb", std::string(100000, 'x'));
  for (const char* faults : {"", "lock=37"}) {
    for (int a = 0; a < 40; ++a) start(faults, {"--set", fmt::format("a={}", a)});
    finish();
    EXPECT_THAT(report({"cache", "stats"})["bytes"].get<int>(), AllOf(::testing::Gt(0), ::testing::Le(65536)))
        << faults;
  }
  EXPECT_TRUE(fs::exists(bundle));
  environment["KILN_CACHE_MAX_SIZE"] = "1K";
  EXPECT_THAT(refusal({"precompile", "scale", "--arch", "cpu:wave64"}, 1),
              mentions("could not keep them all within 1K"));
}

}  // namespace
}  // namespace kiln::core
