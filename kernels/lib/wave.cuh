// Shuffles, reductions and scans across a wave of kWaveSize lanes, in a one-dimensional block.
// Every lane of the wave must make the call.
#pragma once

namespace kiln {

struct Sum {
  template <class Value>
  KILN_DEVICE Value operator()(Value a, Value b) const {
    return a + b;
  }
};

struct Max {
  template <class Value>
  KILN_DEVICE Value operator()(Value a, Value b) const {
    return a < b ? b : a;
  }
  KILN_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct Min {
  template <class Value>
  KILN_DEVICE Value operator()(Value a, Value b) const {
    return b < a ? b : a;
  }
  KILN_DEVICE float operator()(float a, float b) const { return fminf(a, b); }
};

KILN_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWaveSize); }
KILN_DEVICE int wave_index() { return static_cast<int>(threadIdx.x / kWaveSize); }

// The value held by `lane`. Values are scalars of up to 64 bits.
template <class Value>
KILN_DEVICE Value shuffle(Value value, int lane) {
  return __shfl_sync(0xffffffffu, value, lane);
}

// For a value that the whole wave has. Once the compiler knows that, what follows from it takes no thread's
// registers, and branches on it need no reconvergence.
template <class Value>
KILN_DEVICE Value uniform(Value value) {
#if KILN_CUDA
  return shuffle(value, 0);
#else
  return value;
#endif
}

template <class Value>
KILN_DEVICE Value shuffle_xor(Value value, int mask) {
  return __shfl_xor_sync(0xffffffffu, value, mask);
}

// Bit i is lane i's vote.
KILN_DEVICE u64 ballot(bool vote) { return __ballot_sync(0xffffffffu, vote); }

KILN_DEVICE int first_lane(u64 lanes) { return __ffsll(static_cast<i64>(lanes)) - 1; }
KILN_DEVICE int count_lower_lanes(u64 lanes) { return __popcll(lanes & ((1ull << lane_index()) - 1)); }

// The lanes that agree with this one in the low BITS of their values.
template <int BITS>
KILN_DEVICE u64 lanes_alike(u32 value) {
  u64 alike = ballot(true);
#pragma unroll
  for (int bit = 0; bit < BITS; ++bit) {
    const bool is_set = (value >> bit & 1) != 0;
    const u64 set = ballot(is_set);
    alike &= is_set ? set : ~set;
  }
  return alike;
}

// Reduces each aligned group of LANES lanes in a fixed order, and gives all of them the result.
template <int LANES = kWaveSize, class Value, class Op>
KILN_DEVICE Value wave_reduce(Value value, Op op) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) value = op(value, shuffle_xor(value, distance));
  return value;
}

// Folds this lane's value with those below it, within each aligned group of LANES lanes.
template <int LANES = kWaveSize, class Value, class Op>
KILN_DEVICE Value wave_inclusive_scan(Value value, Op op) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) {
    const Value below = __shfl_up_sync(0xffffffffu, value, distance);
    if (lane_index() % LANES >= distance) value = op(value, below);
  }
  return value;
}

template <int LANES = kWaveSize, class Value>
KILN_DEVICE Value wave_inclusive_sum(Value value) {
  return wave_inclusive_scan<LANES>(value, Sum{});
}

// A reduction over the whole wave, by a single instruction where the target has one.
template <class Value, class Op>
KILN_DEVICE Value whole_wave(Value value, Op op) {
  return wave_reduce(value, op);
}

#if KILN_CUDA && __CUDA_ARCH__ >= 800
KILN_DEVICE u32 whole_wave(u32 value, Sum) { return __reduce_add_sync(0xffffffffu, value); }
KILN_DEVICE u32 whole_wave(u32 value, Max) { return __reduce_max_sync(0xffffffffu, value); }
KILN_DEVICE u32 whole_wave(u32 value, Min) { return __reduce_min_sync(0xffffffffu, value); }

KILN_DEVICE u64 whole_wave(u64 value, Max) {
  const u32 high = whole_wave(static_cast<u32>(value >> 32), Max{});
  return u64{high} << 32 | whole_wave(value >> 32 == high ? static_cast<u32>(value) : 0u, Max{});
}

// In three pieces, each of which leaves room for the carries of 32 lanes.
KILN_DEVICE u64 whole_wave(u64 value, Sum) {
  const u64 low = whole_wave(static_cast<u32>(value) & 0xffffffu, Sum{});
  const u64 middle = whole_wave(static_cast<u32>(value >> 24) & 0xffffffu, Sum{});
  const u64 high = whole_wave(static_cast<u32>(value >> 48), Sum{});
  return low + (middle << 24) + (high << 48);
}
#endif

}  // namespace kiln
