// y = a w^T with mma.sync, for sm_80 and later.
//
// Asynchronous copies keep STAGES - 1 steps of K, of 128 bytes each, on their way into swizzled shared
// memory. Each warp multiplies a WARP_M x WARP_N part of the tile from there.
#include "kiln/nvidia/mma.cuh"
#include "kiln/wave.cuh"
#include "operand.cuh"
#include "staged_sums.cuh"

namespace mma = kiln::mma;

constexpr int kRowBytes = 128;
constexpr int kDown = WARP_M / 16;
constexpr int kAcross = WARP_N / 8;

struct alignas(128) Stage {
  u8 a[TILE_M][kRowBytes];
  u8 w[TILE_N][kRowBytes];
};

union Shared {
  Stage stages[STAGES];
  StagedSums sums;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

template <int ROWS>
KILN_DEVICE void copy_step(const OperandTile<ROWS, kRowBytes>& tile, int step, u8 (&to)[ROWS][kRowBytes]) {
  tile.for_each_piece([&](int, int row, int column) {
    const i64 k = tile.k_of(step, column);
    const int valid = tile.count(k);
    kiln::copy_async<16>(kiln::shared_address(to) + kiln::swizzled<kRowBytes>(row, 16 * column),
                         valid > 0 ? tile.address(row, k) : tile.first, valid * sizeof(T));
  });
}

struct WarpTile {
  // Calls `visit(i, j, k, row, column)` for each of this lane's sums.
  template <class Visit>
  KILN_DEVICE void for_each_sum(Visit visit) const {
#pragma unroll
    for (int sum = 0; sum < kDown * kAcross * 4; ++sum) {
      const int i = sum / 4 / kAcross, j = sum / 4 % kAcross, k = sum % 4;
      visit(i, j, k, top + 16 * i + mma::row(k), left + 8 * j + mma::column(k));
    }
  }

  KILN_DEVICE void multiply_add(const Stage& stage, Sum (&sums)[kDown][kAcross][4]) const {
#pragma unroll
    for (int byte = 0; byte < kRowBytes; byte += mma::kStepBytes) {
      kiln::Matrices w[kAcross / 2];
#pragma unroll
      for (int j = 0; j < kAcross / 2; ++j)
        w[j] = mma::load<kRowBytes>(kiln::shared_address(stage.w), left + 16 * j, byte);
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        const kiln::Matrices a = mma::load<kRowBytes>(kiln::shared_address(stage.a), top + 16 * i, byte);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) mma::multiply_add<T>(a, w[j / 2], j % 2, sums[i][j]);
      }
    }
  }

  int top = kiln::wave_index() / (TILE_N / WARP_N) * WARP_M;
  int left = kiln::wave_index() % (TILE_N / WARP_N) * WARP_N;
};

extern "C" __global__ void __launch_bounds__(THREADS) gemm_mma(const Call call) {
  extern __shared__ Shared dynamic_shared[];
  Shared& shared = *dynamic_shared;
  const WarpTile warp;

  for_each_tile<BAND, 1>(call, [&](Origin at) {
    const auto start_step = [&, a = tile_of_a<kRowBytes>(call, at),
                             w = tile_of_w<kRowBytes>(call, at)](int step) {
      Stage& stage = shared.stages[step % STAGES];
      if (step < STEPS) copy_step(a, step, stage.a), copy_step(w, step, stage.w);
      kiln::commit_copies();
    };
    Sum sums[kDown][kAcross][4] = {};
#pragma unroll 1
    for (int step = 1 - STAGES; step < STEPS; ++step) {
      kiln::await_copies<STAGES - 2>();
      __syncthreads();
      start_step(step + STAGES - 1);
      if (step < 0) continue;
      if constexpr (PROMOTED) {
        // The tensor cores keep too few bits of an 8-bit float's sum, so each step's is added in f32.
        Sum of_step[kDown][kAcross][4] = {};
        warp.multiply_add(shared.stages[step % STAGES], of_step);
        warp.for_each_sum([&](int i, int j, int k, int row, int) {
          const float scale = BLOCK_SCALED ? *a_block_scale(call, at.batch, at.m + row, step) *
                                                 *w_block_scale(call, at.batch, at.n + warp.left, step)
                                           : 1.0f;
          sums[i][j][k] += scale * of_step[i][j][k];
        });
      } else {
        warp.multiply_add(shared.stages[step % STAGES], sums);
      }
    }
    __syncthreads();
    warp.for_each_sum([&](int i, int j, int k, int row, int column) {
      shared.sums.at[row][column] = static_cast<float>(sums[i][j][k]);
    });
    shared.sums.store(call, at);
  });
}
