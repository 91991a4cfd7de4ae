// Sends bytes to one rank, receives from another, or both, without the rest of the ranks. One block does it.
//
// After the channels' slots, a heap has two for each sender, who fills them in turn and waits only when both
// are still full. The block does whichever half can go on, so the peers may take theirs in any order.
using T = kiln::u8;
#include "channel.cuh"

class Post : Heap {
 public:
  KILN_DEVICE explicit Post(const Call& call)
      : Heap(call.heap),
        call_(call),
        outgoing_(head_.mail[call.to]),
        incoming_(head_.mail[call.from]),
        to_send_(outgoing_.sent + 1),
        to_receive_(incoming_.received + 1) {}

  KILN_DEVICE bool run() {
    Tiles out = tiles_of(call_.S), in = tiles_of(call_.R);
    while (!out.is_done() || !in.is_done()) {
      const auto can_send = [&] {
        return !out.is_done() && has_reached(system::acquire(&outgoing_.taken), to_send_ - 2);
      };
      const auto can_receive = [&] {
        return !in.is_done() && has_reached(system::acquire(&posted()).count, to_receive_);
      };
      if (!wait_until(in.is_done() ? call_.to : call_.from, [&] { return can_send() || can_receive(); }))
        return false;
      if (__syncthreads_or(threadIdx.x == 0 && can_send()) != 0) {
        send(*out);
        ++out;
      } else {
        if (!receive(*in)) return false;
        ++in;
      }
    }
    return true;
  }

 private:
  KILN_DEVICE Tiles tiles_of(i64 bytes) const {
    return {pieces_in(bytes), call_.slot_bytes / int{sizeof(Piece)}};
  }
  KILN_DEVICE const Arrival& posted() const { return incoming_.posted[to_receive_ % 2]; }

  KILN_DEVICE u8* slot(int sender, u32 number) const {
    return call_.heap + heap_head::kBytes +
           i64{call_.slot_bytes} * (2 * (call_.blocks + sender) + number % 2);
  }

  KILN_DEVICE void send(Tile tile) {
    const u32 number = to_send_++;
    Crew::whole_block().copy(tile.count, stretch_of(call_.send, call_.S, tile),
                             Box{on(call_.to, slot(rank_, number))});
    if (threadIdx.x == 0) outgoing_.sent = number;
    signal(call_.to, &head_.mail[rank_].posted[number % 2], Arrival{number, digest_of(call_.S)});
  }

  KILN_DEVICE bool receive(Tile tile) {
    if (!wait(call_.from, &posted(), Arrival{to_receive_, digest_of(call_.R)})) return false;
    const u32 number = to_receive_++;
    Crew::whole_block().copy(tile.count, Box{slot(call_.from, number)},
                             stretch_of(call_.receive, call_.R, tile));
    if (threadIdx.x == 0) incoming_.received = number;
    signal(call_.from, &head_.mail[rank_].taken, number);
    return true;
  }

  const Call& call_;
  heap_head::Mail& outgoing_;
  heap_head::Mail& incoming_;
  u32 to_send_;  // the number of the next slotful
  u32 to_receive_;
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) send_receive(const Call call) {
  if (!Post(call).run()) spoil(call.receive, call.R);
}
