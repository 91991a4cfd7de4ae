// An expert layer's sizes, which its generic form reads from the call.
#pragma once

#include "kiln/size.cuh"

KILN_DEVICE int h_of(const Call& call) { return KILN_SIZE(FIXED_H, call.H); }

// Packed weights are padded, so there an argument gives it.
KILN_DEVICE int i_of(const auto& call) {
  if constexpr (requires { call.N; })
    return KILN_SIZE(FIXED_I, call.N / PARTS);
  else
    return KILN_SIZE(FIXED_I, call.intermediate);
}
