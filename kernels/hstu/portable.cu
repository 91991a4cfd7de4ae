// HSTU attention with plain multiply-adds in f32, for any type, head size, stride and alignment. passes.cuh
// has the algorithm.
//
// Each product first stages its operands in shared memory, as floats: the columns whole, and either 32
// elements of the rows at a time, or the weights.
#include "kiln/block.cuh"
#include "visibility.cuh"
#include "workspace.cuh"

template <class Pass>
class Products {
 public:
  static constexpr int kRowsInStep = TILE_M;
  static constexpr int kSlice = 32;
  static_assert(TILE_N == kSlice, "the weights take the place of a slice");

  static KILN_DEVICE constexpr int width_for(int size) { return kiln::cdiv(size, 8) * 8; }

  // The four spare floats spread the rows over the banks.
  struct alignas(16) Memory {
    float rows[TILE_M][kSlice + 4];
    float columns[TILE_N][WIDEST + 4];
  };

  KILN_DEVICE Products(const Call& call, const Job& job, const Sweep&, Memory& memory)
      : call_(call), job_(job), memory_(memory) {}

  KILN_DEVICE void enter(int first_column, int head) {
    first_column_ = first_column, head_ = job_.head + head;
  }

  KILN_DEVICE void of_features(PairValues& products) const {
    multiply<Dqk>(Rows::features(call_), Columns::features(call_), products);
  }

  KILN_DEVICE void of_payloads(PairValues& products) const {
    multiply<Dv>(Rows::payloads(call_), Columns::payloads(call_), products);
  }

  KILN_DEVICE void add_features(const PairValues& weights, float* sums) const {
    add<Dqk>(weights, Columns::features(call_), sums);
  }

  KILN_DEVICE void add_payloads(const PairValues& weights, float* sums) const {
    add<Dv>(weights, Columns::payloads(call_), sums);
  }

 private:
  using Rows = typename Pass::Rows;
  using Columns = typename Pass::Columns;

  // Elements [first, first + WIDTH) of COUNT tokens, with zeros past SIZE and past the sequence.
  template <class Of, int SIZE, int WIDTH, int COUNT, int STRIDE>
  KILN_DEVICE void stage(Jagged<const T> from, int first_token, int first, float (&to)[COUNT][STRIDE]) const {
    const T* corner = from.at(Of::start(job_.sequence) + first_token, head_) + first;
    const int tokens = job_.sequence.length - first_token;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < COUNT * WIDTH; i += THREADS) {
      const int token = i / WIDTH, element = i % WIDTH;
      const bool exists = token < tokens && first + element < SIZE;
      to[token][element] = exists ? static_cast<float>(corner[token * from.token_stride + element]) : 0.0f;
    }
  }

  template <int SIZE>
  KILN_DEVICE void multiply(Jagged<const T> rows, Jagged<const T> columns, PairValues& products) const {
    constexpr int kWidth = width_for(SIZE);
    stage<Columns, SIZE, kWidth>(columns, first_column_, 0, memory_.columns);
#pragma unroll 1
    for (int first = 0; first < kWidth; first += kSlice) {
      stage<Rows, SIZE, kSlice>(rows, job_.first_row, first, memory_.rows);
      __syncthreads();
#pragma unroll 1
      for (int k = 0; k < min(kSlice, kWidth - first); k += 4) {
#pragma unroll
        for (int i = 0; i < kPairs; ++i) {
          const float4 a =
              *reinterpret_cast<const float4*>(&memory_.rows[Fragment::row(Fragment::half(i))][k]);
          const float4 b = *reinterpret_cast<const float4*>(&memory_.columns[Fragment::column(i)][first + k]);
          products[i] = products[i] + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
        }
      }
      __syncthreads();
    }
  }

  template <int SIZE>
  KILN_DEVICE void add(const PairValues& weights, Jagged<const T> columns, float* sums) const {
    constexpr int kWidth = width_for(SIZE);
    stage<Columns, SIZE, kWidth>(columns, first_column_, 0, memory_.columns);
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      memory_.rows[Fragment::row(Fragment::half(i))][Fragment::column(i)] = weights[i];
    __syncthreads();
#pragma unroll 1
    for (int k = 0; k < TILE_N; ++k) {
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i)
        sums[i] +=
            memory_.rows[Fragment::row(Fragment::half(i))][k] * memory_.columns[k][Fragment::column(i)];
    }
    __syncthreads();
  }

  const Call& call_;
  const Job& job_;
  Memory& memory_;
  int first_column_ = 0;
  int head_ = 0;
};

#include "lockstep.cuh"
