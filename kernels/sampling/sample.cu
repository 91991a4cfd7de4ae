// Draws one token a row from logits. A team of blocks has each row; draw.cuh has the algorithm.
#include "adjusted_row.cuh"
#include "draw.cuh"

using namespace kiln;
using namespace kiln::sampling;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) sample(const Call call) {
  const i64 position = RowTeam::index();
  const StoredRow row(call.logits[position], static_cast<int>(call.V));
  const bool reads_memory =
      any_in_memory(call.temperature, call.top_k, call.top_p, call.min_p, call.seed, call.offset);
  if (reads_memory) await_previous_kernel(call);
  const float temperature = call.temperature[position];
  const bool greedy = temperature == 0.0f;
  Request request{Filters::of(call.top_k[position], call.top_p[position], call.min_p[position],
                              call.order == order_joint, row.size),
                  Noise::of_row(call.seed, call.offset, RowTeam::index()),
                  greedy ? kLog2E : inverse_temperature_at(temperature),
                  greedy,
                  static_cast<bool>(call.logprobs),
                  !(temperature >= 0.0f)};
  if (!reads_memory) await_previous_kernel(call);

  Drawn drawn;
  if constexpr (ADJUSTED) {
    const Penalties penalties{call.repetition_penalty[position], call.presence_penalty[position],
                              call.frequency_penalty[position]};
    request.is_refused |= !penalties.are_legal();
    // A tensor that was left out has a stride of 0, so its row is null too.
    drawn = draw(AdjustedRow{row, call.bitmask + position * call.bitmask_stride,
                             call.counts + position * call.counts_stride,
                             call.prompt_mask + position * call.prompt_mask_stride, penalties},
                 request);
  } else {
    drawn = draw(row, request);
  }

  if (!is_leader()) return;
  write_token(drawn.token, call.tokens, call.valid, position);
  if (call.logprobs) call.logprobs[position] = fminf(drawn.log2_probability, 0.0f) * kLn2;
}
