// Runs gemm on random inputs and a poisoned output, and holds it to a reference in f64.
#pragma once

#include <kiln/ops/gemm.hpp>

#include "tests/support/on_device.hpp"

namespace kiln::test {

struct Product {
  enum class Scales : std::uint8_t { kNone, kOnHost, kTensor, kRows, kBlocks, kBlocksTransposed };

  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  std::string type = "bf16";
  std::string output = "bf16";
  Scales scales = Scales::kNone;
  bool has_bias = false;
  Activation activation = Activation::kNone;
  std::int64_t batches = 0;  // 0 leaves the axis out
  bool shares_w = false;
  std::int64_t padding = 16;  // rows are padded to a multiple of so many elements, and then by as many again
  std::int64_t offset = 0;    // of each matrix from an aligned address, in elements
  std::vector<kiln_param> params{};
};

class Gemm : public OnDevice {
 protected:
  // Every output, or a sample if there are many. Also that nothing else is written, and that a second call
  // gives the same bits.
  void check(const Product& product);

  Op open(const std::vector<kiln_param>& params = {}) const {
    return runtime.op("gemm", {.variant = GetParam().variant, .params = params});
  }

  static bool is(std::string_view variant) { return GetParam().variant == variant; }

  // The 8-bit float that this variant takes here.
  std::string fp8() const {
    return std::string(device.info().target).starts_with("gfx942") ? "f8_e4m3fnuz" : "f8_e4m3";
  }
};

}  // namespace kiln::test
