// A block's TILE_M x TILE_N part of a matrix product, with plain multiply-adds in f32.
//
// TILE_K terms at a time go through registers to shared memory, while the ones before are multiplied. Threads
// lie 16 x 16, each with neighbouring rows and with four columns in every 64.
#pragma once

#include "operand.cuh"

// SIZE rows or columns of the result, by TILE_K terms, on their way to shared memory.
template <int SIZE, Layout LAYOUT>
class Slab {
 public:
  using Shared = float[TILE_K][SIZE + 4];

  KILN_DEVICE void load(Operand from, int first_term) {
    from = kByTerms ? from.moved(first_term, 0) : from.moved(0, first_term);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values_[i] = from.has(row(i), column(i)) ? static_cast<float>(*from.at(row(i), column(i))) : 0.0f;
  }

  KILN_DEVICE void store(Shared& to) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) (kByTerms ? to[row(i)][column(i)] : to[column(i)][row(i)]) = values_[i];
  }

 private:
  static constexpr bool kByTerms = LAYOUT == Layout::kByTerms;
  static constexpr int kWidth = kByTerms ? SIZE : TILE_K;
  static constexpr int kCount = SIZE * TILE_K / THREADS;

  static KILN_DEVICE int row(int i) { return threadIdx.x / kWidth + i * (THREADS / kWidth); }
  static KILN_DEVICE int column(int) { return threadIdx.x % kWidth; }

  float values_[kCount];
};

template <Layout B_LAYOUT>
class Product {
 public:
  // By the whole block. There are as many terms as `a` has columns.
  KILN_DEVICE void add(Operand a, Operand b) {
    __shared__ Memory memory;
    Slab<TILE_M, Layout::kLikeA> of_a;
    Slab<TILE_N, B_LAYOUT> of_b;
    of_a.load(a, 0), of_b.load(b, 0);
#pragma unroll 1
    for (int term = 0; term < a.columns; term += TILE_K) {
      of_a.store(memory.a), of_b.store(memory.b);
      __syncthreads();
      of_a.load(a, term + TILE_K), of_b.load(b, term + TILE_K);
      multiply(memory);
      __syncthreads();
    }
  }

  template <class Element, class BiasOf>
  KILN_DEVICE void store(Corner<Element> to, BiasOf bias_of) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (row(i) >= to.rows) return;
      const float bias = bias_of(row(i));
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        if (column(j) < to.columns) *to.at(row(i), column(j)) = Element(sums_[i][j] + bias);
      }
    }
  }

 private:
  static constexpr int kRows = TILE_M / 16, kColumns = TILE_N / 16;

  struct alignas(16) Memory {
    typename Slab<TILE_M, Layout::kLikeA>::Shared a;
    typename Slab<TILE_N, B_LAYOUT>::Shared b;
  };

  static KILN_DEVICE int row(int i) { return threadIdx.x / 16 * kRows + i; }
  static KILN_DEVICE int column(int j) { return j / 4 * 64 + threadIdx.x % 16 * 4 + j % 4; }

  KILN_DEVICE void multiply(const Memory& memory) {
#pragma unroll 2
    for (int term = 0; term < TILE_K; ++term) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int j = 0; j < kColumns; ++j)
          sums_[i][j] = fmaf(memory.a[term][row(i)], memory.b[term][column(j)], sums_[i][j]);
      }
    }
  }

  float sums_[kRows][kColumns] = {};
};
