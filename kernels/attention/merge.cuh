// The last step, which joins the partial results that runs left.
//
// There is a block for each slot. The blocks of a unit's parts share out its elements, four at a time, so
// each block reads about one slot's worth, however finely the unit was cut. Where there are many parts,
// several lanes take consecutive ranges of them. The order of the additions is fixed.
#pragma once

#include "kiln/vector.cuh"
#include "merged.cuh"
#include "schedule.cuh"

extern "C" __global__ void __launch_bounds__(MERGE_THREADS) attention_merge_parts(ATTENTION_PARAMETERS) {
  constexpr int kAtOnce = 4, kAcross = Workspace::kColumns / 4;
  kiln::await_previous_kernel(call);
  const Workspace workspace = ATTENTION_WORKSPACE;
  const Part part = workspace.parts[blockIdx.x];
  if (part.count == 0) return;
  const Problem problem = Problem::of(call);
  const int lanes = min(kiln::next_pow2(cdiv(part.count, kAtOnce)), kiln::kWaveSize);
  const int each = cdiv(part.count, lanes), first_part = threadIdx.x % lanes * each;
  const int pieces = part.rows.count * kAcross, share = cdiv(pieces, part.count);
  const int end = min((part.index + 1) * share, pieces);

#pragma unroll 1
  for (int first = part.index * share; first < end; first += MERGE_THREADS / lanes) {
    const int piece = first + threadIdx.x / lanes, row = piece / kAcross, column = piece % kAcross * 4;
    const int end_part = piece < end ? min(first_part + each, part.count) : 0;
    Merged<4> merged;
#pragma unroll 1
    for (int next = first_part; next < end_part; next += kAtOnce) {
      float lse[kAtOnce];
      kiln::Vector<float> values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int slot = part.slot(min(next + i, end_part - 1));
        lse[i] = workspace.lse(slot)[row];
        values[i] = kiln::Vector<float>::load(workspace.values(slot) + 4 * piece);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        merged.add(next + i < end_part ? lse[i] : -kiln::infinity(), values[i]);
    }
    for (int distance = 1; distance < lanes; distance *= 2) merged.add_from_lane(distance);
    if (piece >= end || first_part > 0) continue;
    kiln::Vector<T, 4>::of([&](int i) {
      return merged[i];
    }).store_within(part.rows.in(problem.out, row), column, Dv);
    if (column == 0 && problem.lse.data != nullptr) *part.rows.in(problem.lse, row) = merged.lse();
  }
}
