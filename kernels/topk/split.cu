// Top-k with several blocks a row, on any GPU; topk.cu has the algorithm. One launch guesses each row's
// floor, a second lists the entries from there up in a workspace, and a third finishes. Short rows have no
// list, and skip the first two.
#include "finish.cuh"
#include "kiln/overlap.cuh"

using namespace kiln;
using namespace kiln::topk;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    guess_floors(const Call call, Entry* floors, u32* counts) {
  __shared__ Counts histogram;
  await_previous_kernel(call);
  const Row row(call, blockIdx.x);
  const Entry floor = is_long(row) ? first_floor(call, row, histogram) : kGreatestEntry;
  if (threadIdx.x == 0) floors[blockIdx.x] = floor, counts[blockIdx.x] = 0;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    list_entries(const Call call, const Entry* floors, u32* counts, Entry* lists, i64 capacity) {
  await_previous_kernel(call);
  const u32 row = blockIdx.x;
  const List list{counts + row, lists + row * capacity, static_cast<u32>(capacity)};
  if (const Row whole(call, row); is_long(whole))
    list.gather(whole.share(blockIdx.y, gridDim.y), {floors[row], kGreatestEntry});
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    finish_rows(const Call call, const Entry* floors, const u32* counts, const Entry* lists, i64 capacity,
                i64 slices) {
  __shared__ Scratch scratch;
  await_previous_kernel(call);
  const u32 row = blockIdx.x / static_cast<u32>(slices);
  const u32 slice = blockIdx.x % static_cast<u32>(slices);
  Listing listing;
  if (capacity > 0 && slice == 0) listing = {floors[row], counts[row], counts[row] <= capacity};
  if (listing.fits)
    block_for_each<THREADS>(listing.count, [&](int i) { scratch.entries[i] = lists[row * capacity + i]; });
  __syncthreads();
  finish(call, Row(call, row), slice, listing, scratch);
}
