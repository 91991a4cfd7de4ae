#pragma once

#include <kiln/ops/sample.hpp>
#include <random>

#include "tests/kernels/sample_reference.hpp"
#include "tests/support/on_device.hpp"

namespace kiln::test {

using Logits = std::vector<double>;
using Tokens = std::vector<std::int32_t>;

inline FilterOrder order_of(const SampleParams& params) {
  return params.joint ? FilterOrder::kJoint : FilterOrder::kTopKFirst;
}

struct SampleRow {
  Logits logits;
  SampleParams params{};
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

struct BatchLayout {
  DType dtype = f32;
  std::int64_t padding = 0;  // elements between rows, which hold +inf
  std::int64_t lead = 0;     // elements before the first row, likewise
};

struct Draws {
  Tokens tokens;
  std::vector<std::uint8_t> valid;

  bool operator==(const Draws&) const = default;
};

class Sample : public OnDevice {
 protected:
  void SetUp() override;

  Op open(std::vector<kiln_param> params = {}) const;

  Logits normal(std::size_t size, double deviation);
  static Logits logs_of(const std::vector<double>& probabilities);
  static Logits rounded(const Logits& logits, DType dtype);

  // One launch with every parameter given per row. Checks that nothing but the outputs is written.
  Draws draw_batch(const std::vector<SampleRow>& rows, const BatchLayout& layout = {},
                   std::optional<Op> op = {}, const Tensor* logprobs = nullptr) const;

  // Many draws from one row, with scalar parameters.
  Tokens draw_many(const Logits& logits, const SampleParams& params, std::int64_t count,
                   DType dtype = f32) const;

  ::testing::AssertionResult draws_right(const Logits& logits, const SampleParams& params,
                                         std::int64_t count = 2000, DType dtype = f32) const;

  // Whether each row's token and flag are ones that the reference allows.
  static ::testing::AssertionResult allowed(const std::vector<SampleRow>& rows, const Draws& draws,
                                            DType dtype = f32);

  // Rows that between them take every path through the kernel.
  std::vector<SampleRow> mixed_rows(std::size_t size, bool joint);

  std::mt19937_64 random{2026};
};

}  // namespace kiln::test
