// y = every rank's bytes, in rank order. A crew of threads fetches each rank's tile.
using T = kiln::u8;
#include "channel.cuh"

KILN_DEVICE bool gather(const Call& call, Channel& channel, Tile tile) {
  Crew::whole_block().copy(tile.count, stretch_of(call.x, call.N, tile), channel.outbox());
  if (!channel.exchange()) return false;
  const Crew crew = Crew::for_each_of(channel.world());
  crew.copy(tile.count, channel.inbox(crew.peer), stretch_of(call.y + crew.peer * call.N, call.N, tile));
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) all_gather(const Call call) {
  await_previous_kernel_and_hold_next();
  Channel channel(call, Collective::kAllGather, call.N);
  for (const Tile tile : Tiles{pieces_in(call.N), channel.capacity()}) {
    if (!gather(call, channel, tile)) return spoil(call.y, call.W * call.N);
  }
}
