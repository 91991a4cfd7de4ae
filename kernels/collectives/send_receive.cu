// Sends bytes to one rank, receives from another, or both, without the rest of the ranks. One block does it.
//
// After the channels' slots, a heap has two for each sender, who fills them in turn and waits only when both
// are still full. Sending and receiving go a slot each in turn, so a ring of ranks never waits for itself.
using T = kiln::u8;
#include "channel.cuh"

class Post : Heap {
 public:
  KILN_DEVICE explicit Post(const Call& call) : Heap(call.heap), call_(call) {}

  KILN_DEVICE Tile tile(i64 bytes, int round) const {
    return tile_of(pieces_in(bytes), call_.slot_bytes / sizeof(Piece), round);
  }

  KILN_DEVICE bool send(Tile tile) const {
    heap_head::Mail& mail = head_.mail[call_.to];
    const u32 number = mail.sent + 1;
    if (!wait(call_.to, &mail.taken, number - 2)) return false;
    Crew::whole_block().copy(tile.count, stretch_of(call_.send, call_.S, tile),
                             Box{on(call_.to, slot(rank_, number))});
    if (threadIdx.x == 0) mail.sent = number;
    signal(call_.to, &head_.mail[rank_].posted[number % 2], Arrival{number, digest_of(call_.S)});
    return true;
  }

  KILN_DEVICE bool receive(Tile tile) const {
    heap_head::Mail& mail = head_.mail[call_.from];
    const u32 number = mail.received + 1;
    if (!wait(call_.from, &mail.posted[number % 2], Arrival{number, digest_of(call_.R)})) return false;
    Crew::whole_block().copy(tile.count, Box{slot(call_.from, number)},
                             stretch_of(call_.receive, call_.R, tile));
    if (threadIdx.x == 0) mail.received = number;
    signal(call_.from, &head_.mail[rank_].taken, number);
    return true;
  }

 private:
  KILN_DEVICE u8* slot(int sender, u32 number) const {
    return call_.heap + heap_head::kBytes +
           i64{call_.slot_bytes} * (2 * (call_.blocks + sender) + number % 2);
  }

  const Call& call_;
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) send_receive(const Call call) {
  const Post post(call);
#pragma unroll 1
  for (int round = 0;; ++round) {
    const Tile out = post.tile(call.S, round), in = post.tile(call.R, round);
    if (out.count == 0 && in.count == 0) return;
    if ((out.count > 0 && !post.send(out)) || (in.count > 0 && !post.receive(in)))
      return spoil(call.receive, call.R);
  }
}
