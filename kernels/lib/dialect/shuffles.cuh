// CUDA's shuffles and votes, from a back end's wave_read and wave_ballot.
#pragma once

#include "kiln/dialect/lane_mask.cuh"

constexpr int warpSize = KILN_WAVE_SIZE;

namespace kiln::dialect {

// `pick` maps a lane's place in its group of `width` to the place it reads. Outside the group it reads
// itself.
template <class Value, class Pick>
inline Value shuffle(LaneMask mask, Value value, int width, Pick pick) {
  static_assert(sizeof(Value) <= 8, "a shuffle moves at most 64 bits");
  const int lane = wave_lane();
  const int place = lane & (width - 1);
  const int source = pick(place);
  return wave_read(mask, value, source >= 0 && source < width ? lane - place + source : lane);
}

}  // namespace kiln::dialect

template <class Value>
inline Value __shfl_sync(kiln::dialect::LaneMask mask, Value value, int lane, int width = warpSize) {
  return kiln::dialect::shuffle(mask, value, width, [&](int) { return lane & (width - 1); });
}
template <class Value>
inline Value __shfl_xor_sync(kiln::dialect::LaneMask mask, Value value, int flip, int width = warpSize) {
  return kiln::dialect::shuffle(mask, value, width, [&](int place) { return place ^ flip; });
}
template <class Value>
inline Value __shfl_up_sync(kiln::dialect::LaneMask mask, Value value, int distance, int width = warpSize) {
  return kiln::dialect::shuffle(mask, value, width, [&](int place) { return place - distance; });
}
template <class Value>
inline Value __shfl_down_sync(kiln::dialect::LaneMask mask, Value value, int distance, int width = warpSize) {
  return kiln::dialect::shuffle(mask, value, width, [&](int place) { return place + distance; });
}

inline unsigned long long __ballot_sync(kiln::dialect::LaneMask mask, int vote) {
  return kiln::dialect::wave_ballot(mask, vote != 0);
}
inline int __any_sync(kiln::dialect::LaneMask mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(kiln::dialect::LaneMask mask, int vote) { return __ballot_sync(mask, vote == 0) == 0; }
