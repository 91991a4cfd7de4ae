// For launches with `overlap`, which on sm_90 and later may start while the stream's previous kernel runs.
#pragma once

namespace kiln {

// Before the first read or write of global memory. The next kernel may then start in turn.
KILN_DEVICE void await_previous_kernel() {
#if KILN_CUDA && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// For a short kernel, which first fetches its parameters, while it would only be waiting. Each 64 bytes of
// them miss the constant cache when they are first read, and would otherwise do so one after another. Where
// there is nothing to wait for, it costs about as much as it saves elsewhere.
template <class Parameters>
KILN_DEVICE void await_previous_kernel([[maybe_unused]] const Parameters& parameters) {
#if KILN_CUDA && __CUDA_ARCH__ >= 900
  constexpr int kWords = sizeof(Parameters) / 4;
  const u32* words = reinterpret_cast<const u32*>(&parameters);
  u32 mixed = words[kWords - 1];
#pragma unroll
  for (int i = 0; i < kWords; i += 16) mixed ^= words[i];
  // The assembler drops a load that nothing uses, and cannot know that this use is harmless.
  asm volatile("{.reg .pred p; setp.eq.u32 p, %0, 0x9e3779b9; @p nanosleep.u32 0;}" ::"r"(mixed));
#endif
  await_previous_kernel();
}

// The same, but the next kernel waits until each block has ended or has called let_next_kernel_start(). A
// kernel that waits for another stream's needs this, or that one could find the GPU full of waiting blocks.
KILN_DEVICE void await_previous_kernel_and_hold_next() {
#if KILN_CUDA && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// By any thread of the block. The next kernel still awaits this one's end before it touches memory.
KILN_DEVICE void let_next_kernel_start() {
#if KILN_CUDA && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace kiln
