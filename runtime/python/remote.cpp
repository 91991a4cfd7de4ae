#include "runtime/python/remote.hpp"

#include "kiln/remote.h"
#include "runtime/python/callback.hpp"
#include "runtime/python/runtime.hpp"

namespace kiln::python {
namespace {

// `ask` returns a new reference: to a kiln_remote_answer, or to the bytes of an entry that is to be
// delivered.
kiln_remote_answer answer_of(const std::function<PyObject*()>& ask, kiln_remote_answer while_exiting,
                             kiln_remote_deliver deliver = nullptr, void* receiver = nullptr) {
  kiln_remote_answer answer = while_exiting;
  call_back([&] {
    PyObject* result = ask();
    if (result == nullptr) {
      answer = KILN_REMOTE_FAILED;
    } else if (deliver != nullptr && PyBytes_Check(result)) {
      try {
        deliver(receiver, PyBytes_AsString(result), PyBytes_Size(result));
        answer = KILN_REMOTE_YES;
      } catch (...) {
        answer = KILN_REMOTE_FAILED;  // There is no memory for the copy.
      }
    } else {
      answer = static_cast<kiln_remote_answer>(PyLong_AsLong(result));
    }
    Py_DecRef(result);
  });
  return answer;
}

// While Python exits, the store is an empty one that takes everything, so that nothing warns or waits.
kiln_remote_answer get_entry(void* user, const char* name, kiln_remote_deliver deliver, void* receiver) {
  return answer_of([&] { return PyObject_CallMethod(static_cast<PyObject*>(user), "get", "s", name); },
                   KILN_REMOTE_NO, deliver, receiver);
}

kiln_remote_answer put_entry(void* user, const char* name, const void* bytes, std::size_t size) {
  const auto ask = [&] {
    return PyObject_CallMethod(
        static_cast<PyObject*>(user), "put", "sN", name,
        PyBytes_FromStringAndSize(static_cast<const char*>(bytes), static_cast<Py_ssize_t>(size)));
  };
  return answer_of(ask, KILN_REMOTE_YES);
}

kiln_remote_answer claim_entry(void* user, const char* name, double seconds) {
  return answer_of(
      [&] { return PyObject_CallMethod(static_cast<PyObject*>(user), "claim", "sd", name, seconds); },
      KILN_REMOTE_YES);
}

void set_remote_store(const Runtime& runtime, nb::handle adapter) {
  kiln_remote_store store{sizeof(store), nullptr, get_entry, nullptr, nullptr, release_retained};
  if (!adapter.is_none()) {
    if (nb::cast<bool>(adapter.attr("has_put"))) store.put = put_entry;
    if (nb::cast<bool>(adapter.attr("has_claim"))) store.claim = claim_entry;
    store.user = retained(adapter);
  }
  check_without_gil(
      [&] { return kiln_runtime_set_remote(runtime.handle(), store.user != nullptr ? &store : nullptr); });
}

}  // namespace

void define_remote(nb::module_& module) {
  module.def("set_remote", set_remote_store, nb::arg("runtime"), nb::arg("adapter").none());
}

}  // namespace kiln::python
