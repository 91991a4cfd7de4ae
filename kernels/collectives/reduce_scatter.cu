// y = this rank's slice of the sum of every rank's x. A round has the same tile of each slice, side by side.
#include "sums.cuh"

KILN_DEVICE bool reduce(const Call& call, Channel& channel, Tile tile) {
  const Crew crew = Crew::for_each_of(channel.world());
  crew.copy(tile.count, stretch_of(call.x + crew.peer * call.N, call.N, tile),
            channel.outbox().from(crew.peer * tile.count));
  if (!channel.exchange()) return false;
  add_up(channel, channel.rank() * tile.count, tile.count, stretch_of(call.y, call.N, tile));
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) reduce_scatter(const Call call) {
  await_previous_kernel_and_hold_next();
  Channel channel(call, Collective::kReduceScatter, call.N);
  for (const Tile tile : Tiles{pieces_in(call.N), channel.capacity() / channel.world()}) {
    if (!reduce(call, channel, tile)) return spoil(call.y, call.N);
  }
}
