#include "runtime/python/callback.hpp"

#include <atomic>
#include <chrono>
#include <thread>

namespace kiln::python {
namespace {

// These are atomics and not a lock, so that a forked child can simply reset them.
std::atomic<bool> is_exiting = false;
std::atomic<int> forks_under_way = 0;
std::atomic<int> running_callbacks = 0;
thread_local int running_here = 0;

// A callback may be stuck, or be waiting for this thread, so no wait is without a limit.
void wait_a_second_for(bool (*is_ready)()) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 1s;
  while (!is_ready() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(200us);
}

// One that is writing to a file holds that file's lock, which would hang a child and abort an exit.
void let_callbacks_finish() {
  without_gil([] { wait_a_second_for([] { return running_callbacks == running_here; }); });
}

}  // namespace

void call_back(const std::function<void()>& work) {
  // It counts itself before it looks, so that either it sees a fork or an exit, or that waits for it.
  ++running_callbacks;
  if (forks_under_way != 0) {
    --running_callbacks;
    wait_a_second_for([] { return forks_under_way == 0; });
    ++running_callbacks;
  }
  ++running_here;
  if (!is_exiting) {
    PyThreadState* const waiting = std::exchange(waiting_thread, nullptr);
    run_or_sleep_for_good([&] {
      const PyGILState_STATE state = PyGILState_Ensure();
      PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
      PyErr_Fetch(&type, &value, &traceback);  // A call that Ctrl-C has ended keeps its exception.
      work();
      if (PyErr_Occurred() != nullptr) PyErr_WriteUnraisable(nullptr);
      PyErr_Restore(type, value, traceback);
      PyGILState_Release(state);
    });
    waiting_thread = waiting;
  }
  --running_here;
  --running_callbacks;
}

void release_retained(void* user) {
  call_back([&] { Py_DecRef(static_cast<PyObject*>(user)); });
}

void define_callbacks(nb::module_& module) {
  module.def("before_fork", [] {
    ++forks_under_way;
    let_callbacks_finish();
  });
  module.def("after_fork_in_parent", [] { --forks_under_way; });
  module.def("after_fork_in_child", [] {
    forks_under_way = 0;
    running_callbacks = running_here;
  });
  module.def("end_callbacks", [] {
    is_exiting = true;
    let_callbacks_finish();
  });
}

}  // namespace kiln::python
