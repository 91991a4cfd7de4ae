// An expert layer for a few tokens, in two launches and with no sort. Each slot is a product of a matrix with
// one vector, which memory limits. The hook `weights` says how the matrices are stored.
//
// In the first launch a block has a few columns of one slot's h, and its waves share out H. In the second it
// has a few columns of one token's y, and its waves share out the slots and I. Neighbouring blocks have the
// same columns, so slots with the same expert find its weights in L2.
#include "kiln/activation.cuh"
#include "row_products.cuh"
#include "slots.cuh"

// It needs the headers above.
#include "kiln/hooks/weights"

using namespace kiln;

KILN_DEVICE i64 expert_of(const Call& call, u32 token, u32 slot) {
  return local_expert<MAPPED>(call, call.ids[token * call.ids_row + slot], call.E);
}

KILN_DEVICE float weight_for(const Call& call, int side, u32 token, u32 slot) {
  return call.weight_on == side ? call.weights[token * call.weights_row + slot] : 1.0f;
}

template <class Element>
KILN_DEVICE float value_or(const Element* values, i64 place, float otherwise) {
  return values != nullptr ? static_cast<float>(values[place]) : otherwise;
}

extern "C" __global__ void __launch_bounds__(UP_SPLITS* kWaveSize) moe_up(const Call call, X* h) {
  constexpr int kColumns = GateUpNumbers::kOutputs;
  __shared__ float sums[UP_SPLITS][ROWS];
  const i64 slots = KILN_SIZE(FIXED_K, call.K);
  const int outputs = KILN_SIZE(FIXED_I, i_of(call));
  await_previous_kernel(call);
  const u32 pairs = call.T * slots, pair = blockIdx.x % pairs, token = pair / slots,
            first = blockIdx.x / pairs * kColumns;
  const i64 expert = expert_of(call, token, pair % slots);
  if (token >= live_tokens(call) || expert == kSkipped) return;

  const GateUpNumbers numbers{first, outputs};
  const i64 own = expert * (PARTS * outputs) + numbers[lane_index()];
  const float scale =
      value_or(call.gate_up_scale, own, 1.0f) * weight_for(call, weight_on_input, token, pair % slots);
  const float bias = wave_index() == 0 ? value_or(call.gate_up_bias, own, 0.0f) : 0.0f;

  const X* x = call.x + token * call.x_row;
  const float sum =
      row_products<FIXED_H, UP_SPLITS, UP_AT_ONCE>(x, gate_up_rows(call, expert, numbers, x), wave_index()) *
          scale +
      bias;
  if (lane_index() < ROWS) sums[wave_index()][lane_index()] = sum;
  __syncthreads();

  if (threadIdx.x >= kColumns || first + threadIdx.x >= outputs) return;
  float parts[PARTS][1] = {};
#pragma unroll
  for (int i = 0; i < UP_SPLITS * PARTS; ++i)
    parts[i % PARTS][0] += sums[i / PARTS][i % PARTS * kColumns + threadIdx.x];
  if constexpr (PARTS == 1)
    activate<ERF>(call, parts[0]);
  else
    apply_gates<ERF>(call, parts[0], parts[PARTS - 1]);
  h[i64{pair} * outputs + first + threadIdx.x] = X(parts[0][0]);
}

// The first launch has waited for the routing, so this one loads weights while that one still runs.
extern "C" __global__ void __launch_bounds__(DOWN_WAVES* kWaveSize) moe_down(const Call call, const X* h) {
  __shared__ float sums[PLANNED_K * DOWN_SPLITS][ROWS];
  const i64 size = KILN_SIZE(FIXED_H, call.H), slots = KILN_SIZE(FIXED_K, call.K);
  const int terms = KILN_SIZE(FIXED_I, i_of(call));
  const u32 tokens = call.T, token = blockIdx.x % tokens, first = blockIdx.x / tokens * ROWS;
  if (token >= live_tokens(call)) return await_previous_kernel();

  const DownNumbers numbers{first, size};
#pragma unroll 1
  for (u32 share = wave_index(); share < slots * DOWN_SPLITS; share += DOWN_WAVES) {
    const u32 slot = share / DOWN_SPLITS, split = share % DOWN_SPLITS;
    float sum = 0.0f;
    if (const i64 expert = expert_of(call, token, slot); expert != kSkipped) {
      const i64 own = expert * size + numbers[lane_index()];
      const float scale = value_or(call.down_scale, own, 1.0f),
                  weight = weight_for(call, weight_on_output, token, slot);
      const float bias = split == 0 ? value_or(call.down_bias, own, 0.0f) : 0.0f;
      const float product = row_products<FIXED_I, DOWN_SPLITS, DOWN_AT_ONCE>(
          h + i64{token * slots + slot} * terms, down_rows(call, expert, numbers), split);
      sum = weight * (product * scale + bias);
    }
    if (lane_index() < ROWS) sums[share][lane_index()] = sum;
  }
  await_previous_kernel();
  __syncthreads();

  const u32 column = first + threadIdx.x;
  if (threadIdx.x >= ROWS || column >= size) return;
  float total = 0.0f;
#pragma unroll
  for (int share = 0; share < slots * DOWN_SPLITS; ++share) total += sums[share][threadIdx.x];
  call.y[token * call.y_row + column] =
      X(total + value_or(call.residual, token * call.residual_row + column, 0.0f));
}
