// Joins results over disjoint sets of keys. Each counts in proportion to the exponential of its lse.
#pragma once

#include "kiln/math.cuh"
#include "kiln/wave.cuh"

// For COUNT columns of one row.
template <int COUNT>
class Merged {
 public:
  // A part whose lse is infinite has no keys, and its values may be anything.
  template <class Values>
  KILN_DEVICE void add(float lse, const Values& values) {
    const bool is_empty = fabsf(lse) == kiln::infinity();
    const float weight = make_room_for(is_empty ? -kiln::infinity() : lse);
    total_ += weight;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) sums_[i] += is_empty ? 0.0f : weight * values[i];
  }

  // Adds what the lane at that distance has. The whole wave makes the call.
  KILN_DEVICE void add_from_lane(int distance) {
    const Merged own = *this;
    const float weight = make_room_for(kiln::shuffle_xor(own.largest_, distance));
    total_ += weight * kiln::shuffle_xor(own.total_, distance);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) sums_[i] += weight * kiln::shuffle_xor(own.sums_[i], distance);
  }

  KILN_DEVICE float lse() const { return largest_ + kiln::fast_log2(total_) * kiln::kLn2; }
  KILN_DEVICE float operator[](int i) const {
    return total_ == 0.0f ? 0.0f : sums_[i] * kiln::fast_reciprocal(total_);
  }

 private:
  // Rescales what it has, and returns the weight of something with that lse.
  KILN_DEVICE float make_room_for(float lse) {
    const float largest = fmaxf(largest_, lse), offset = largest == -kiln::infinity() ? 0.0f : largest;
    const float correction = kiln::fast_exp2((largest_ - offset) * kiln::kLog2E);
    largest_ = largest;
    total_ *= correction;
#pragma unroll
    for (float& sum : sums_) sum *= correction;
    return kiln::fast_exp2((lse - offset) * kiln::kLog2E);
  }

  float largest_ = -kiln::infinity();
  float total_ = 0.0f;
  float sums_[COUNT] = {};
};
