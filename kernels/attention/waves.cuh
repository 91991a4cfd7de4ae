// The products by mma.sync or MFMA, and the kernel for decoding, which every variant with tensor cores has.
//
// A job's queries stay in shared memory, and a pipeline keeps the next tiles of keys and values on their way.
// Each thread looks up one key's page, a tile before it is needed.
#pragma once

#include "lockstep.cuh"
#include "runs.cuh"
#include "tiles.cuh"

template <class Tiling, int RING, int TEAMS = 1>
class WaveProducts {
 public:
  using Tiles = KeyTiles<Tiling::kKeys>;
  // What is widened on its way to shared memory goes through registers.
  static constexpr auto kCopy =
      kiln::kIsSame<KV, typename Tiling::Stored> ? kiln::kBlockCopy : kiln::Copy::kPlain;

  struct Memory {
    Queries<Tiling, Tiling::kRows> q;
    KeyTile<Tiling> k[RING];
    ValueTile<Tiling> v[RING];
  };

  KILN_DEVICE WaveProducts(const Problem& problem, const Job& job, const Tiles& tiles, Memory& memory)
      : problem_(problem),
        kv_head_(job.part.rows.kv_head),
        memory_(memory),
        loading_(tiles),
        places_(problem, tiles) {
    if (tiles.is_done()) return;
    memory.q.template load<Tiling::kThreads>(problem, job.part.rows, 0);
#pragma unroll 1
    for (int step = 0; step < pipeline_.kAhead; ++step) start_next_tile(), finish_next_tile();
#if KILN_SM >= 80
    if constexpr (kCopy == kiln::Copy::kPlain) kiln::commit_copies(), kiln::await_copies<0>();  // the queries
#endif
  }

  KILN_DEVICE void enter(const Tiles&) { pipeline_.wait(), start_next_tile(); }
  KILN_DEVICE void leave() { pipeline_.release(), finish_next_tile(); }

  KILN_DEVICE void multiply_keys(typename Tiling::Scores& scores) const {
    memory_.q.multiply(scores, Tiling::first_row(), memory_.k[pipeline_.front()],
                       memory_.v[pipeline_.front()]);
  }

  KILN_DEVICE void add_values(const typename Tiling::Scores& weights, typename Tiling::Sums& sums) const {
    // Weights fit in f16, which 8-bit floats widen to in a quarter of the instructions.
    using Half = kiln::Conditional<sizeof(typename Tiling::Stored) == 1, kiln::f16, T>;
    kiln::Mma<Half, kiln::Wave>::multiply_add(
        sums, kiln::as_operand<Half>(weights),
        kiln::columns_of(memory_.v[pipeline_.front()], Tiling::first_column()));
  }

 private:
  KILN_DEVICE void start_next_tile() {
    filling_ = pipeline_.acquire();
    if (!loading_.is_done()) {
      k_loader_.start(places_.in(problem_, problem_.k, kv_head_), memory_.k[filling_], problem_.size);
      v_loader_.start(places_.in(problem_, problem_.v, kv_head_), memory_.v[filling_], problem_.value_size);
      loading_.advance();
      places_ = {problem_, loading_};
    }
    pipeline_.commit();
  }

  KILN_DEVICE void finish_next_tile() {
    k_loader_.finish(memory_.k[filling_]), v_loader_.finish(memory_.v[filling_]);
  }

  const Problem& problem_;
  int kv_head_;
  Memory& memory_;
  Tiles loading_;
  KeyPlaces<Tiling, Tiling::kThreads> places_;
  kiln::Pipeline<RING, kCopy, 0, (TEAMS > 1)> pipeline_;
  KeyLoader<Tiling, Tiling::kThreads, kCopy> k_loader_;
  ValueLoader<Tiling, Tiling::kThreads, kCopy> v_loader_;
  int filling_ = 0;
};

// A team has only one slab of rows, and so usually one wave. Several share a multiprocessor, and each has one
// run of the keys.
using Decode = Tiling<kiln::Wave, DECODE_ROWS, DECODE_KEYS, DECODE_PARTS, DECODE_COLUMNS, DECODE_WIDENS_LATE>;

extern "C" __global__ void __launch_bounds__(DECODE_TEAMS* Decode::kThreads)
    attention_decode(ATTENTION_PARAMETERS) {
  using Products = WaveProducts<Decode, DECODE_RING, DECODE_TEAMS>;
  using Scheduler = RunScheduler<DECODE_ROWS, DECODE_KEYS, DECODE_TEAMS>;
  if constexpr (!batch_invariant && DECODES_IN_WAVES)
    run_in_lockstep<Decode, Products, Scheduler, DECODE_BYTES, DECODE_TEAMS>(call, ATTENTION_WORKSPACE);
}
