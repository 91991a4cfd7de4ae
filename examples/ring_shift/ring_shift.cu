// Each rank puts its x in the next one's inbox, tells it so, and takes what the previous one has put in its
// own.
#include "kiln/heap.cuh"

extern "C" __global__ void ring_shift(const Call call) {
  kiln::Heap heap(call.heap);
  const int next = (heap.rank() + 1) % heap.world();
  const int previous = (heap.rank() + heap.world() - 1) % heap.world();
  const kiln::u32 round = *call.delivered + 1;

  if (!heap.barrier()) return;  // all have emptied their inboxes, and read `delivered`
  heap.put(next, call.inbox, call.x, call.N);
  heap.signal(next, call.delivered, round);
  if (heap.wait(previous, call.delivered, round)) heap.get(heap.rank(), call.y, call.inbox, call.N);
}
