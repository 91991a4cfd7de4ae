// Adds a wave's floats to a table in global memory, when many of them go to the same few places.
//
// Float atomics on one address take turns, and in shared memory each is a loop. So the values are put on one
// fixed-point scale, summed by integer atomics in a window of shared memory, and only the window's sums go
// out. A value is rounded by at most 2^-18 of the largest, or 2^-21 among 512. Every lane must make the
// calls.
#pragma once

#include "kiln/math.cuh"
#include "kiln/wave.cuh"

namespace kiln {

// One for each wave. It must start as zeros, and is left so.
struct ScatterWindow {
  static constexpr int kSlots = 256;
  int slots[kSlots];
};

template <int COUNT>
class WaveScatter {
 public:
  KILN_DEVICE WaveScatter(const float (&values)[COUNT], ScatterWindow& window)
      : values_(values), window_(window) {
    // As integers, so that a NaN is the largest.
    u32 largest = 0;
#pragma unroll
    for (const float value : values) largest = max(largest, bit_cast<u32>(value) << 1);
    exponent_ = static_cast<int>(whole_wave(largest, Max{}) >> 24);
  }

  // Value i goes to table[place_of(i)], and this lane's places are from `lowest` to `highest`.
  template <class PlaceOf>
  KILN_DEVICE void add_to(float* table, u32 lowest, u32 highest, PlaceOf place_of) const {
    const int first = static_cast<int>(whole_wave(lowest, Min{}));
    const int slots = static_cast<int>(whole_wave(highest, Max{})) - first + 1;
    if (slots > ScatterWindow::kSlots || exponent_ < kBits || exponent_ == 255) {
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        if (values_[i] != 0) atomicAdd(table + place_of(i), values_[i]);
      }
      return;
    }
    const float scale = bit_cast<float>((253 + kBits - exponent_) << 23);
    const float unit = bit_cast<float>((exponent_ + 1 - kBits) << 23);
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      atomicAdd(&window_.slots[place_of(i) - first], round_product(values_[i], scale));
    __syncwarp();
#pragma unroll 1
    for (int slot = lane_index(); slot < slots; slot += kWaveSize) {
      const int sum = window_.slots[slot];
      window_.slots[slot] = 0;
      if (sum != 0) atomicAdd(table + first + slot, static_cast<float>(sum) * unit);
    }
    __syncwarp();
  }

 private:
  // A scaled value is at most 2^kBits in size, so that no sum passes 2^30.
  static constexpr int kValues = COUNT * kWaveSize;
  static constexpr int kBits = kValues <= 512 ? 21 : kValues <= 1024 ? 20 : kValues <= 2048 ? 19 : 18;
  static_assert(kValues <= 4096, "a wave scatters at most 4096 values at once");

  const float (&values_)[COUNT];
  ScatterWindow& window_;
  int exponent_;  // of the largest, with its bias
};

}  // namespace kiln
