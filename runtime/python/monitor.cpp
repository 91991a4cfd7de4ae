#include "runtime/python/monitor.hpp"

#include <cstdio>

#include "kiln/monitor.h"
#include "runtime/python/callback.hpp"
#include "runtime/python/runtime.hpp"

namespace kiln::python {
namespace {

// Strings go as bytes, since a path or a compiler's message need not be UTF-8.
void forward_line(void* user, kiln_log_level level, const char* message) {
  bool is_taken = false;
  call_back([&] {
    PyObject* result = PyObject_CallFunction(static_cast<PyObject*>(user), "iy", level, message);
    is_taken = result != nullptr;
    Py_DecRef(result);
  });
  if (!is_taken && level >= KILN_LOG_WARN)
    std::ignore =
        std::fprintf(stderr, "kiln: %s: %s\n", level == KILN_LOG_WARN ? "warning" : "error", message);
}

void forward_event(void* user, const kiln_event* event) {
  call_back([&] {
    Py_DecRef(PyObject_CallFunction(static_cast<PyObject*>(user), "idKyyyyyyy", event->kind, event->seconds,
                                    static_cast<unsigned long long>(event->dropped), event->module,
                                    event->variant, event->target, event->shape, event->key, event->layer,
                                    event->message));
  });
}

// Setting a callback first delivers what is waiting. By now that means writing warnings to standard error.
void deliver_last_lines() { kiln_set_log_callback(forward_line, nullptr, nullptr); }

void set_log_callback(const nb::callable& callback) {
  [[maybe_unused]] static const int once = Py_AtExit(deliver_last_lines);
  void* const user = retained(callback);
  check_without_gil([&] { return kiln_set_log_callback(forward_line, user, release_retained); });
}

void set_event_callback(const Runtime& runtime, nb::handle callback) {
  void* const user = callback.is_none() ? nullptr : retained(callback);
  check_without_gil([&] {
    return kiln_runtime_set_event_callback(runtime.handle(), user != nullptr ? forward_event : nullptr, user,
                                           release_retained);
  });
}

}  // namespace

void define_monitor(nb::module_& module) {
  module.def("set_log_callback", set_log_callback);
  module.def("set_log_level",
             [](const char* level) { check_without_gil([&] { return kiln_set_log_level(level); }); });
  module.def("flush_log", kiln_flush_log, nb::call_guard<nb::gil_scoped_release>());
  module.def("set_event_callback", set_event_callback, nb::arg("runtime"), nb::arg("callback").none());
}

}  // namespace kiln::python
