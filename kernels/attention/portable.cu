// Attention with plain multiply-adds in f32, for any type, head size, stride and alignment.
//
// The schedule and the softmax are those of the other variants (schedule.cuh, softmax.cuh). Each product
// first copies its operands to shared memory, as floats: either 32 terms of both sides at a time, or the
// weights and some whole rows of the values.
#include "kiln/tile/loader.cuh"
#include "lockstep.cuh"
#include "merge.cuh"

using Layout = kiln::GridLayout<THREADS / 8, 8, TILE_M * 8 / THREADS>;
using General = Tiling<kiln::Scalars<Layout, 4>, TILE_M, TILE_N, 1, COLUMNS>;

// Rows that lie anywhere, from one column on. One that is null reads as zeros.
template <class Element>
struct ListedRows {
  KILN_DEVICE bool has(int row, int column) const { return first + column < size && rows[row] != nullptr; }
  KILN_DEVICE const Element* at(int row, int column) const { return rows[row] + first + column; }

  const Element* const* rows;
  int size;
  int first = 0;
};

class ScalarProducts {
 public:
  static constexpr int kSlice = 32;

  struct Memory {
    union {
      struct {
        kiln::PaddedTile<float, TILE_M, kSlice> q;
        kiln::PaddedTile<float, TILE_N, kSlice> k;
      } slices;
      kiln::PaddedTile<float, VALUE_ROWS, COLUMNS> values;
    };
    kiln::PaddedTile<float, TILE_M, VALUE_ROWS> weights[TILE_N / VALUE_ROWS];
    const T *q[TILE_M], *q_latent[TILE_M];
    const KV *k[TILE_N], *v[TILE_N];
  };

  KILN_DEVICE ScalarProducts(const Problem& problem, const Job& job, const KeyTiles<TILE_N>&, Memory& memory)
      : problem_(problem), kv_head_(job.part.rows.kv_head), memory_(memory) {
    if (threadIdx.x >= TILE_M) return;
    memory.q[threadIdx.x] = job.part.rows.in(problem, problem.q, threadIdx.x);
    if constexpr (MLA)
      memory.q_latent[threadIdx.x] = job.part.rows.in(problem, problem.q_latent, threadIdx.x);
  }

  KILN_DEVICE void enter(const KeyTiles<TILE_N>& tiles) {
    if (threadIdx.x < TILE_N) {
      const Place place = tiles.place(problem_, threadIdx.x);
      memory_.k[threadIdx.x] = place.in(problem_, problem_.k, kv_head_);
      memory_.v[threadIdx.x] = place.in(problem_, problem_.v, kv_head_);
    }
    __syncthreads();
  }

  KILN_DEVICE void leave() const {}

  KILN_DEVICE void multiply_keys(General::Scores& scores) const {
    scores = {};
    add_products(scores, {memory_.q, problem_.size}, {memory_.k, problem_.size});
    if constexpr (MLA)
      add_products(scores, {memory_.q_latent, problem_.value_size}, {memory_.v, problem_.value_size});
  }

  KILN_DEVICE void add_values(const General::Scores& weights, General::Sums& sums) const {
#pragma unroll
    for (int i = 0; i < weights.kCount; ++i)
      memory_.weights[weights.column(i) / VALUE_ROWS].set(weights.row(i), weights.column(i) % VALUE_ROWS,
                                                          weights[i]);
#pragma unroll 1
    for (int first = 0; first < TILE_N; first += VALUE_ROWS) {
      kiln::copy_tile<THREADS>(ListedRows<KV>{memory_.v + first, problem_.value_size}, memory_.values);
      __syncthreads();
      kiln::Mma<float, kiln::Scalars<Layout, 1>>::multiply_add(
          sums, kiln::rows_of(memory_.weights[first / VALUE_ROWS]), kiln::columns_of(memory_.values));
      __syncthreads();
    }
  }

 private:
  KILN_DEVICE void add_products(General::Scores& scores, ListedRows<T> q, ListedRows<KV> k) const {
#pragma unroll 1
    for (; q.first < q.size; q.first += kSlice, k.first += kSlice) {
      kiln::copy_tile<THREADS>(q, memory_.slices.q);
      kiln::copy_tile<THREADS>(k, memory_.slices.k);
      __syncthreads();
      General::Mma::multiply_add(scores, kiln::rows_of(memory_.slices.q), kiln::rows_of(memory_.slices.k));
      __syncthreads();
    }
  }

  const Problem& problem_;
  int kv_head_;
  Memory& memory_;
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) attention_general(ATTENTION_PARAMETERS) {
  run_in_lockstep<General, ScalarProducts, QueueScheduler<TILE_M, TILE_N>, SHARED_BYTES>(call,
                                                                                         ATTENTION_WORKSPACE);
}
