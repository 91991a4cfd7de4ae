// How a row's values, which are logits if FROM_LOGITS and else probabilities, become weights.
//
// Weights are relative to the largest value, the top, so that they neither overflow nor vanish. NaN weighs
// nothing. Values of +inf share all the weight equally.
#pragma once

#include "kiln/math.cuh"

namespace kiln::sampling {

// The ordered keys of -kFloatMax and of the least positive float: all that can be drawn lies from here up.
constexpr u32 kLowestKey = FROM_LOGITS ? 0x00800001u : 0x80000001u;

KILN_DEVICE bool can_be_drawn(float value) { return value > (FROM_LOGITS ? -infinity() : 0.0f); }

// log2(e) / temperature.
KILN_DEVICE float inverse_temperature_at(float temperature) {
  return fminf(kLog2E / fabsf(temperature), kFloatMax);
}

// Under a finite top. A logit's weight is exp((logit - top) / temperature). A probability is only multiplied
// by a power of two, which keeps it exact, and below 4.
class Scale {
 public:
  Scale() = default;
  KILN_DEVICE Scale(float top, float inverse_temperature)
      : top_(top),
        factor_(FROM_LOGITS ? inverse_temperature : bit_cast<float>((254u << 23) - exponent_bits(top))) {}

  KILN_DEVICE bool has_finite_top() const { return top_ < infinity(); }

  KILN_DEVICE float weight(float value) const {
    if constexpr (FROM_LOGITS)
      return fast_exp2(fmaxf((value - top_) * factor_, -1000.0f));
    else
      return __fmul_rn(fmaxf(value, 0.0f), factor_);
  }

  // What a weight of 1 under a lower top comes to under this one.
  KILN_DEVICE float carried_from(float lower_top) const {
    return weight(FROM_LOGITS ? lower_top : bit_cast<float>(exponent_bits(lower_top)));
  }

  // These three hold under a top of +inf too.
  KILN_DEVICE float weight_under_any_top(float value) const {
    if constexpr (FROM_LOGITS)
      return value == top_ ? 1.0f : weight(value);
    else
      return top_ < infinity() ? weight(value) : value == top_ ? 1.0f : 0.0f;
  }

  KILN_DEVICE float log2_weight(float value) const {
    if constexpr (FROM_LOGITS)
      return value == top_ ? 0.0f : fmaxf(__fmul_rn(value - top_, factor_), -kFloatMax);
    else
      return fmaxf(fast_log2(weight_under_any_top(value)), -kFloatMax);
  }

  KILN_DEVICE bool has_share_of_top(float value, float share) const {
    return FROM_LOGITS ? fast_exp2(log2_weight(value)) >= share : value == top_ || value >= top_ * share;
  }

 private:
  // Within the range where both the power of two and its reciprocal are normal.
  static KILN_DEVICE u32 exponent_bits(float value) {
    return bit_cast<u32>(fminf(fmaxf(value, 0x1p-126f), 0x1p126f)) & 0x7f800000u;
  }

  float top_;
  float factor_;
};

// Masses are weights in fixed point. Their sums are exact, so no decision depends on the order of adding.
class Masses : public Scale {
 public:
  Masses() = default;

  // The unit is as fine as lets a whole row of ties add up within 63 bits.
  KILN_DEVICE Masses(float top, float inverse_temperature, u32 row_size)
      : Scale(top, inverse_temperature),
        unit_(bit_cast<float>((127 + (FROM_LOGITS ? 63 : 61) - bit_width(row_size)) << 23)) {}

  KILN_DEVICE u64 to_mass(float weight) const { return static_cast<u64>(weight * unit_); }
  KILN_DEVICE float to_weight(u64 mass) const { return static_cast<float>(mass) / unit_; }
  KILN_DEVICE u64 mass(float value) const { return to_mass(weight(value)); }

  KILN_DEVICE float log2_probability(float value, u64 of_row) const {
    return log2_weight(value) - fast_log2(to_weight(of_row));
  }

 private:
  float unit_;
};

}  // namespace kiln::sampling
