// The Product of the layer's kernels, in the tensors' own type. Units with tensor cores need rows of whole
// 16-byte pieces.
#pragma once

#include "product_sums.cuh"
#if KILN_SM == 90
#include "kiln/tile/wgmma.cuh"
#endif

using Scalars = kiln::Scalars < kiln::GridLayout<16, 16, TILE_M<64 ? 1 : 4>>;
using Mma = kiln::Mma<
    T, kiln::Conditional<WARPGROUPS, kiln::Warpgroup, kiln::Conditional<TENSOR_CORES, kiln::Wave, Scalars>>>;

template <bool B_IS_K_MAJOR>
class Product : public ProductSums<Mma> {
 public:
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
      const Stage& stage = stages[pipeline.front()];
      Mma::multiply_add(sums_, kiln::rows_of(stage.a, first_row_), right_operand<B_IS_K_MAJOR>(stage.b));
      if (!loads_first) start_step(term + pipeline.kAhead * TILE_K, next);
      Mma::wait<1>();
      pipeline.release();
      a_loader.finish(next.a), b_loader.finish(next.b);
    }
    Mma::wait(sums_);
    __syncthreads();
  }

 private:
  static constexpr kiln::Copy kCopy = TENSOR_CORES ? kiln::kBlockCopy : kiln::Copy::kPlain;
  using TileOfA = Mma::Tile<TILE_M, TILE_K>;
  using TileOfB = Mma::Tile<B_IS_K_MAJOR ? TILE_N : TILE_K, B_IS_K_MAJOR ? TILE_K : TILE_N, B_IS_K_MAJOR>;

  struct Stage {
    TileOfA a;
    TileOfB b;
  };
  static_assert(STAGES * sizeof(Stage) <= SHARED_BYTES);
};
