// Softmax weights, relative to the largest logit so that they lie in [0, 1].
#pragma once

#include "kiln/math.cuh"

namespace kiln::sampling {

// exp((logit - top) / temperature), where `sharpness` is log2(e) / temperature. NaN and -inf weigh nothing.
KILN_DEVICE float relative_weight(float logit, float top, float sharpness) {
  return fast_exp2(fmaxf((logit - top) * sharpness, -1000.0f));
}

// Masses are weights in fixed point. Their sums are exact, so no decision depends on the order of adding.
class Softmax {
 public:
  // The unit is as fine as lets a whole row of ties add up within 63 bits.
  KILN_DEVICE Softmax(float top, float sharpness, int row_size)
      : top_(top), sharpness_(sharpness), unit_(bit_cast<float>((127 + 63 - bit_width(row_size)) << 23)) {}

  KILN_DEVICE float weight(float logit) const { return relative_weight(logit, top_, sharpness_); }
  KILN_DEVICE u64 to_mass(float weight) const { return static_cast<u64>(weight * unit_); }
  KILN_DEVICE u64 mass(float logit) const { return to_mass(weight(logit)); }

  // The weight's base-2 logarithm. It is 0 at the top even when that is +inf.
  KILN_DEVICE float log_weight(float logit) const {
    return logit == top_ ? 0.0f : fmaxf(__fmul_rn(logit - top_, sharpness_), -kFloatMax);
  }

 private:
  float top_;
  float sharpness_;
  float unit_;
};

}  // namespace kiln::sampling
