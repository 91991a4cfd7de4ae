#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <string>

#include "kiln/kiln.h"

namespace kiln::python {

namespace nb = nanobind;

// Raises kiln.Error, or the subclass for that status.
[[noreturn]] inline void raise(kiln_status status, const std::string& message) {
  const nb::object error =
      nb::module_::import_("kiln._errors")
          .attr("error_for")(static_cast<int>(status), nb::bytes(message.data(), message.size()));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

inline void check(kiln_status status) {
  if (status != KILN_OK) [[unlikely]]
    raise(status, kiln_last_error());
}

// Before 3.14, Python ends a daemon thread that returns during its shutdown by unwinding it, which would run
// destructors without the GIL.
inline void take_gil_or_sleep_for_good(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    while (true) ::pause();
  }
}

// For calls that may compile or wait. Other threads run meanwhile.
template <class Call>
void check_without_gil(const Call& call) {
  PyThreadState* const thread = PyEval_SaveThread();
  const kiln_status status = call();
  take_gil_or_sleep_for_good(thread);
  check(status);
}

}  // namespace kiln::python
