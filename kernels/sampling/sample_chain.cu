// Chain speculative sampling. A team of blocks has each sequence. Its threads test the draft's tokens side by
// side, and then draw one more (draw.cuh): from what the target has over the draft at the first refusal, or
// from the target's last row if there is none. So only one or two rows are read.
#include "draw.cuh"

using namespace kiln;
using namespace kiln::sampling;

// Between the noise of draw()'s race and that of its proposals.
constexpr u32 kFirstTestIndex = 1u << 30;

// max(target - draft, 0), or the target alone if `draft` is null.
struct ResidualRow : StoredRow {
  const T* draft;

  static KILN_DEVICE float residual(float target, float draft) { return target - fmaxf(draft, 0.0f); }

  KILN_DEVICE float operator[](int token) const {
    return residual(values[token], draft != nullptr ? static_cast<float>(draft[token]) : 0.0f);
  }

  KILN_DEVICE Slice<float> load(int start) const {
    StoredRow other = *this;
    other.values = draft;
    const Slice<T> targets = StoredRow::load(start);
    const Slice<T> drafts = draft != nullptr ? other.load(start) : Slice<T>{};
    return Slice<float>::of([&](int i) { return residual(targets[i], drafts[i]); });
  }
};

struct Chain {
  const Call& call;
  i64 sequence;
  Noise noise;

  KILN_DEVICE const T* draft(int step) const {
    return call.draft_probs + sequence * call.draft_batch + step * call.draft_row;
  }
  KILN_DEVICE const T* target(int step) const {
    return call.target_probs + sequence * call.target_batch + step * call.target_row;
  }
  KILN_DEVICE i64 token(int step) const { return call.draft_tokens.at(sequence, step); }

  // A step has two independent trials: one for the chain, and one for the count of acceptances.
  KILN_DEVICE bool accepts(int step, int trial) const {
    const i64 id = token(step);
    if (id < 0 || id >= call.V) return false;
    const float uniform = open_uniform(noise.bits(kFirstTestIndex + step).word(trial));
    return uniform * fmaxf(draft(step)[id], 0.0f) < target(step)[id];
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) sample_chain(const Call call) {
  await_previous_kernel(call);
  const i64 sequence = RowTeam::index();
  // A draft that was drawn with this very seed and offset would otherwise be tested by the noise that chose
  // it.
  const Chain chain{call, sequence, Noise::of_row(call.seed, call.offset, RowTeam::index()).second_stream()};
  const int steps = static_cast<int>(call.STEPS);

  int emitted = steps;
  block_for_each<THREADS>(steps, [&](int step) {
    if (!chain.accepts(step, 0)) emitted = min(emitted, step);
  });
  emitted = block_reduce<THREADS>(emitted, Min{}, steps);

  ResidualRow row{{chain.target(emitted), static_cast<int>(call.V)},
                  emitted < steps ? chain.draft(emitted) : nullptr};
  int drawn;
#pragma unroll 1
  for (;; row.draft = nullptr) {
    drawn = draw<false>(row, Request::for_probabilities(Filters::off(), chain.noise)).token;
    if (drawn >= 0 || row.draft == nullptr) break;
    RowTeam::sync();
  }
  if (RowTeam::rank() != 0) return;

  int accepted = 0;
  block_for_each<THREADS>(steps + 1, [&](int step) {
    call.tokens.set(sequence, step,
                    step < emitted    ? chain.token(step)
                    : step == emitted ? max(drawn, 0)
                                      : -1);
    if (step < emitted || (step < steps && call.accepted && chain.accepts(step, 1))) ++accepted;
  });
  accepted = block_sum<THREADS>(accepted);
  if (threadIdx.x != 0) return;
  if (call.valid != nullptr) call.valid[sequence * call.valid_stride] = drawn >= 0 ? 1 : 0;
  if (call.emitted) call.emitted.set(sequence, call.emitted.at(sequence) + emitted);
  if (call.accepted) call.accepted.set(sequence, call.accepted.at(sequence) + accepted);
}
