// Runs gemm on random inputs and a poisoned output, and holds it to a reference in f64.
#pragma once

#include <kiln/ops/gemm.hpp>

#include "tests/support/gating.hpp"
#include "tests/support/on_device.hpp"

namespace kiln::test {

struct Product {
  enum class Scales : std::uint8_t { kNone, kOnHost, kTensor, kRows, kBlocks, kBlocksTransposed };
  enum class Residual : std::uint8_t { kNone, kApart, kInPlace };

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
  Gating gating{.gate = Gate::kNone};  // its activation is not used
  Residual residual = Residual::kNone;
  bool is_normed = false;
  double size = 1;        // of a's largest element
  std::string weights{};  // their type, if it is not a's
  bool constant_w = false;
  bool is_hooked = false;  // whether it runs open_hooked()
};

class Gemm : public OnDevice {
 protected:
  // Every output, or a sample if there are many. Also that nothing else is written, and that a second call
  // gives the same bits.
  void check(const Product& product);

  Op open(const std::vector<kiln_param>& params = {}) const { return op_for("gemm", params); }

  // gemm with a hook that adds a term to each sum and multiplies each output, both by their positions.
  Op open_hooked(const std::vector<kiln_param>& params);

  static bool is(std::string_view variant) { return GetParam().variant == variant; }

  // The 8-bit float that this variant takes here.
  std::string fp8() const {
    return std::string(device.info().target).starts_with("gfx942") ? "f8_e4m3fnuz" : "f8_e4m3";
  }

 private:
  bool has_hooked_ = false;
};

}  // namespace kiln::test
