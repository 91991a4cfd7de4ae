// What RMSNorm multiplies and divides a row by. The floors keep a row of zeros finite.
#pragma once

namespace kiln {

// Unlike fmaxf, it keeps a NaN, which would otherwise turn into a huge but finite factor.
KILN_DEVICE float at_least(float value, float floor) { return value < floor ? floor : value; }

KILN_DEVICE float inverse_rms_of(float mean_square, float epsilon) {
  return rsqrtf(at_least(mean_square + epsilon, 0x1p-126f));
}

// Maps a row's largest size to that of an 8-bit type.
template <class Output>
KILN_DEVICE float scale_that_fits(float largest) {
  if constexpr (sizeof(Output) == 1)
    return at_least(largest / Output::kMax, 0x1p-60f);
  else
    return 1.0f;
}

}  // namespace kiln
