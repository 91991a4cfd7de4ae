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
  const kiln_tensor& given = scales.view();
  const bool is_column =
      given.ndim == 0 || (given.ndim == 1 && (given.strides == nullptr || given.strides[0] == 1));
  const Tensor matrix = is_column ? Tensor(scales.data(), scales.device(), scales.dtype(),
                                           {given.ndim == 0 ? 1 : given.shape[0], 1})
                                  : scales;
  runtime.builtin(detail::Builtin::kQuantize, "quantize")({x, q, matrix, static_cast<int>(options.group)},
                                                          stream, options.workspace);
}

}  // namespace kiln
