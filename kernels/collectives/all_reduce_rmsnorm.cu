// all_reduce and then rmsnorm, with the sum kept in registers between them.
//
// A tile is whole rows. Once it has been traded, the block takes it a batch at a time, in two halves of up to
// 16 KiB: two rows, or one that is wider. A thread has the same columns in every batch, and fetches its
// weights and each batch's residual ahead of time.
#include "../norm/factors.cuh"
#include "kiln/block.cuh"
#include "sums.cuh"

constexpr int kInAHalf = 1024 / THREADS;  // of a thread's pieces
using Held = Piece[2][kInAHalf];

// A number for each half, in one word, so that a single reduction serves both.
struct Halves {
  float of[2];
};

template <class Op>
KILN_DEVICE Halves reduce_rows(Halves own, bool is_one_row, Op op) {
  const auto both = [op](u64 first, u64 second) {
    const Halves a = bit_cast<Halves>(first), b = bit_cast<Halves>(second);
    return bit_cast<u64>(Halves{op(a.of[0], b.of[0]), op(a.of[1], b.of[1])});
  };
  const Halves all = bit_cast<Halves>(block_reduce<THREADS>(bit_cast<u64>(own), both, u64{0}));
  const float whole = op(all.of[0], all.of[1]);
  return is_one_row ? Halves{whole, whole} : all;
}

class Normaliser {
 public:
  KILN_DEVICE Normaliser(const Call& call, Tile rows)
      : call_(call), rows_(rows), length_(call.N / Piece::kSize), is_wide_(length_ > kInAHalf * THREADS) {
    const Stretch<const T> weight{call.weight, static_cast<int>(call.N)};
    for_each_held(0, [&](int half, int p, int) { weights_[half][p] = weight.load(column_of(half, p)); });
    fetch_residuals(0);
  }

  // `sum_at(i)` is the sum over the ranks of the tile's i-th piece.
  template <class SumAt>
  KILN_DEVICE void run(SumAt sum_at) {
    const int step = is_wide_ ? 1 : 2;
#pragma unroll 1
    for (int row = 0; row < rows_.count; row += step) {
      Held values = {};
      for_each_held(row, [&](int half, int p, int i) { values[half][p] = sum_at(i); });
      if (call_.residual != nullptr) add_residuals(row, values);
      fetch_residuals(row + step);
      const Halves factors = factors_for(row, values);
      for_each_held(row, [&](int half, int p, int i) {
        const auto output = [&](int k) {
          return values[half][p][k] * weights_[half][p][k] * factors.of[half];
        };
        tile_in(call_.y).store(i, Vector<O, Piece::kSize>::of(output));
      });
    }
  }

 private:
  template <class Element>
  KILN_DEVICE Stretch<Element> tile_in(Element* tensor) const {
    return {tensor + rows_.first * call_.N, rows_.count * static_cast<int>(call_.N)};
  }

  KILN_DEVICE int row_of(int first, int half) const { return is_wide_ ? first : first + half; }
  KILN_DEVICE int column_of(int half, int p) const {
    return ((is_wide_ ? half * kInAHalf : 0) + p) * THREADS + threadIdx.x;
  }

  // Calls `visit(half, p, i)` for this thread's pieces of the batch from that row on; i counts in the tile.
  template <class Visit>
  KILN_DEVICE void for_each_held(int first, Visit visit) const {
#pragma unroll
    for (int held = 0; held < 2 * kInAHalf; ++held) {
      const int half = held / kInAHalf, p = held % kInAHalf;
      if (row_of(first, half) < rows_.count && column_of(half, p) < length_)
        visit(half, p, row_of(first, half) * length_ + column_of(half, p));
    }
  }

  KILN_DEVICE void fetch_residuals(int row) {
    if (call_.residual == nullptr) return;
    for_each_held(row,
                  [&](int half, int p, int i) { residuals_[half][p] = tile_in(call_.residual).load(i); });
  }

  // The sum is rounded before and after, as it would be by kernels of their own.
  KILN_DEVICE void add_residuals(int row, Held& values) const {
    for_each_held(row, [&](int half, int p, int i) {
      values[half][p] = Piece::of([&](int k) { return values[half][p][k] + residuals_[half][p][k]; });
      tile_in(call_.residual).store(i, values[half][p]);
    });
  }

  KILN_DEVICE Halves factors_for(int first, const Held& values) const {
    const bool fits_scale = sizeof(O) == 1 && call_.fit_scales;
    Halves squares = {}, largest = {}, factors;
    for_each_held(first, [&](int half, int p, int) {
#pragma unroll
      for (int k = 0; k < Piece::kSize; ++k) {
        const float value = values[half][p][k];
        squares.of[half] = fmaf(value, value, squares.of[half]);
        largest.of[half] = fmaxf(largest.of[half], fabsf(value * weights_[half][p][k]));
      }
    });
    squares = reduce_rows(squares, is_wide_, Sum{});
    if (fits_scale) largest = reduce_rows(largest, is_wide_, Max{});
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool exists = row_of(first, half) < rows_.count;
      const i64 row = rows_.first + (exists ? row_of(first, half) : first);
      const float inverse_rms = inverse_rms_of(squares.of[half], call_.N, call_.epsilon);
      const float scale = fits_scale ? scale_that_fits<O>(largest.of[half] * inverse_rms) : call_.scale[row];
      if (call_.scales != nullptr && exists && threadIdx.x == 0) call_.scales[row] = scale;
      factors.of[half] = inverse_rms / scale;
    }
    return factors;
  }

  const Call& call_;
  Tile rows_;
  int length_;  // of a row, in pieces
  bool is_wide_;
  Held weights_ = {};
  Held residuals_ = {};
};

KILN_DEVICE bool reduce(const Call& call, Channel& channel, Tile rows) {
  const int length = call.N / Piece::kSize;
  const Tile pieces{rows.first * length, rows.count * length};
  Crew::whole_block().copy(pieces.count, stretch_of(call.x, call.M * call.N, pieces), channel.outbox());
  Normaliser normaliser(call, rows);
  const Slices slices(pieces.count, channel.world());
  if (!channel.exchange() || (call.two_shot && !exchange_sums(channel, slices))) return false;
  if (call.two_shot)
    normaliser.run([&](int i) { return channel.inbox(slices.owner_of(i)).load(i); });
  else
    normaliser.run([&](int i) { return sum_of(channel, i); });
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) all_reduce_rmsnorm(const Call call) {
  await_previous_kernel_and_hold_next();
  Channel channel(call, Collective::kRmsnorm, call.M, call.N, call.two_shot);
  for (const Tile rows : Tiles{call.M, call.slot_bytes / static_cast<int>(call.N * sizeof(T))}) {
    if (!reduce(call, channel, rows)) return spoil(call.y, call.M * call.N);
  }
}
