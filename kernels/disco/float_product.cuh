// A Product of f32 on Hopper's tensor cores, at f32's accuracy. Each warpgroup has 64 rows.
//
// A float is exactly the sum of three bf16s, which each hold eight bits of its significand. Of the nine
// products of two floats' thirds, the three smallest lie below f32's last place, and the others go to WGMMA.
// That rounds its sums towards zero, so each step's are added up outside it.
//
// The first two thirds are kept finite, so an infinity ends up in the last. That meets only the other float's
// first third, where a later one might be zero and make a NaN.
#pragma once

#include "kiln/tile/wgmma.cuh"
#include "product_sums.cuh"

using Mma = kiln::Mma<kiln::bf16, kiln::Warpgroup>;

// It works as kiln::Loader does. Rows must be whole pieces of 16 bytes.
template <int ROWS, int COLUMNS>
class ThirdsLoader {
 public:
  using Tile = kiln::SharedTile<kiln::bf16, ROWS, COLUMNS>;

  KILN_DEVICE void start(Matrix from) {
    from = from.moved(first_row(), column());
    const float* next = from.data;
#pragma unroll
    for (int i = 0; i < kPieces; ++i, next = kiln::opaque(next) + kDown * from.stride)
      pieces_[i] = from.has(i * kDown, 0) ? Piece::load(next) : Piece{};
  }

  KILN_DEVICE void finish(Tile (&thirds)[3]) {
#pragma unroll
    for (int i = 0; i < 3 * kPieces; ++i) {
      Piece& rest = pieces_[i / 3];
      uint2 third = {high_halves(rest.words[0], rest.words[1]), high_halves(rest.words[2], rest.words[3])};
      if (i % 3 < 2) third = {finite_pair(third.x), finite_pair(third.y)};
      // The swizzle repeats every eight rows.
      uint2* first = &thirds[i % 3].template as<uint2>(first_row(), column());
      first[i / 3 * kDown * Tile::kRowBytes / sizeof(uint2)] = third;
      rest = Piece::of([&](int j) { return rest[j] - half_of(j < 2 ? third.x : third.y, j % 2); });
    }
  }

 private:
  using Piece = kiln::Vector<float>;
  static constexpr int kAcross = COLUMNS / Piece::kSize, kDown = THREADS / kAcross, kPieces = ROWS / kDown;
  static_assert(kDown % 8 == 0);

  static KILN_DEVICE int first_row() { return threadIdx.x / kAcross; }
  static KILN_DEVICE int column() { return threadIdx.x % kAcross * Piece::kSize; }

  static KILN_DEVICE u32 high_halves(u32 first, u32 second) {
#if KILN_CUDA
    return __byte_perm(first, second, 0x7632);
#else
    return first >> 16 | (second & 0xffff0000u);
#endif
  }

  static KILN_DEVICE float half_of(u32 pair, int which) {
    return kiln::bit_cast<float>(which == 0 ? pair << 16 : pair & 0xffff0000u);
  }

  // An infinity or a NaN among the two bf16s becomes the largest finite one of its sign.
  static KILN_DEVICE u32 finite_pair(u32 pair) {
#if KILN_CUDA
    asm("min.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x7f7f7f7fu));
    return pair;
#else
    return (pair & 0x80008000u) | min(pair & 0x7fff0000u, 0x7f7f0000u) | min(pair & 0x7fffu, 0x7f7fu);
#endif
  }

  Piece pieces_[kPieces];
};

template <bool B_IS_K_MAJOR>
class Product : public ProductSums<Mma> {
 public:
  KILN_DEVICE void add(Matrix a, Matrix b) {
    Stage* stages = reinterpret_cast<Stage*>(dynamic_shared);
    LoaderOfA a_loader;
    LoaderOfB b_loader;
    const int steps = cdiv(a.columns, TILE_K);
    const auto start_step = [&](int step) {
      const int term = step * TILE_K;
      a_loader.start(a.moved(0, term)), b_loader.start(B_IS_K_MAJOR ? b.moved(0, term) : b.moved(term, 0));
    };
    const auto finish_step = [&](u32 step) {
      a_loader.finish(stages[step % kStages].a), b_loader.finish(stages[step % kStages].b);
      kiln::fence_proxy_async();
    };
    // The second warpgroup runs half a step behind, so that one multiplies while the other splits floats. It
    // meets the first in the middle of its step, by when it has split its share of the next.
    const bool lags = Mma::index() == 1;
    const int ahead = lags ? 2 : 1;
    const auto meet = [] { kiln::sync_some<THREADS>(1); };
    start_step(0);
#pragma unroll 1
    for (int step = 0; step < ahead; ++step) finish_step(step), start_step(step + 1);
    meet();
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      Accumulator of_step;
      multiply(of_step, stages[static_cast<u32>(step) % kStages]);
      if (lags) meet();
      // The branches also keep the compiler from moving these among the WGMMAs, which they would hold up.
      if (step + ahead < steps) finish_step(step + ahead);
      if (step + ahead + 1 < steps) start_step(step + ahead + 1);
      Mma::wait(of_step);
#pragma unroll
      for (int i = 0; i < Accumulator::kCount; ++i) sums_[i] += of_step[i];
      if (!lags) meet();
    }
    __syncthreads();
  }

 private:
  using LoaderOfA = ThirdsLoader<TILE_M, TILE_K>;
  using LoaderOfB = ThirdsLoader<B_IS_K_MAJOR ? TILE_N : TILE_K, B_IS_K_MAJOR ? TILE_K : TILE_N>;

  struct Stage {
    LoaderOfA::Tile a[3];
    LoaderOfB::Tile b[3];
  };
  static constexpr int kStages = 3;
  static_assert(THREADS == 2 * Mma::kThreads && kStages * sizeof(Stage) <= SHARED_BYTES);

  // The smallest go first, so that only the last products round a large sum.
  KILN_DEVICE void multiply(Accumulator& sums, const Stage& stage) const {
    const auto left = [&](int third) { return kiln::rows_of(stage.a[third], first_row_); };
    const auto right = [&](int third) { return right_operand<B_IS_K_MAJOR>(stage.b[third]); };
    Mma::multiply(sums, left(2), right(0));
    Mma::multiply_add(sums, left(1), right(1));
    Mma::multiply_add(sums, left(0), right(2));
    Mma::multiply_add(sums, left(1), right(0));
    Mma::multiply_add(sums, left(0), right(1));
    Mma::multiply_add(sums, left(0), right(0));
  }
};
