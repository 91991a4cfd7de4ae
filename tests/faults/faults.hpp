#pragma once

#include <sys/wait.h>

#include <deque>

#include "tests/support/cli.hpp"

namespace kiln::core {

// Runs the scale module in real processes, with tests/faults/inject.cpp preloaded.
class Faults : public Cli {
 protected:
  void SetUp() override { KILN_NEEDS_CPU_COMPILER(); }

  Environment with_faults(const std::string& faults) const {
    Environment changed = environment;
    changed.insert({{"LD_PRELOAD", build_dir() / "tests/stand_in/libinject.so"},
                    {"FAULTS", faults},
                    {"FAULT_FOLDER", folder / "cache"}});
    return changed;
  }

  Process& start(const std::string& faults = "", Words more = {}) {
    more.emplace_back("--json");
    Words words = running("scale", more);
    words[5] = folder / fmt::format("out{}", processes_.size());
    return processes_.emplace_back(command(words), with_faults(faults));
  }

  // One that has compiled, holds the key's lock, and has published nothing.
  Process& start_stopped_holder(const Words& more = {}) {
    Process& holder = start("fsync=stop", more);
    siginfo_t stopped{};
    EXPECT_EQ(::waitid(P_PID, holder.id(), &stopped, WSTOPPED), 0);
    return holder;
  }

  // Waits for all that were started from the one at `first` on, which must succeed. Returns their compiles.
  int finish(std::size_t first = 0) {
    int compiles = 0;
    for (std::size_t i = first; i < processes_.size(); ++i) {
      const Outcome outcome = processes_[i].wait();
      EXPECT_EQ(outcome.status, 0) << outcome.err;
      compiles += json::parse(outcome.out).value("compiles", 0);
      warnings += without_slow_calls(outcome.err);
      output = folder / fmt::format("out{}", i);
      const std::vector<double> y = written("y");
      const double a = is_specialized ? y.at(0) - 1 : 2;
      EXPECT_THAT(y, ElementsAre(a + 1, (2 * a) + 1, (3 * a) + 1));
    }
    processes_.clear();
    return compiles;
  }

  // One run, which must give the right result. Returns its compiles.
  int survives(const std::string& faults) {
    SCOPED_TRACE(faults);
    warnings.clear();
    processes_.clear();
    start(faults);
    return finish();
  }

  std::string warnings;
  bool is_specialized = false;

 private:
  std::deque<Process> processes_;
};

}  // namespace kiln::core
