// For launches with `overlap`, which on sm_90 and later may start while the stream's previous kernel runs.
#pragma once

namespace kiln {

// Before the first read or write of global memory. The next kernel may then start in turn.
KILN_DEVICE void await_previous_kernel() {
#if KILN_CUDA && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The same, but the next kernel waits until this one's blocks end. For a kernel that waits for another
// stream's, which must not find the GPU filled with blocks that wait in turn.
KILN_DEVICE void await_previous_kernel_and_hold_next() {
#if KILN_CUDA && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

}  // namespace kiln
