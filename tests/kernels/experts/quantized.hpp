// Random 4-bit matrices: what they mean, how each checkpoint format stores them, and their packed form.
#pragma once

#include <kiln/ops/w4.hpp>

#include "tests/kernels/experts/operand.hpp"

namespace kiln::test {

struct Quantization {
  W4Format format = W4Format::kGptq;
  std::int32_t group_size = 32;
  DType scale_type = f16;     // of an integer format
  bool is_symmetric = false;  // it then stores no zeros, which only pack_quantized may do
  bool is_shuffled = false;   // it then has a g_idx
};

constexpr Quantization kMxfp4{.format = W4Format::kMxfp4, .group_size = 128};
constexpr Quantization kNvfp4{.format = W4Format::kNvfp4, .group_size = 128};
constexpr Quantization kSymmetric{
    .format = W4Format::kPackQuantized, .group_size = 128, .scale_type = bf16, .is_symmetric = true};

class Quantized {
 public:
  // The shape is [N, K] or [E, N, K]. The weights are about 1 / sqrt(K) in size, or for NVFP4 2^8 times that,
  // which leaves work for its tensor scale. The stored tensors have that gap.
  Quantized(const Runtime& runtime, Device device, const Dims& shape, const Quantization& how,
            std::int64_t gap = 0);

  W4Kind kind() const { return kind_of(how.format); }
  std::int64_t group_length() const;

  // Rows are counted through all the experts, and columns as they are stored.
  double weight(std::int64_t row, std::int64_t column) const;
  Numbers dense() const;

  // The weight that a code stands for, with a scale as it is stored.
  double decode(double code, double zero, double scale) const;

  // Writes the numbers below to the checkpoint's tensors, and packs those.
  void store_and_pack();
  void pack() const { pack_w4(runtime_, checkpoint(), packed()); }

  CheckpointW4 checkpoint() const {
    return {how.format,     *stored_codes,    *stored_scales, if_present(stored_zeros),
            how.group_size, if_present(order)};
  }
  PackedW4 packed() const { return {*packed_codes, *packed_scales, if_present(packed_zeros)}; }

  Quantization how;
  std::int64_t experts, n, k, groups;
  std::vector<std::uint8_t> codes;  // [E, N, K]
  std::vector<std::uint8_t> zeros;  // [E, N, groups]
  Numbers scales;                   // the same, and for MXFP4 the bytes
  Indices g_idx;
  std::unique_ptr<Operand> stored_codes, stored_scales, stored_zeros, order;
  std::unique_ptr<Operand> packed_codes, packed_scales, packed_zeros;

 private:
  void draw(DType scale_type);
  bool has_n_last() const { return how.format <= W4Format::kAwq; }

  const Runtime& runtime_;
};

}  // namespace kiln::test
