// Mixes channels by a layer's weights: to = matrix x from + bias, for each item and group.
//
// A first step lays the weights out as that matrix, with rows padded to 16 bytes. Blocks that read the same
// columns of `from` are neighbours.
#ifdef IN_THIRDS
#include "float_product.cuh"
#else
#include "product.cuh"
#endif

KILN_DEVICE int padded_inputs(const Call& call) { return cdiv(narrow(call.I), 8) * 8; }

extern "C" __global__ void disco_lay_out_weights(const Call call, T* matrices) {
  const u32 place = (blockIdx.x * blockDim.x + threadIdx.x) * 8;
  const u32 width = padded_inputs(call), outputs = call.O, basis_size = call.K;
  const u32 first = place % width, output = place / width % outputs, group = place / width / outputs;
  if (group >= call.G) return;
  *reinterpret_cast<kiln::Vector<T, 8>*>(matrices + place) = kiln::Vector<T, 8>::of([&](int i) {
    const u32 input = first + i;
    const u32 plain = call.spreads ? input : output, spread = call.spreads ? output : input;
    const i64 offset = group * call.weights_group + plain * call.weights_plain +
                       spread / basis_size * call.weights_spread + spread % basis_size;
    return input < call.I ? static_cast<float>(call.weights[offset]) : 0.0f;
  });
}

extern "C" __global__ void disco_mix(const Call call, const T* matrices) {
  const u32 down = cdiv<u32>(call.O, TILE_M), across = cdiv<u32>(call.N, TILE_N), groups = call.G;
  const int first_row = blockIdx.x % down * TILE_M, first_column = blockIdx.x / down % across * TILE_N;
  const u32 group = blockIdx.x / down / across % groups, item = blockIdx.x / down / across / groups;

  const int width = padded_inputs(call);
  const Matrix matrix{matrices + group * call.O * width, width, narrow(call.O), width};
  const Matrix from{call.from + item * call.from_batch + group * call.from_group, call.from_channel,
                    narrow(call.I), narrow(call.N)};
  const kiln::GlobalTile<T> to{call.to + item * call.to_batch + group * call.to_group, call.to_channel,
                               narrow(call.O), narrow(call.N)};

  Product</*B_IS_K_MAJOR=*/false> product;
  product.add(matrix.moved(first_row, 0), from.moved(0, first_column));
  product.store(to.moved(first_row, first_column), [&](int row) {
    return call.bias != nullptr ? static_cast<float>(call.bias[group * call.O + first_row + row]) : 0.0f;
  });
}
