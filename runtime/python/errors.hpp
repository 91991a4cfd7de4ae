#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <string>
#include <utility>

#include "kiln/kiln.h"

namespace kiln::python {

namespace nb = nanobind;

// Raises kiln.Error, or the subclass for that status.
[[noreturn]] inline void raise(kiln_status status, const std::string& message,
                               nb::handle report = nb::none()) {
  const nb::object error =
      nb::module_::import_("kiln._errors")
          .attr("error_for")(static_cast<int>(status), nb::bytes(message.data(), message.size()), report);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

inline void check(kiln_status status) {
  if (status != KILN_OK) [[unlikely]]
    raise(status, kiln_last_error());
}

inline kiln_device device_named(const std::string& name) {
  kiln_device device{};
  check(kiln_device_find(name.c_str(), &device));
  return device;
}

// Before 3.14, Python ends a daemon thread that returns during its shutdown by unwinding it, which would run
// destructors without the GIL.
template <class Work>
void run_or_sleep_for_good(const Work& work) {
  try {
    work();
  } catch (...) {
    while (true) ::pause();
  }
}

inline void take_gil_or_sleep_for_good(PyThreadState* thread) {
  run_or_sleep_for_good([&] { PyEval_RestoreThread(thread); });
}

// For a wait that cannot fail, and that no signal ends.
template <class Work>
void without_gil(const Work& work) {
  PyThreadState* const thread = PyEval_SaveThread();
  work();
  take_gil_or_sleep_for_good(thread);
}

// Null unless this thread is in check_without_gil, and has given up the GIL there.
inline thread_local PyThreadState* waiting_thread = nullptr;

// Kiln's interrupt check. What a handler raises, as that of Ctrl-C does, stays set for the call to throw.
inline int run_signal_handlers() {
  PyThreadState* const thread = std::exchange(waiting_thread, nullptr);
  if (thread == nullptr) return 0;
  take_gil_or_sleep_for_good(thread);
  const bool has_raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  waiting_thread = PyEval_SaveThread();
  return has_raised ? 1 : 0;
}

// For calls that may compile or wait. Other threads and signal handlers run meanwhile.
template <class Call>
void check_without_gil(const Call& call) {
  waiting_thread = PyEval_SaveThread();
  const kiln_status status = call();
  take_gil_or_sleep_for_good(std::exchange(waiting_thread, nullptr));
  if (status != KILN_OK && PyErr_Occurred() != nullptr) [[unlikely]]
    throw nb::python_error();
  check(status);
}

}  // namespace kiln::python
