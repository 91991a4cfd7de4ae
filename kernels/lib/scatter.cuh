// Adds a wave's floats to a table in global memory, when many of them go to the same few places.
//
// Float atomics on one address take turns, and in shared memory each is a loop. So the values are put on one
// fixed-point scale, summed by integer atomics in a window of shared memory, and only the window's sums go
// out. Those atomics take turns too, so the fewer the places, the more copies of them the lanes share out.
// A value is rounded by at most 2^-18 of the largest, or 2^-21 among 512. Every lane must make the calls.
#pragma once

#include "kiln/math.cuh"
#include "kiln/vector.cuh"
#include "kiln/wave.cuh"

namespace kiln {

// One for each wave. It must start as zeros, and is left so.
struct alignas(16) ScatterWindow {
  static constexpr int kSlots = 256;
  int slots[kSlots];
};

// With no branch, after which the compiler would no longer be sure that the wave keeps together.
KILN_DEVICE void add_unless_zero(float* place, float value) {
#if KILN_CUDA
  asm volatile(
      "{ .reg .pred adds; setp.neu.f32 adds, %1, 0f00000000; @adds red.global.add.f32 [%0], %1; }" ::"l"(
          place),
      "f"(value)
      : "memory");
#else
  if (value != 0) atomicAdd(place, value);
#endif
}

template <int COUNT>
class WaveScatter {
 public:
  KILN_DEVICE WaveScatter(const float (&values)[COUNT], ScatterWindow& window) : window_(window) {
    // As integers, so that a NaN is the largest. Those with a sign rank the positive floats, and the others
    // the negative ones.
    int positive = 0;
    u32 negative = 0;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      words_[i] = bit_cast<int>(values[i]);
      positive = max(positive, words_[i]), negative = max(negative, static_cast<u32>(words_[i]));
    }
    exponent_ =
        static_cast<int>(whole_wave(max(static_cast<u32>(positive) << 1, negative << 1), Max{}) >> 24);
    if (!is_scaled()) return;
    const float scale = bit_cast<float>((253 + kBits - exponent_) << 23);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) words_[i] = round_product(values[i], scale);
  }

  // Value i goes to table[place_of(i)], and this lane's places are from `lowest` to `highest`.
  template <class PlaceOf>
  KILN_DEVICE void add_to(float* table, u32 lowest, u32 highest, PlaceOf place_of) const {
    add_sums_to<COUNT>(table, lowest, highest, place_of, [](int i, auto value) { return value(i); });
  }

  // Likewise for SUMS sums, among which each value counts once. `sum(n, value)` adds up `value(i)` for its
  // own.
  template <int SUMS, class PlaceOf, class Sum>
  KILN_DEVICE void add_sums_to(float* table, u32 lowest, u32 highest, PlaceOf place_of, Sum sum) const {
    const u32 first = whole_wave(lowest, Min{});
    const u32 slots = whole_wave(highest, Max{}) - first + 1;
    if (slots > ScatterWindow::kSlots || !is_scaled()) {
#pragma unroll
      for (int n = 0; n < SUMS; ++n) {
        const float total =
            sum(n, [&](int i) { return is_scaled() ? unscaled(words_[i]) : bit_cast<float>(words_[i]); });
        add_unless_zero(table + place_of(n), total);
      }
      return;
    }
    const int copies = 4 * slots <= ScatterWindow::kSlots ? 4 : 2 * slots <= ScatterWindow::kSlots ? 2 : 1;
    // In bytes, so that each address takes one multiply-add.
    const u32 stride = copies * sizeof(int);
    const u32 own = (lane_index() & (copies - 1)) * sizeof(int) - first * stride;
#pragma unroll
    for (int n = 0; n < SUMS; ++n)
      atomicAdd(reinterpret_cast<int*>(reinterpret_cast<u8*>(&window_) + (own + place_of(n) * stride)),
                sum(n, [&](int i) { return words_[i]; }));
    __syncwarp();
    if (copies == 4)
      empty_into<4>(table + first);
    else if (copies == 2)
      empty_into<2>(table + first);
    else
      empty_into<1>(table + first);
    __syncwarp();
  }

 private:
  // A scaled value is at most 2^kBits in size, so that no sum passes 2^30.
  static constexpr int kValues = COUNT * kWaveSize;
  static constexpr int kBits = kValues <= 512 ? 21 : kValues <= 1024 ? 20 : kValues <= 2048 ? 19 : 18;
  static_assert(kValues <= 4096, "a wave scatters at most 4096 values at once");

  // A place's copies are neighbours. It takes the whole window, so that all the loads are on their way
  // together.
  template <int COPIES>
  KILN_DEVICE void empty_into(float* table) const {
    constexpr int kEach = ScatterWindow::kSlots / COPIES / kWaveSize;
    auto* const own = reinterpret_cast<Vector<int, COPIES>*>(window_.slots) + lane_index();
    int sums[kEach] = {};
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const Vector<int, COPIES> copies = own[i * kWaveSize];
      own[i * kWaveSize] = {};
#pragma unroll
      for (int copy = 0; copy < COPIES; ++copy) sums[i] += copies.at(copy);
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) add_unless_zero(table + lane_index() + i * kWaveSize, unscaled(sums[i]));
  }

  // No scale suits an infinity, a NaN, or values that are all tiny.
  KILN_DEVICE bool is_scaled() const { return exponent_ >= kBits && exponent_ != 255; }
  KILN_DEVICE float unscaled(int sum) const {
    return static_cast<float>(sum) * bit_cast<float>((exponent_ + 1 - kBits) << 23);
  }

  ScatterWindow& window_;
  int words_[COUNT];  // the values, scaled or else as they came
  int exponent_;      // of the largest, with its bias
};

}  // namespace kiln
