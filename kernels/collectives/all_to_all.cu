// Each rank sends each rank some rows. Only the device knows how many, and only those travel.
//
// An outbox begins with the sender's counts, and then has a part for each receiver. So every rank learns all
// the counts in the first round, and all go on for as many rounds as the longest message needs.
using T = kiln::u8;
#include "channel.cuh"

constexpr int kCountPieces = Heap::kMostRanks * sizeof(int) / sizeof(Piece);

KILN_DEVICE void give_up(const Call& call) {
  if (threadIdx.x < call.W) call.receive_counts.set(threadIdx.x, 0);
  spoil(call.receive, call.W * call.C * call.ROW);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) all_to_all(const Call call) {
  await_previous_kernel_and_hold_next();
  Channel channel(call, Collective::kAllToAll, call.C, call.ROW);
  const Crew crew = Crew::for_each_of(channel.world());
  const int part = (channel.capacity() - kCountPieces) / channel.world();
  const i64 block_start = crew.peer * call.C * call.ROW;
  const auto tile_for = [&](int rows, int round) {
    const i64 total = pieces_in(rows * call.ROW);
    return tile_of(total, share_of(total), part, round);
  };

  const int sent = kiln::saturate_to_i32(call.send_counts.at(crew.peer));
  const bool is_bad = sent < 0 || sent > call.C;
  if (is_bad && crew.member == 0) channel.fail(Heap::Fault::kBadCount, crew.peer);
  if (__syncthreads_or(is_bad) != 0) return give_up(call);
#pragma unroll 1
  for (int round = 0;; ++round) {
    if (crew.member == 0) channel.outbox().as<int>()[crew.peer] = sent;
    const Tile out = tile_for(sent, round);
    crew.copy(out.count, stretch_of(call.send + block_start, sent * call.ROW, out),
              channel.outbox().from(kCountPieces + crew.peer * part));
    if (!channel.exchange()) return give_up(call);

    const Box inbox = channel.inbox(crew.peer);
    const int received = inbox.as<int>()[channel.rank()];
    const int for_another = crew.member < channel.world() ? inbox.as<int>()[crew.member] : 0;
    const Tile in = tile_for(received, round);
    crew.copy(in.count, inbox.from(kCountPieces + channel.rank() * part),
              stretch_of(call.receive + block_start, received * call.ROW, in));
    if (blockIdx.x == 0 && crew.member == 0) call.receive_counts.set(crew.peer, received);
    if (__syncthreads_or(tile_for(for_another, round + 1).count > 0) == 0) return;
  }
}
