// The gradient of a layer's weights: for each group, plain x spread^T, summed over the batch.
//
// The result is small and its sums are long, so the points are split among blocks. A second step adds up
// their parts in a fixed order.
#ifdef IN_THIRDS
#include "float_product.cuh"
#else
#include "product.cuh"
#endif

extern "C" __global__ void disco_correlate(const Call call, float* parts, i64 splits) {
  const int plains = narrow(call.P), spreads = narrow(call.S * call.K);
  const u32 down = cdiv<u32>(plains, TILE_M), across = cdiv<u32>(spreads, TILE_N), groups = call.G;
  const int first_row = blockIdx.x % down * TILE_M, first_column = blockIdx.x / down % across * TILE_N;
  const u32 part = blockIdx.x / down / across, group = part % groups;

  const int share = cdiv<u32>(call.N, narrow(splits) * TILE_K) * TILE_K;
  const int first_point = part / groups * share, end = min(first_point + share, narrow(call.N));
  Product</*B_IS_K_MAJOR=*/true> product;
#pragma unroll 1
  for (int item = 0; item < call.B; ++item) {
    const Matrix plain{call.plain + item * call.plain_batch + group * call.plain_group, call.plain_channel,
                       plains, end};
    const Matrix spread{call.spread + item * call.spread_batch + group * call.spread_group,
                        call.spread_channel, spreads, end};
    product.add(plain.moved(first_row, first_point), spread.moved(first_column, first_point));
  }
  const kiln::GlobalTile<float> to{parts + i64{part} * plains * spreads, spreads, plains, spreads};
  product.store(to.moved(first_row, first_column), [](int) { return 0.0f; });
}

extern "C" __global__ void disco_add_up_parts(const Call call, const float* parts, i64 splits) {
  const u32 place = blockIdx.x * blockDim.x + threadIdx.x;
  const u32 basis_size = call.K, spreads = call.S, plains = call.P;
  const i64 count = call.G * call.P * call.S * call.K;
  if (place >= count) return;
  float sum = call.continues ? call.sums[place] : 0.0f;
#pragma unroll 4
  for (i64 split = 0; split < splits; ++split) sum += parts[split * count + place];
  if (call.sums != nullptr) call.sums[place] = sum;
  const u32 filter = place / basis_size;
  call.grad_weights[filter / spreads / plains * call.weights_group +
                    filter / spreads % plains * call.weights_plain + filter % spreads * call.weights_spread +
                    place % basis_size] = W(sum);
}
