// The k largest entries of each row (row.cuh), in order of value or of column.
//
// A block finds a floor (floors.cuh), lists the entries from there up in shared memory, cuts the list down to
// k (shortlist.cuh) and orders those (finish.cuh). The strategies differ in how they come by the
// list:
//
//   filter   the floor is guessed from a sample, so the row is read once; a bad guess falls back on radix
//   radix    the floor is selected, by passes over the row
//   cluster  as filter, with several blocks each adding a share of the row to the first one's list
//   split    likewise through a workspace, in three launches (split.cu)
//   sort     no list: each piece of the row is sorted in registers, and merged with the best so far
//
// A block sorts up to kSortedAtOnce. A larger k is cut into slices of ranks, which have a block each.
#include "finish.cuh"
#include "kiln/overlap.cuh"

using namespace kiln;
using namespace kiln::topk;

using RowTeam = Team<CLUSTERED>;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) select_top(const Call call, i64 slices) {
  __shared__ Scratch scratch;
  if (threadIdx.x == 0) scratch.count = 0;
  RowTeam::sync();
  await_previous_kernel(call);
  const u32 slice = RowTeam::index() % static_cast<u32>(slices);
  const Row row(call, RowTeam::index() / static_cast<u32>(slices));

  Listing listing;
  if (FILTERS && slice == 0 && is_long(row)) {
    const Row share = row.share(RowTeam::rank(), RowTeam::size());
    // Every member makes the same guess.
    listing.floor = first_floor(call, row, scratch.counts);
    RowTeam::in_member(0, scratch).list().gather(share, {listing.floor, kGreatestEntry});
    RowTeam::sync();
    listing.count = scratch.count;
    listing.fits = listing.count <= kListCapacity;
  }
  if (RowTeam::rank() == 0) finish(call, row, slice, listing, scratch);
}
