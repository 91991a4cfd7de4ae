// y = the sum of every rank's x. A block has a share of the elements, and trades it a tile at a time.
//
// In one shot every rank adds up the whole tile. In two, each adds up a slice and all gather the sums, which
// takes another barrier but moves 2 / world as much. The bits are the same.
#include "sums.cuh"

KILN_DEVICE bool reduce(const Call& call, Channel& channel, Tile tile) {
  Crew::whole_block().copy(tile.count, stretch_of(call.x, call.N, tile), channel.outbox());
  if (!channel.exchange()) return false;
  if (!call.two_shot) {
    add_up(channel, 0, tile.count, stretch_of(call.y, call.N, tile));
    return true;
  }
  const Slices slices(tile.count, channel.world());
  if (!exchange_sums(channel, slices)) return false;
  const Crew crew = Crew::for_each_of(channel.world());
  const int start = slices.start_of(crew.peer), length = slices.length_of(crew.peer);
  crew.copy(length, channel.inbox(crew.peer).from(start),
            stretch_of(call.y, call.N, {tile.first + start, length}));
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) all_reduce(const Call call) {
  await_previous_kernel_and_hold_next();
  Channel channel(call, Collective::kAllReduce, call.N, call.two_shot);
  for (const Tile tile : Tiles{pieces_in(call.N), channel.capacity()}) {
    if (!reduce(call, channel, tile)) return spoil(call.y, call.N);
  }
}
