// Calls into Python from Kiln's own threads, which may come at any time: also during a fork, or an exit.
#pragma once

#include <functional>

#include "runtime/python/errors.hpp"

namespace kiln::python {

// Runs `work` with the GIL, and reports an exception that it leaves set. Once Python is exiting, it does
// nothing. Python may end the thread inside `work`, which must therefore own no object of nanobind's.
void call_back(const std::function<void()>& work);

// These take and give up the reference that a callback's `user` is.
inline void* retained(nb::handle object) { return object.inc_ref().ptr(); }
void release_retained(void* user);

void define_callbacks(nb::module_& module);

}  // namespace kiln::python
