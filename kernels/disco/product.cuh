// A block's TILE_M x TILE_N part of one of the layer's matrix products, TILE_K terms a step. The units, which
// may be warpgroups, waves or the whole block, share out its rows. Those with tensor cores need rows of whole
// 16-byte pieces.
#pragma once

#include "kiln/tile/loader.cuh"
#include "kiln/tile/mma.cuh"
#include "kiln/tile/store.cuh"
#if KILN_SM == 90
#include "kiln/tile/wgmma.cuh"
#endif

using kiln::cdiv;
using kiln::i64;
using kiln::u32;
using Matrix = kiln::GlobalTile<const T>;

using Scalars = kiln::Scalars < kiln::GridLayout<16, 16, TILE_M<64 ? 1 : 4>>;
using Mma = kiln::Mma<
    T, kiln::Conditional<WARPGROUPS, kiln::Warpgroup, kiln::Conditional<TENSOR_CORES, kiln::Wave, Scalars>>>;

template <class Extent>
KILN_DEVICE int narrow(Extent extent) {
  return static_cast<int>(extent);
}

// Only its address and alignment matter.
extern __shared__ kiln::SharedTile<T, 8, 8> dynamic_shared[];

// If B is K-major, its rows are the result's columns. Otherwise it has a row for each term.
template <bool B_IS_K_MAJOR>
class Product {
 public:
  // By the whole block. There are as many terms as `a` has columns.
  KILN_DEVICE void add(Matrix a, Matrix b) {
    Stage* stages = reinterpret_cast<Stage*>(dynamic_shared);
    kiln::Loader<T, TileOfA, THREADS, kCopy, TENSOR_CORES> a_loader;
    kiln::Loader<T, TileOfB, THREADS, kCopy, TENSOR_CORES> b_loader;
    kiln::Pipeline<STAGES, kCopy, Mma::kIsAsync ? 1 : 0> pipeline;
    const auto start_step = [&](int term, Stage& stage) {
      if (term < a.columns) {
        a_loader.start(a.moved(0, term), stage.a);
        b_loader.start(B_IS_K_MAJOR ? b.moved(0, term) : b.moved(term, 0), stage.b);
      }
      pipeline.commit();
    };
#pragma unroll 1
    for (int step = 0; step < pipeline.kAhead; ++step) {
      start_step(step * TILE_K, stages[step]);
      a_loader.finish(stages[step].a), b_loader.finish(stages[step].b);
    }
    const bool loads_first = !Mma::kIsAsync || (THREADS > Mma::kThreads && Mma::index() % 2 == 1);
    Mma::fence(sums_);
#pragma unroll 1
    for (int term = 0; term < a.columns; term += TILE_K) {
      pipeline.template wait<Mma::kIsAsync>();
      Stage& next = stages[pipeline.acquire()];
      // Loads go first, but every other warpgroup multiplies first. Then one has the tensor cores while the
      // other loads.
      if (loads_first) start_step(term + pipeline.kAhead * TILE_K, next);
      multiply(stages[pipeline.front()]);
      if (!loads_first) start_step(term + pipeline.kAhead * TILE_K, next);
      Mma::wait<1>();
      pipeline.release();
      a_loader.finish(next.a), b_loader.finish(next.b);
    }
    Mma::wait(sums_);
    __syncthreads();
  }

  template <class Element, class BiasOf>
  KILN_DEVICE void store(kiln::GlobalTile<Element> to, BiasOf bias_of) const {
    float biases[Accumulator::kSlots];
#pragma unroll
    for (int slot = 0; slot < Accumulator::kSlots; ++slot)
      biases[slot] = bias_of(min(first_row_ + Accumulator::row_of_slot(slot), to.rows - 1));
    const auto biased = [&](int i) { return sums_[i] + biases[Accumulator::slot(i)]; };
    if constexpr (TENSOR_CORES)
      kiln::store_aligned_tile<Accumulator>(to.moved(first_row_, 0), biased);
    else
      kiln::store_tile<Accumulator>(to, biased);
  }

 private:
  static constexpr kiln::Copy kCopy = TENSOR_CORES ? kiln::kBlockCopy : kiln::Copy::kPlain;
  using Accumulator = Mma::Accumulator<TILE_M / (THREADS / Mma::kThreads), TILE_N>;
  using TileOfA = Mma::Tile<TILE_M, TILE_K>;
  using TileOfB = Mma::Tile<B_IS_K_MAJOR ? TILE_N : TILE_K, B_IS_K_MAJOR ? TILE_K : TILE_N, B_IS_K_MAJOR>;

  struct Stage {
    TileOfA a;
    TileOfB b;
  };
  static_assert(STAGES * sizeof(Stage) <= SHARED_BYTES);

  KILN_DEVICE void multiply(const Stage& stage) {
    if constexpr (B_IS_K_MAJOR)
      Mma::multiply_add(sums_, kiln::rows_of(stage.a, first_row_), kiln::rows_of(stage.b));
    else
      Mma::multiply_add(sums_, kiln::rows_of(stage.a, first_row_), kiln::columns_of(stage.b));
  }

  int first_row_ = THREADS == Mma::kThreads ? 0 : Mma::index() * Accumulator::kRows;
  Accumulator sums_ = {};
};
