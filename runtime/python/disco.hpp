#pragma once

#include <memory>

#include "kiln/disco.h"
#include "runtime/python/op.hpp"

namespace kiln::python {

// A filter's sparse tensor on the host. `filter` is a kiln.DiscoFilter.
using Psi = std::unique_ptr<const kiln_disco_psi, decltype(&kiln_disco_psi_destroy)>;
Psi psi_of(nb::handle filter);

class DiscoPlan {
 public:
  // For arrays of like's type and device.
  DiscoPlan(kiln_runtime* runtime, nb::handle filter, nb::handle like, const char* variant);

  std::int32_t kernel_size() const { return kernel_size_; }
  std::size_t entries() const { return entries_; }

  // `op` is the module for that direction, with the caller's parameters, or null. `has_allocated` says that
  // `result` was made for this call.
  void contract(bool is_adjoint, nb::handle source, nb::handle result, const Op* op, nb::handle stream,
                bool has_allocated) const;

  // Those of kiln_disco_layer_call, in its order, each an array or None.
  void run_layer(const nb::args& tensors) const;

 private:
  bool is_transposed_;
  std::int32_t kernel_size_;
  std::size_t entries_;
  std::unique_ptr<kiln_disco_plan, decltype(&kiln_disco_plan_destroy)> plan_{nullptr,
                                                                             kiln_disco_plan_destroy};
};

}  // namespace kiln::python
