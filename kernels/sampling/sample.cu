// Draws one token a row from logits. A team of blocks has each row; draw.cuh has the algorithm.
#include "adjusted_row.cuh"
#include "draw.cuh"

using namespace kiln;
using namespace kiln::sampling;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) sample(const Call call) {
  await_previous_kernel();
  const i64 position = RowTeam::index();
  const StoredRow row(call.logits[position], static_cast<int>(call.V));
  const float temperature = call.temperature[position];
  const bool greedy = temperature == 0.0f;
  const Request request{Filters::of(call.top_k[position], call.top_p[position], call.min_p[position],
                                    call.order == order_joint, row.size),
                        Noise::of_row(call.seed, call.offset, RowTeam::index()),
                        greedy ? kLog2E : sharpness_at(temperature), greedy,
                        static_cast<bool>(call.logprobs)};

  bool legal = temperature >= 0.0f;
  Drawn drawn;
  if constexpr (ADJUSTED) {
    const Penalties penalties{call.repetition_penalty[position], call.presence_penalty[position],
                              call.frequency_penalty[position]};
    legal = legal && penalties.are_legal();
    drawn = draw(AdjustedRow{row, call.bitmask[position], call.counts[position], call.prompt_mask[position],
                             penalties},
                 request);
  } else {
    drawn = draw(row, request);
  }

  if (!is_spokesman()) return;
  if (!legal) drawn = {-1, -infinity()};
  write_token(drawn.token, call.tokens, call.valid, position);
  if (call.logprobs) call.logprobs[position] = fminf(drawn.log2_probability, 0.0f) * kLn2;
}
