// The one pass over a whole row, which leaves each segment's largest value and weight in shared memory.
#pragma once

#include "kiln/team.cuh"
#include "row.cuh"
#include "weights.cuh"

namespace kiln::sampling {

struct Summary {
  float top[kMaxSegments];     // leaving out NaN
  float weight[kMaxSegments];  // the segment's sum, relative to its own top

  KILN_DEVICE u64 mass(int segment, const Masses& masses) const {
    return masses.to_mass(weight[segment] * masses.carried_from(top[segment]));
  }
};

// By the whole block.
KILN_DEVICE u64 mass_of_row(const Summary& summary, int segments, const Masses& masses) {
  u64 mine = 0;
  block_for_each<THREADS>(segments, [&](int s) { mine += summary.mass(s, masses); });
  return block_sum<THREADS>(mine);
}

// One lane's view of a segment so far.
struct RunningSummary {
  float top = -infinity();
  float weight = 0.0f;

  template <class AnySlice>
  KILN_DEVICE void add(const AnySlice& slice, bool weigh, float inverse_temperature) {
    float new_top = top;
#pragma unroll
    for (int i = 0; i < kSliceSize; ++i) new_top = fmaxf(new_top, slice[i]);
    new_top = wave_reduce<kGroupLanes>(new_top, Max{});
    if (weigh) {
      const Scale scale(new_top, inverse_temperature);
      weight = fmaf(weight, scale.carried_from(top),
                    sum_over(slice, [&](float value) { return scale.weight(value); }));
    }
    top = new_top;
  }
};

// Fills the summaries of the first `informed` members; weights only if `weigh`. Each group of lanes keeps
// DEPTH tiles in flight. A segment's additions have a fixed order, so the result does not depend on who
// computed it.
template <class Team, int THREADS, int DEPTH, class Row>
KILN_DEVICE void summarise(const Row& row, bool weigh, float inverse_temperature, int informed,
                           Summary& summary) {
  const int groups = Team::size() * (THREADS / kGroupLanes);
  const int waves_first_group = (Team::rank() * THREADS + wave_index() * kWaveSize) / kGroupLanes;
  const int group_in_wave = lane_index() / kGroupLanes;
  static_assert(kMaxTeamSize <= kGroupLanes, "each lane of a group informs one member");
  const int member = lane_index() % kGroupLanes;

  Team::announce();
  // Bounds are tested for the wave's first group, since all of a wave's lanes must join its shuffles.
  int first = waves_first_group;
#pragma unroll 1
  do {
    RunningSummary running[DEPTH];
#pragma unroll 1
    for (int offset = 0; offset < row.segment_size; offset += kTileSize) {
      decltype(row.load(0)) slices[DEPTH];
#pragma unroll
      for (int d = 0; d < DEPTH; ++d) {
        const int segment = first + d * groups;
        if (segment < row.segments)
          slices[d] = row.load((segment + group_in_wave) * row.segment_size + offset);
      }
#pragma unroll
      for (int d = 0; d < DEPTH; ++d) {
        if (first + d * groups < row.segments) running[d].add(slices[d], weigh, inverse_temperature);
      }
    }
    if (first == waves_first_group) Team::await_members();
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) {
      const int segment = first + d * groups + group_in_wave;
      const float weight = weigh ? wave_reduce<kGroupLanes>(running[d].weight, Sum{}) : 0.0f;
      if (segment < row.segments && member < informed) {
        Team::in_member(member, summary).top[segment] = running[d].top;
        if (weigh) Team::in_member(member, summary).weight[segment] = weight;
      }
    }
    first += DEPTH * groups;
  } while (first < row.segments);
  Team::sync();
}

}  // namespace kiln::sampling
