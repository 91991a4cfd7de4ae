// Scales that fit a group of values to 8 bits, and the division by one.
#pragma once

#include "kiln/fp8.cuh"
#include "kiln/math.cuh"

namespace kiln {

// So many elements of a row share a block scale.
constexpr int kScaleBlock = 128;

// Of the finite ones among the first COUNT. Zero times an infinity is a NaN, which fmaxf drops.
template <int COUNT, class Values>
KILN_DEVICE float largest_finite_size(const Values& values) {
  float largest = 0.0f;
#pragma unroll
  for (int i = 0; i < COUNT; ++i) largest = fmaxf(largest, fmaf(values[i], 0.0f, fabsf(values[i])));
  return largest;
}

// It maps a group's largest size to that of Narrow, which is an 8-bit float or i8.
template <class Narrow>
class Quantizer {
 public:
  // The scale is never zero, so that a group of zeros divides safely.
  KILN_DEVICE explicit Quantizer(float largest_size)
      : scale(fmaxf(largest_size / largest(), 0x1p-126f)), reciprocal_(1.0f / scale) {}

  // x / scale. One correction of the product gives what a division would, in a third of the instructions.
  // An infinity's error is a NaN, which fminf drops.
  KILN_DEVICE float operator()(float x) const {
    const float rough = x * reciprocal_;
    return fmaf(-fminf(fmaf(rough, scale, -x), kFloatMax), reciprocal_, rough);
  }

  const float scale;

 private:
  static KILN_DEVICE constexpr float largest() {
    if constexpr (kIsSame<Narrow, i8>)
      return 127.0f;
    else
      return Narrow::kMax;
  }

  const float reciprocal_;
};

}  // namespace kiln
