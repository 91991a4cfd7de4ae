// For launches with `overlap`, which on sm_90 and later may start while the stream's previous kernel runs.
#pragma once

namespace kiln {

// Before the first read or write of global memory. The next kernel may then start in turn.
KILN_DEVICE void await_previous_kernel() {
#if KILN_CUDA && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace kiln
