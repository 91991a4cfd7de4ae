#include "tools/common/termination.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <mutex>
#include <thread>

namespace kiln::core {
namespace {

struct Acts {
  std::mutex mutex;
  std::list<std::function<void()>> newest_first;
};

Acts& acts() {
  static auto* const instance = new Acts;
  return *instance;
}

// It exits rather than raise the signal again, which a container's first process would not die of.
void await_termination(sigset_t signals) {
  int number = 0;
  ::sigwait(&signals, &number);
  const std::scoped_lock lock(acts().mutex);
  for (const std::function<void()>& act : acts().newest_first) try {
      act();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "kiln: %s\n", error.what());
    }
  ::_exit(128 + number);
}

}  // namespace

void catch_termination() {
  static std::once_flag once;
  std::call_once(once, [] {
    sigset_t signals;
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGTERM);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    std::thread(await_termination, signals).detach();
  });
}

LastAct::LastAct(std::function<void()> act) {
  const std::scoped_lock lock(acts().mutex);
  place_ = acts().newest_first.insert(acts().newest_first.begin(), std::move(act));
}

LastAct::~LastAct() {
  const std::scoped_lock lock(acts().mutex);
  acts().newest_first.erase(place_);
}

}  // namespace kiln::core
