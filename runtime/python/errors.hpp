#pragma once

#include <nanobind/nanobind.h>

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

// For calls that may compile or wait. Other threads run meanwhile.
template <class Call>
void check_without_gil(const Call& call) {
  kiln_status status = KILN_OK;
  {
    const nb::gil_scoped_release released;
    status = call();
  }
  check(status);
}

}  // namespace kiln::python
