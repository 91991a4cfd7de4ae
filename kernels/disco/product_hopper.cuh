// A block's TILE_M x TILE_N part of a matrix product, on WGMMA. Each warpgroup has 64 rows.
//
// Asynchronous copies fill a ring of swizzled stages, each of TILE_K terms. While one stage is multiplied the
// one before may still be, and the rest are on their way. Rows are whole multiples of 16 bytes.
#pragma once

#include "kiln/nvidia/tma.cuh"
#include "kiln/nvidia/wgmma.cuh"
#include "kiln/quad.cuh"
#include "operand.cuh"

namespace wgmma = kiln::wgmma;

using TileOfA = kiln::PanelledTile<TILE_M, TILE_K>;

// Only its address and alignment matter.
extern __shared__ TileOfA dynamic_shared[];

template <class Tile>
KILN_DEVICE void start_copying(Operand from, Tile& to) {
  constexpr int kAcross = Tile::kColumns / 8;
  const int column = threadIdx.x % kAcross * 8;
#pragma unroll
  for (int first = 0; first < Tile::kRows; first += THREADS / kAcross) {
    const int row = first + threadIdx.x / kAcross;
    const bool exists = from.has(row, column);
    kiln::copy_async<16>(kiln::shared_address(&to) + Tile::offset_of(row, column),
                         exists ? from.at(row, column) : from.data, exists ? 16 : 0);
  }
}

template <Layout B_LAYOUT>
class Product {
 public:
  // By the whole block. There are as many terms as `a` has columns.
  KILN_DEVICE void add(Operand a, Operand b) {
    Stage* stages = reinterpret_cast<Stage*>(dynamic_shared);
    const auto start_step = [&](u32 step) {
      if (const int term = step * TILE_K; term < a.columns) {
        start_copying(a.moved(0, term), stages[step % STAGES].a);
        start_copying(kByTerms ? b.moved(term, 0) : b.moved(0, term), stages[step % STAGES].b);
      }
      kiln::commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < STAGES - 2; ++step) start_step(step);
    wgmma::settle(sums_);
#pragma unroll 1
    for (int step = 0; step * TILE_K < a.columns; ++step) {
      kiln::await_copies<STAGES - 3>();
      kiln::publish_to_tma();
      __syncthreads();
      start_multiplying(stages[step % STAGES]);
      start_step(step + STAGES - 2);
      wgmma::await<1>();
    }
    wgmma::await<0>();
    wgmma::settle(sums_);
    __syncthreads();
  }

  template <class BiasOf>
  KILN_DEVICE void store(Corner<T> to, BiasOf bias_of) const {
    const float biases[2] = {bias_of(min(row(0), to.rows - 1)), bias_of(min(row(2), to.rows - 1))};
    const int own_row = row(threadIdx.x % 2 * 2);
    kiln::for_each_piece_of_sums<T, TILE_N>([&](int i) { return sums_[i] + biases[i / 2 % 2]; },
                                            [&](int column, uint4 piece) {
                                              if (to.has(own_row, column))
                                                *reinterpret_cast<uint4*>(to.at(own_row, column)) = piece;
                                            });
  }

  template <class BiasOf>
  KILN_DEVICE void store(Corner<float> to, BiasOf bias_of) const {
#pragma unroll
    for (int i = 0; i < TILE_N / 2; ++i) {
      if (to.has(row(i), wgmma::column(i))) *to.at(row(i), wgmma::column(i)) = sums_[i] + bias_of(row(i));
    }
  }

 private:
  static constexpr bool kByTerms = B_LAYOUT == Layout::kByTerms;
  using TileOfB = kiln::PanelledTile<kByTerms ? TILE_K : TILE_N, kByTerms ? TILE_N : TILE_K>;

  struct Stage {
    TileOfA a;
    TileOfB b;
  };

  static KILN_DEVICE int first_row() { return threadIdx.x / wgmma::kThreads * wgmma::kRows; }
  static KILN_DEVICE int row(int i) { return first_row() + wgmma::row(i); }

  KILN_DEVICE void start_multiplying(const Stage& stage) {
    const wgmma::Descriptor<TileOfA::kRowBytes> a(kiln::shared_address(stage.a.bytes[0][first_row()]));
    const wgmma::Descriptor<TileOfB::kRowBytes> b(kiln::shared_address(&stage.b),
                                                  kByTerms ? TileOfB::kPanelBytes : 16);
    wgmma::begin();
#pragma unroll
    for (int term = 0; term < TILE_K; term += 16) {
      if constexpr (kByTerms)
        wgmma::multiply_add<T, TILE_N>(a.moved(0, 2 * term), b.moved(term, 0), sums_);
      else
        wgmma::multiply<T, TILE_N>(a.moved(0, 2 * term), b.moved(0, 2 * term), sums_, true);
    }
    wgmma::commit();
  }

  float sums_[TILE_N / 2] = {};
};
