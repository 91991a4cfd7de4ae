// all_reduce and then rmsnorm, with the sum kept in registers between them.
//
// A tile is whole rows, each padded to whole waves of pieces. Once it has been traded, the block takes a
// batch of rows at a time, with HELD pieces to a thread. A row's squares are added by waves and then across
// them, in an order that depends on its width alone.
#include "../norm/factors.cuh"
#include "kiln/wave.cuh"
#include "sums.cuh"

constexpr int kMostWaves = HELD * THREADS / kWaveSize;  // of pieces, in a batch

// Places a tile's pieces in the tensors' rows.
class Rows {
 public:
  KILN_DEVICE Rows(const Call& call, i64 first) : width_(call.N), length_(length_of(call)), first_(first) {}

  static KILN_DEVICE int length_of(const Call& call) {
    return cdiv(static_cast<int>(call.N), Piece::kSize * kWaveSize) * kWaveSize;
  }

  KILN_DEVICE int row_of(int i) const { return i / length_; }
  KILN_DEVICE int column_of(int i) const { return i % length_; }

  template <class Element>
  KILN_DEVICE Stretch<Element> in(Element* tensor, int i) const {
    return {tensor + (first_ + row_of(i)) * width_, width_};
  }

 private:
  int width_;
  int length_;
  i64 first_;
};

struct Shared {
  float squares[kMostWaves];
  float largest[kMostWaves];
  float factors[kMostWaves];  // by row
};

// By one wave.
KILN_DEVICE void find_factor(const Call& call, i64 first_row, int row, bool fits_scale, Shared& shared) {
  const int waves = Rows::length_of(call) / kWaveSize;
  float squares = 0.0f, largest = 0.0f;
  for (int wave = lane_index(); wave < waves; wave += kWaveSize) {
    squares += shared.squares[row * waves + wave];
    if (fits_scale) largest = fmaxf(largest, shared.largest[row * waves + wave]);
  }
  const float inverse_rms = inverse_rms_of(wave_reduce(squares, Sum{}), call.N, call.epsilon);
  const float scale = fits_scale ? scale_that_fits<O>(wave_reduce(largest, Max{}) * inverse_rms)
                                 : call.scale[first_row + row];
  if (lane_index() != 0) return;
  if (call.scales != nullptr) call.scales[first_row + row] = scale;
  shared.factors[row] = inverse_rms / scale;
}

// `sum_at(i)` is the sum over the ranks of the batch's i-th piece.
template <class SumAt>
KILN_DEVICE void normalise(const Call& call, Tile batch, SumAt sum_at) {
  __shared__ Shared shared;
  const Rows rows(call, batch.first);
  const int count = batch.count * Rows::length_of(call);
  const bool fits_scale = sizeof(O) == 1 && call.fit_scales;
  const auto for_each_held = [&](auto visit) {
#pragma unroll
    for (int p = 0; p < HELD; ++p) {
      if (const int i = p * THREADS + threadIdx.x; i < count) visit(p, i);
    }
  };

  Piece values[HELD], residuals[HELD], weights[HELD];
  for_each_held([&](int p, int i) {
    if (call.residual != nullptr) residuals[p] = rows.in(call.residual, i).load(rows.column_of(i));
    weights[p] = Stretch<const T>{call.weight, static_cast<int>(call.N)}.load(rows.column_of(i));
  });
  for_each_held([&](int p, int i) { values[p] = sum_at(i); });
  for_each_held([&](int p, int i) {
    if (call.residual != nullptr) {
      values[p] = Piece::of([&](int k) { return values[p][k] + residuals[p][k]; });
      rows.in(call.residual, i).store(rows.column_of(i), values[p]);
    }
    float squares = 0.0f, largest = 0.0f;
#pragma unroll
    for (int k = 0; k < Piece::kSize; ++k) {
      squares = fmaf(values[p][k], values[p][k], squares);
      largest = fmaxf(largest, fabsf(values[p][k] * weights[p][k]));
    }
    squares = wave_reduce(squares, Sum{});
    if (fits_scale) largest = wave_reduce(largest, Max{});
    if (lane_index() == 0) shared.squares[i / kWaveSize] = squares;
    if (lane_index() == 0 && fits_scale) shared.largest[i / kWaveSize] = largest;
  });
  __syncthreads();
#pragma unroll 1
  for (int row = wave_index(); row < batch.count; row += THREADS / kWaveSize)
    find_factor(call, batch.first, row, fits_scale, shared);
  __syncthreads();
  for_each_held([&](int p, int i) {
    const float factor = shared.factors[rows.row_of(i)];
    const auto output = [&](int k) { return values[p][k] * weights[p][k] * factor; };
    rows.in(call.y, i).store(rows.column_of(i), Vector<O, Piece::kSize>::of(output));
  });
}

KILN_DEVICE bool reduce(const Call& call, Channel& channel, Tile tile) {
  const Rows rows(call, tile.first);
  const int length = Rows::length_of(call);
  const Box outbox = channel.outbox();
  Crew::whole_block().move(
      tile.count * length, [&](int i) { return rows.in(call.x, i).load(rows.column_of(i)); },
      [&](int i, const Piece& piece) { outbox.store(i, piece); });
  const Slices slices(tile.count * length, channel.world());
  if (!channel.exchange() || (call.two_shot && !exchange_sums(channel, slices))) return false;

  const int in_a_batch = HELD * THREADS / length;
#pragma unroll 1
  for (int row = 0; row < tile.count; row += in_a_batch) {
    normalise(call, {tile.first + row, min(in_a_batch, tile.count - row)}, [&](int i) {
      const int piece = row * length + i;
      return call.two_shot ? channel.inbox(slices.owner_of(piece)).load(piece) : sum_of(channel, piece);
    });
  }
  return true;
}

extern "C" __global__ void __launch_bounds__(THREADS) all_reduce_rmsnorm(const Call call) {
  await_previous_kernel_and_hold_next();
  Channel channel(call, Collective::kRmsnorm, call.M, call.N, call.two_shot);
  if (!for_each_tile(call.M, channel.capacity() / Rows::length_of(call),
                     [&](Tile tile) { return reduce(call, channel, tile); }))
    spoil(call.y, call.M * call.N);
}
