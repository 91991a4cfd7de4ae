// What `sample` must do, in f64 and by sorting. It shares no code and no method with the kernel.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <span>
#include <vector>

namespace kiln::test {

struct SampleParams {
  float temperature = 1;
  std::int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  bool joint = false;
};

struct SampleReference {
  SampleReference(std::span<const double> logits, const SampleParams& params);

  bool valid = false;
  std::vector<double> probability;  // of drawing each token
  std::vector<bool> allowed;        // kept, or within 1e-6 of a filter's boundary
};

// Whether every token is allowed, and a chi-square test finds their frequencies plausible.
::testing::AssertionResult follows(const std::vector<std::int32_t>& tokens, const SampleReference& reference);

}  // namespace kiln::test
