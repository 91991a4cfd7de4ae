// What a call from XLA may run. It runs on XLA's threads, without the GIL, and so throws kiln::Error.
#pragma once

#include <functional>
#include <span>

#include "kiln/error.hpp"
#include "runtime/python/disco.hpp"

namespace kiln::python {

[[noreturn]] inline void fail_call(kiln_status status, const std::string& message) {
  throw Error(status, message.c_str());
}

struct XlaCall {
  kiln_device device;
  void* stream;
  std::span<const kiln_arg> args;
  // Returns memory on that device, which lasts for the work that this call queues, or else null.
  std::function<void*(std::size_t)> allocate;
};

using XlaTarget = std::function<void(const XlaCall&)>;

// Its arguments are the module's.
XlaTarget module_target(const Op& op);

// Its arguments are the tensors of kiln_disco_layer_call. It makes a plan for each device and type that it
// meets.
XlaTarget disco_layer_target(kiln_runtime* runtime, Psi psi, bool is_transposed);

}  // namespace kiln::python
