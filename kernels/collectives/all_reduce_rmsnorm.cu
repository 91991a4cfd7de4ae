// all_reduce and then rmsnorm, with the sum kept in registers between them.
//
// A tile is whole rows, of up to 32 KiB. Once it has been traded, the block takes it a row at a time, and a
// thread has the same columns of pieces in every row. With few rows, one multiprocessor's instructions set
// the time: so the host divides up the rows, and aligned ones of up to 16 KiB have code of their own.
#include "kiln/block.cuh"
#include "kiln/rms.cuh"
#include "sums.cuh"

constexpr int kMostHeld = 32768 / sizeof(Piece) / THREADS;

// In pieces.
KILN_DEVICE int length_of_a_row(const Call& call) { return static_cast<u32>(call.N) / Piece::kSize; }

// Of a tile that has been traded.
template <int HELD, bool IS_ALIGNED>
class Normaliser {
 public:
  KILN_DEVICE Normaliser(const Call& call, const Channel& channel, Tile rows, Slices slices)
      : call_(call), channel_(channel), rows_(rows), slices_(slices) {}

  KILN_DEVICE void run() {
    if (kFetchesAhead) fetch_row(0);
#pragma unroll 1
    for (int row = 0; row < rows_.count; ++row) normalise(row);
  }

 private:
  using Held = Piece[HELD];
  // The next row, while the block reduces. Wider ones leave no registers for that.
  static constexpr bool kFetchesAhead = HELD < kMostHeld;

  template <class Element>
  KILN_DEVICE Stretch<Element, IS_ALIGNED> row_of(Element* tensor, i64 row) const {
    return {tensor + row * call_.N, static_cast<int>(call_.N)};
  }

  static KILN_DEVICE int column_of(int p) { return p * THREADS + static_cast<int>(threadIdx.x); }

  // This thread's columns, from the `first` that it holds on. Past the row's end are zeros.
  template <class Value, int COUNT, class Load>
  KILN_DEVICE void fetch(Value (&values)[COUNT], Load load, int first = 0) const {
#pragma unroll
    for (int p = 0; p < COUNT; ++p)
      values[p] = column_of(first + p) < length_ ? load(column_of(first + p)) : Value{};
  }

  template <class Element, class Values>
  KILN_DEVICE void store(Element* tensor, int row, int p, const Values& values) const {
    if (column_of(p) < length_) row_of(tensor, rows_.first + row).store(column_of(p), values);
  }

  KILN_DEVICE void fetch_row(int row) {
    scale_ = call_.scale[rows_.first + row];
    fetch(weights_, [&](int column) { return row_of(call_.weight, 0).load(column); });
    if (call_.residual != nullptr)
      fetch(residuals_, [&](int column) { return row_of(call_.residual, rows_.first + row).load(column); });
    if (!call_.two_shot) return;
    fetch(sums_, [&](int column) {
      const int piece = row * length_ + column;
      return channel_.inbox(slices_.owner_of(piece)).load(piece);
    });
  }

  KILN_DEVICE void make_sums(int row) {
    with_terms_for(channel_.world(), [&]<class Sized>() {
      constexpr int kAtOnce = Sized::kAtOnce < HELD ? Sized::kAtOnce : HELD;
#pragma unroll
      for (int first = 0; first < HELD; first += kAtOnce) {
        // Without this branch the compiler puts off all the sums until all the loads, and spills.
        if (column_of(first) >= length_) break;
        Sized terms[kAtOnce];
        fetch(terms, [&](int column) { return Sized::of(channel_, row * length_ + column); }, first);
#pragma unroll
        for (int p = 0; p < kAtOnce; ++p) sums_[first + p] = terms[p].sum();
      }
    });
  }

  // The sum is rounded before and after, as it would be by kernels of their own.
  KILN_DEVICE void add_residuals(int row) {
#pragma unroll
    for (int p = 0; p < HELD; ++p) {
      sums_[p] = Piece::of([&](int i) { return sums_[p][i] + residuals_[p][i]; });
      store(call_.residual, row, p, sums_[p]);
    }
  }

  KILN_DEVICE void normalise(int row) {
    if (!call_.two_shot) make_sums(row);
    if (!kFetchesAhead) fetch_row(row);
    if (call_.residual != nullptr) add_residuals(row);
    float products[HELD][Piece::kSize];
    float squares = 0.0f, largest = 0.0f;
#pragma unroll
    for (int held = 0; held < HELD * Piece::kSize; ++held) {
      const int p = held / Piece::kSize, i = held % Piece::kSize;
      squares = fmaf(sums_[p][i], sums_[p][i], squares);
      products[p][i] = sums_[p][i] * weights_[p][i];
      largest = fmaxf(largest, fabsf(products[p][i]));
    }
    const float scale = scale_;
    if (kFetchesAhead && row + 1 < rows_.count) fetch_row(row + 1);
    const float factor = factor_for(rows_.first + row, squares, largest, scale);
#pragma unroll
    for (int p = 0; p < HELD; ++p)
      store(call_.y, row, p, Vector<O, Piece::kSize>::of([&](int i) { return products[p][i] * factor; }));
  }

  KILN_DEVICE float factor_for(i64 row, float squares, float largest, float scale) const {
    const float mean_square = block_sum<THREADS>(__fdividef(squares, length_ * Piece::kSize));
    const float inverse_rms = inverse_rms_of(mean_square, call_.epsilon);
    if (sizeof(O) == 1 && call_.fit_scales)
      scale = scale_that_fits<O>(block_reduce<THREADS>(largest, Max{}, 0.0f) * inverse_rms);
    if (call_.scales != nullptr && threadIdx.x == 0) call_.scales[row] = scale;
    return inverse_rms / scale;
  }

  const Call& call_;
  const Channel& channel_;
  Tile rows_;
  Slices slices_;
  int length_ = length_of_a_row(call_);
  Held weights_ = {}, residuals_ = {}, sums_ = {};
  float scale_ = 1.0f;
};

KILN_DEVICE bool reduce(const Call& call, Channel& channel, Tile rows) {
  const int length = length_of_a_row(call);
  const Tile pieces{rows.first * length, rows.count * length};
  Crew::whole_block().copy(pieces.count, stretch_of(call.x, call.M * call.N, pieces), channel.outbox());
  if (!channel.exchange()) return false;
  const Slices slices = call.two_shot ? Slices(pieces.count, channel.world()) : Slices(1, 1);
  if (call.two_shot && !exchange_sums(channel, slices)) return false;
  const bool is_aligned = Piece::can_load(call.weight) && Piece::can_load(call.residual) &&
                          Vector<O, Piece::kSize>::can_load(call.y);
  if (is_aligned && length <= kMostHeld / 2 * THREADS)
    Normaliser<kMostHeld / 2, true>(call, channel, rows, slices).run();
  else
    Normaliser<kMostHeld, false>(call, channel, rows, slices).run();
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    all_reduce_rmsnorm(const Call call, i64 rows_in_a_slot, i64 rows_of_a_block) {
  await_previous_kernel_and_hold_next();
  Channel channel(call, Collective::kRmsnorm, call.M, call.N, call.two_shot);
  for (const Tile rows : Tiles{call.M, static_cast<int>(rows_in_a_slot), rows_of_a_block}) {
    if (!reduce(call, channel, rows)) return spoil(call.y, call.M * call.N);
  }
}
