// Draws one token a row from logits. A team of blocks has each row; draw.cuh has the algorithm.
#include "adjusted_row.cuh"
#include "draw.cuh"

using namespace kiln;
using namespace kiln::sampling;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    sample(const T* logits, i64 row_stride, i64 vocabulary, int* tokens, u8* valid,
           PerRow<float> temperatures, PerRow<int> top_ks, PerRow<float> top_ps, PerRow<float> min_ps,
           PerRow<u64> seeds, PerRow<u64> offsets, int order, float* logprobs, const int* bitmask,
           const int* counts, const int* prompt_mask, PerRow<float> repetitions, PerRow<float> presences,
           PerRow<float> frequencies) {
  await_previous_kernel();
  const i64 position = RowTeam::index();
  const StoredRow row(logits + position * row_stride, static_cast<int>(vocabulary));
  const float temperature = temperatures[position];
  const bool greedy = temperature == 0.0f;
  const Request request{
      Filters::of(top_ks[position], top_ps[position], min_ps[position], order == order_joint, row.size),
      Noise::of_row(seeds, offsets, RowTeam::index()), greedy ? kLog2E : sharpness_at(temperature), greedy,
      logprobs != nullptr};

  bool legal = temperature >= 0.0f;
  Drawn drawn;
  if constexpr (ADJUSTED) {
    const auto own = [&](const int* rows, i64 width) {
      return rows != nullptr ? rows + position * width : nullptr;
    };
    const i64 words = cdiv(row.size, 32);
    const Penalties penalties{repetitions[position], presences[position], frequencies[position]};
    legal = legal && penalties.are_legal();
    drawn =
        draw(AdjustedRow{row, own(bitmask, words), own(counts, row.size), own(prompt_mask, words), penalties},
             request);
  } else {
    drawn = draw(row, request);
  }

  if (!is_spokesman()) return;
  if (!legal) drawn = {-1, -infinity()};
  write_token(drawn.token, tokens, valid, position);
  if (logprobs != nullptr) logprobs[position] = fminf(drawn.log2_probability, 0.0f) * kLn2;
}
