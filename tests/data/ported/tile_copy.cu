#include <cute/tensor.hpp>

__global__ void tile_copy(float* out, const float* in, int rows) {
  using namespace cute;
  const auto layout = make_layout(make_shape(rows, Int<32>{}), LayoutRight{});
  const auto part_of = [&](auto* data) {
    const auto tile = local_tile(make_tensor(make_gmem_ptr(data), layout), Shape<_16, _32>{}, make_coord(blockIdx.x, 0));
    return local_partition(tile, Layout<Shape<_4, _32>, Stride<_32, _1>>{}, threadIdx.x);
  };
  copy(part_of(in), part_of(out));
}
