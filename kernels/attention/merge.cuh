// The last step, which joins the partial results that runs left.
//
// There is a block for each slot. The blocks of a unit's parts share out its elements, four at a time, so
// each block reads about one slot's worth, however finely the unit was cut. Where there are many parts,
// several lanes take consecutive ranges of them. The order of the additions is fixed.
#pragma once

#include "kiln/overlap.cuh"
#include "kiln/vector.cuh"
#include "merged.cuh"
#include "schedule.cuh"

extern "C" __global__ void __launch_bounds__(512) attention_merge_parts(ATTENTION_PARAMETERS) {
  constexpr u32 kAtOnce = 4;
  kiln::let_next_kernel_start();  // The product that usually follows can then load its weights meanwhile.
  kiln::await_previous_kernel(call);
  const Workspace workspace = ATTENTION_WORKSPACE;
  const Part part = workspace.parts[blockIdx.x];
  if (part.count == 0) return;
  const Problem problem = Problem::of(call);
  const u32 count = part.count, lanes = min(kiln::next_pow2(cdiv(count, kAtOnce)), kiln::kWaveSize);
  const u32 shift = __popc(lanes - 1), each = (count + lanes - 1) >> shift;
  const u32 first_part = (threadIdx.x & (lanes - 1)) * each;
  const u32 across = workspace.columns() / 4, pieces = part.rows.count * across, share = cdiv(pieces, count);
  const u32 end = min((part.index + 1) * share, pieces);

  // A wave with nothing to do leaves at once, since its instructions would hold up the others.
#pragma unroll 1
  for (u32 piece = part.index * share + (threadIdx.x >> shift); kiln::ballot(piece < end) != 0;
       piece += blockDim.x >> shift) {
    const u32 row = piece / across, column = piece % across * 4;
    const u32 end_part = piece < end ? min(first_part + each, count) : 0;
    Merged<4> merged;
#pragma unroll 1
    for (u32 next = first_part; next < end_part; next += kAtOnce) {
      float lse[kAtOnce];
      kiln::Vector<float> values[kAtOnce];
#pragma unroll
      for (u32 i = 0; i < kAtOnce; ++i) {
        const int slot = part.slot(min(next + i, end_part - 1));
        lse[i] = workspace.lse(slot)[row];
        values[i] = kiln::Vector<float>::load(workspace.values(slot) + 4 * piece);
      }
#pragma unroll
      for (u32 i = 1; i < kAtOnce; ++i) lse[i] = next + i < end_part ? lse[i] : -kiln::infinity();
      merged.add(lse, values);
    }
    merged.add_across(lanes);
    if (piece >= end || first_part > 0) continue;
    kiln::Vector<T, 4>::of([&](int i) {
      return merged[i];
    }).store_within(part.rows.in(problem, problem.out, row), column, problem.value_size);
    if (column == 0 && problem.lse.data != nullptr) *part.rows.in(problem, problem.lse, row) = merged.lse();
  }
}
