// Quantising to 8 bits, for gemm. docs/gemm.md has the rules.
#pragma once

#include "kiln/kiln.hpp"

namespace kiln {

/// What shares a scale, and so the shape of `scales` for an x of [M, K].
enum class ScaleGroup : std::uint8_t {
  kRow,    ///< [M]: a token or a channel
  kBlock,  ///< [M, ceil(K / 128)]: gemm's a_block_scales
  kTile,   ///< [ceil(M / 128), ceil(K / 128)]: gemm's w_block_scales
  kWhole,  ///< []; it needs a workspace
};

constexpr std::size_t kQuantizeWorkspaceBytes = 1024;

struct QuantizeOptions {
  ScaleGroup group = ScaleGroup::kRow;
  std::span<std::byte> workspace{};  ///< aligned to 256 bytes
};

/// Fills `q` (f8_e4m3, f8_e4m3fnuz or i8) and `scales` (f32), such that x is about q * scale.
inline void quantize(const Runtime& runtime, const Tensor& x, const Tensor& q, const Tensor& scales,
                     const QuantizeOptions& options = {}, Stream stream = nullptr) {
  // The module's scales always have an axis of columns. Where there is one column, the caller may leave that
  // out.
  kiln_tensor matrix = scales.view();
  std::array<std::int64_t, KILN_MAX_RANK + 1> shape{}, strides{};
  const int axes = matrix.ndim;
  const int x_axes = x.view().ndim;
  if (axes == 0 ||
      (axes < x_axes && (axes == 1 || (options.group == ScaleGroup::kRow && matrix.shape[axes - 1] != 1)))) {
    *std::copy_n(matrix.shape, axes, shape.begin()) = 1;
    matrix.shape = shape.data();
    if (matrix.strides != nullptr) {
      *std::copy_n(matrix.strides, axes, strides.begin()) = 1;
      matrix.strides = strides.data();
    }
    ++matrix.ndim;
  }
  runtime.builtin(detail::Builtin::kQuantize, "quantize")({x, q, matrix, static_cast<int>(options.group)},
                                                          stream, options.workspace);
}

}  // namespace kiln
