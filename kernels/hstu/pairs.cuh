// All that happens to a thread's pairs between the matrix products: bias, mask and activation. For each tile
// call enter(), and then for each head the others, in their order here.
#pragma once

#include "bias.cuh"
#include "visibility.cuh"

// silu(s) and its slope, from half of s.
struct Silu {
  KILN_DEVICE explicit Silu(float half) {
    float complement;  // of the sigmoid
    if constexpr (TENSOR_CORES) {
      const float tanh = kiln::fast_tanh(half);
      value = fmaf(half, tanh, half);
      complement = fmaf(tanh, -0.5f, 0.5f);
    } else {
      const float sigmoid = kiln::fast_reciprocal(1.0f + kiln::fast_exp2(half * (-2 * kiln::kLog2E)));
      value = 2 * half * sigmoid;
      complement = 1.0f - sigmoid;
    }
    slope_above_one = fmaf(value, complement, -complement);
  }

  float value;
  float slope_above_one;
};

template <class Pass>
class Pairs {
 public:
  KILN_DEVICE Pairs(const Context& context, const Job& job, int first_column)
      : context_(context),
        job_(job),
        mask_(job.sequence, job.first_row),
        time_({job, first_column}),
        position_(context, job) {}

  // The next tile is ignored if it is past the end of the rows' own sweep.
  KILN_DEVICE void enter(int first_column, int next, const Sweep& own) {
    first_column_ = first_column;
    if constexpr (TIME_BIAS)
      time_.find(context_, place(), bias_), time_.fetch({job_, next < own.end ? next : first_column});
    if constexpr (POSITION_BIAS) position_.add(context_, place(), bias_);
    mask_.enter(job_.sequence, job_.first_row, first_column);
    if constexpr (kHasBias) mask_.apply(bias_);
  }

  // Turns products of q and k into half their scores. A hidden pair's is 0, and so is its silu.
  KILN_DEVICE void score(PairValues& products) const {
    mask_.apply(products);
    const float scale = 0.5f * context_.call.alpha;
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      products[i] = kHasBias ? fmaf(products[i], scale, bias_[i]) : products[i] * scale;
  }

  // Leaves the slopes, less one, in place of the scores.
  static KILN_DEVICE void activate(PairValues& scores, PairValues& weights) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const Silu silu(scores[i]);
      weights[i] = silu.value;
      scores[i] = silu.slope_above_one;
    }
  }

  // Turns products of dout and v into the scores' gradients.
  KILN_DEVICE void differentiate(const PairValues& slopes, PairValues& products) const {
    mask_.apply(products);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) products[i] = fmaf(products[i], slopes[i], products[i]);
  }

  KILN_DEVICE void add_to_tables(int head, const PairValues& gradients, kiln::ScatterWindow& window) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      of_all_heads_[i] = head == 0 ? gradients[i] : of_all_heads_[i] + gradients[i];
    if (head < HEADS - 1) return;
    const Scatter scatter(of_all_heads_.values, window);
    float* tables = context_.workspace.table_gradients(blockIdx.x % GRADIENT_COPIES);
    if constexpr (TIME_BIAS) time_.add_gradients(scatter, tables);
    if constexpr (POSITION_BIAS)
      position_.add_gradients(context_, place(), scatter, tables + context_.workspace.buckets());
  }

 private:
  static constexpr bool kHasBias = TIME_BIAS || POSITION_BIAS;

  KILN_DEVICE Place place() const { return {job_, first_column_}; }

  const Context& context_;
  const Job& job_;
  int first_column_ = 0;
  Mask<Pass> mask_;
  TimeBias<Pass> time_;
  PositionBias<Pass> position_;
  PairValues bias_;
  PairValues of_all_heads_;
};

// A block's windows for add_to_tables.
template <int WORKERS>
struct Windows {
  static constexpr int kCount = WORKERS / kiln::kWaveSize;

  // By the whole block, which must then synchronise.
  KILN_DEVICE void clear() {
    for (int i = threadIdx.x; i < kCount * kSlots; i += THREADS) of_waves[i / kSlots].slots[i % kSlots] = 0;
  }

  KILN_DEVICE kiln::ScatterWindow& own() { return of_waves[kiln::uniform(kiln::wave_index())]; }

  static constexpr int kSlots = kiln::ScatterWindow::kSlots;
  kiln::ScatterWindow of_waves[kCount];
};
