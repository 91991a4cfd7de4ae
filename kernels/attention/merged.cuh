// Joins results over disjoint sets of keys. Each counts in proportion to the exponential of its lse.
#pragma once

#include "kiln/math.cuh"
#include "kiln/wave.cuh"

// For COUNT columns of one row.
template <int COUNT>
class Merged {
 public:
  // A part whose lse is infinite has no keys, and its values may be anything.
  template <class Values, int PARTS>
  KILN_DEVICE void add(const float (&lse)[PARTS], const Values (&values)[PARTS]) {
    const auto is_empty = [&](int part) { return fabsf(lse[part]) == kiln::infinity(); };
    float largest = largest_;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) largest = is_empty(part) ? largest : fmaxf(largest, lse[part]);
    rescale_to(largest);
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      if (is_empty(part)) continue;
      const float weight = weight_of(lse[part]);
      total_ += weight;
#pragma unroll
      for (int i = 0; i < COUNT; ++i) sums_[i] += weight * values[part][i];
    }
  }

  template <class Values>
  KILN_DEVICE void add(float lse, const Values& values) {
    add<Values, 1>({lse}, {values});
  }

  // Joins what each aligned group of so many lanes has. The whole wave makes the call.
  KILN_DEVICE void add_across(int lanes) {
    float largest = largest_;
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2)
      largest = fmaxf(largest, kiln::shuffle_xor(largest, distance));
    rescale_to(largest);
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
      total_ += kiln::shuffle_xor(total_, distance);
#pragma unroll
      for (float& sum : sums_) sum += kiln::shuffle_xor(sum, distance);
    }
  }

  KILN_DEVICE float lse() const { return largest_ + kiln::fast_log2(total_) * kiln::kLn2; }
  KILN_DEVICE float operator[](int i) const {
    return total_ == 0.0f ? 0.0f : sums_[i] * kiln::fast_reciprocal(total_);
  }

 private:
  // While there are no keys at all, one infinity must not be subtracted from another.
  KILN_DEVICE float weight_of(float lse) const {
    return kiln::fast_exp2((lse - (largest_ == -kiln::infinity() ? 0.0f : largest_)) * kiln::kLog2E);
  }

  KILN_DEVICE void rescale_to(float largest) {
    const float before = largest_;
    largest_ = largest;
    const float correction = weight_of(before);
    total_ *= correction;
#pragma unroll
    for (float& sum : sums_) sum *= correction;
  }

  float largest_ = -kiln::infinity();
  float total_ = 0.0f;
  float sums_[COUNT] = {};
};
