// Forks, exits and interrupts while kernels compile in the background, and profilers that start the program.
#include <kiln/deploy.hpp>
#include <thread>

#include "kiln/interrupt.h"
#include "tests/faults/faults.hpp"
#include "tests/support/serving.hpp"

namespace kiln::test {
namespace {

class Serving : public core::Faults {
 protected:
  void SetUp() override {
    KILN_NEEDS_CPU_COMPILER();
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    write_which_module(folder);
    report({"precompile", "which", "--generic", "--arch", "cpu"});
  }

  RuntimeOptions options{.cache_dir = folder / "cache",
                         .module_path = folder.path(),
                         .jit = "background",
                         .remote_timeout = "500"};
};

TEST_F(Serving, AForkedChildCompilesForItselfWhatItsParentWasCompiling) {
  const Runtime runtime(options);
  const auto held = hold_compiles(runtime);
  EXPECT_EQ(which_on_cpu(runtime, 1, 7), 0);
  held->await_an_arrival();
  const pid_t child = ::fork();
  if (child == 0) {
    remove_remote(runtime);
    const int first = which_on_cpu(runtime, 1, 7);
    runtime.wait();
    ::_exit((10 * first) + which_on_cpu(runtime, 1, 7));
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, W_EXITCODE(7, 0));
  held->open();
  runtime.wait();
  EXPECT_EQ(which_on_cpu(runtime, 1, 7), 7);
}

TEST_F(Serving, AForkedChildWarmsUpWhatItsParentHadQueued) {
  const Runtime runtime(options);
  const auto held = hold_compiles(runtime);
  const kiln::Workload calls{.modules = {"which"}};
  kiln::warm_up_in_background(runtime, calls, kiln::Device::cpu());
  held->await_an_arrival();
  const pid_t child = ::fork();
  if (child == 0) {
    remove_remote(runtime);
    kiln::warm_up(runtime, calls, kiln::Device::cpu());
    ::_exit(static_cast<int>(runtime.stats().compiles));
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, W_EXITCODE(1, 0));
  held->open();
}

TEST_F(Serving, ExitKeepsItsStatusWhileCompilesTheStoreAndACallbackAreAllBusy) {
  const auto exit_while_busy = [&](bool with_a_stuck_store) {
    static const Runtime runtime(options);
    set_event_callback(runtime, [](const kiln_event&) { ::pause(); });
    if (with_a_stuck_store) hold_compiles(runtime);
    int sum = 0;
    for (int n = 1; n <= 20; ++n) sum += which_on_cpu(runtime, 1, n);
    std::exit(7 + sum);
  };
  EXPECT_EXIT(exit_while_busy(true), ::testing::ExitedWithCode(7), "^$");
  EXPECT_EXIT(exit_while_busy(false), ::testing::ExitedWithCode(7), "^$");
}

TEST_F(Serving, AnInterruptEndsTheWaitAndNotTheWork) {
  static thread_local bool is_interrupted = false;
  kiln_set_interrupt_check([] { return is_interrupted ? 1 : 0; });
  const Runtime runtime(options);
  const auto held = hold_compiles(runtime);
  EXPECT_EQ(which_on_cpu(runtime, 1, 7), 0);
  is_interrupted = true;
  EXPECT_THAT(error_of([&] { runtime.wait(); }), mentions("interrupted"));
  EXPECT_THAT(error_of([&] { precompile(runtime, {.modules = {"which"}}, {"cpu"}); }), mentions("cancelled"));
  is_interrupted = false;
  held->open();
  runtime.wait();
  EXPECT_EQ(which_on_cpu(runtime, 1, 7), 7);
  kiln_set_interrupt_check(nullptr);
}

TEST_F(Serving, AProfilerSeesCallsLoadsAndCompiles) {
  const std::string profiler = build_dir() / "tests/stand_in/libprofiler.so";
  environment["KILN_LOG"] = "error";
  environment["NVTX_INJECTION64_PATH"] = profiler;
  EXPECT_EQ(run(running("scale")).err, "<kiln: call scale><kiln: load scale><kiln: compile scale></></></>");
  environment.erase("NVTX_INJECTION64_PATH");
  environment["LD_PRELOAD"] = profiler;
  EXPECT_EQ(run(running("scale")).err, "");
  environment["ROCPROF_MARKER_API_TRACE"] = "1";
  EXPECT_EQ(run(running("scale")).err, "<kiln: call scale><kiln: load scale></></>");
}

}  // namespace
}  // namespace kiln::test
