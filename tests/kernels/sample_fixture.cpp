#include "tests/kernels/sample_fixture.hpp"

#include "runtime/base/host_floats.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

template <class Project>
auto column(const std::vector<SampleRow>& rows, Project project) {
  std::vector<decltype(project(rows.front()))> values(rows.size());
  std::ranges::transform(rows, values.begin(), project);
  return values;
}

}  // namespace

void Sample::SetUp() {
  OnDevice::SetUp();
  if (IsSkipped()) return;
  if (GetParam().variant == "hopper" && !has_hopper()) GTEST_SKIP() << "not a Hopper GPU";
}

Op Sample::open(std::vector<kiln_param> params) const {
  return runtime.op("sample", {.variant = GetParam().variant, .params = std::move(params)});
}

Logits Sample::normal(std::size_t size, double deviation) { return normal_numbers(random, size, deviation); }

Logits Sample::logs_of(const std::vector<double>& probabilities) {
  Logits logits(probabilities.size());
  std::ranges::transform(probabilities, logits.begin(), [](double p) { return std::log(p); });
  return logits;
}

Logits Sample::rounded(const Logits& logits, DType dtype) { return rounded_to(dtype, logits); }

Draws Sample::draw_batch(const std::vector<SampleRow>& rows, const BatchLayout& layout, std::optional<Op> op,
                         const Tensor* logprobs) const {
  const std::int64_t batch = std::ssize(rows);
  const std::int64_t size = std::ssize(rows.front().logits);
  Logits all(layout.lead, HUGE_VAL);
  for (const SampleRow& row : rows) {
    all.insert(all.end(), row.logits.begin(), row.logits.end());
    all.insert(all.end(), layout.padding, HUGE_VAL);
  }
  const std::string bytes = core::encode_floats(all, core::dtype_of(layout.dtype));
  Buffer memory(device, u8, {std::ssize(bytes)});
  memory.upload(bytes);
  const Tensor logits(static_cast<char*>(memory.data()) + (layout.lead * layout.dtype.bits / 8), device,
                      layout.dtype, {batch, size}, {size + layout.padding, 1});

  const Buffer temperature = upload(f32, column(rows, [](auto& row) { return row.params.temperature; }));
  const Buffer top_k = upload(i32, column(rows, [](auto& row) { return row.params.top_k; }));
  const Buffer top_p = upload(f32, column(rows, [](auto& row) { return row.params.top_p; }));
  const Buffer min_p = upload(f32, column(rows, [](auto& row) { return row.params.min_p; }));
  const Buffer seed = upload(u64, column(rows, [](auto& row) { return row.seed; }));
  const Buffer offset = upload(i64, column(rows, [](auto& row) { return row.offset; }));
  // One more element than the call is given, as a guard.
  const Buffer tokens = poisoned(i32, {batch + 1});
  const Buffer valid = poisoned(u8, {batch + 1});
  const Tensor valid_view(valid.data(), device, u8, {batch});
  sample(
      op ? *op : open(), logits, Tensor(tokens.data(), device, i32, {batch}),
      {temperature, top_k, top_p, min_p, seed, offset, order_of(rows.front().params), &valid_view, logprobs});

  Draws draws{tokens.download<std::int32_t>(), valid.download<std::uint8_t>()};
  EXPECT_EQ(draws.tokens.back(), -1);
  EXPECT_EQ(draws.valid.back(), 0xff);
  draws.tokens.pop_back();
  draws.valid.pop_back();
  EXPECT_TRUE(std::ranges::equal(memory.download<char>(), bytes)) << "the logits were changed";
  return draws;
}

Tokens Sample::draw_many(const Logits& logits, const SampleParams& params, std::int64_t count,
                         DType dtype) const {
  Buffer row(device, dtype, {std::ssize(logits)});
  row.upload(core::encode_floats(logits, core::dtype_of(dtype)));
  const Buffer tokens = poisoned(i32, {count});
  sample(open(), Tensor(row.data(), device, dtype, {count, std::ssize(logits)}, {0, 1}), tokens,
         {params.temperature, params.top_k, params.top_p, params.min_p, 7, 0, order_of(params)});
  return tokens.download<std::int32_t>();
}

::testing::AssertionResult Sample::draws_right(const Logits& logits, const SampleParams& params,
                                               std::int64_t count, DType dtype) const {
  // A GPU has time for a far more sensitive test.
  const Tokens tokens = draw_many(logits, params, on_gpu() ? 20 * count : count, dtype);
  return follows(tokens, SampleReference(rounded(logits, dtype), params))
         << fmt::format(" (V = {}, temperature {}, k {}, p {}, min_p {}, joint {})", logits.size(),
                        params.temperature, params.top_k, params.top_p, params.min_p, params.joint);
}

::testing::AssertionResult Sample::allowed(const std::vector<SampleRow>& rows, const Draws& draws,
                                           DType dtype) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const SampleReference reference(rounded(rows[i].logits, dtype), rows[i].params);
    if (draws.valid[i] != (reference.valid ? 1 : 0))
      return ::testing::AssertionFailure() << "row " << i << " has the wrong flag";
    if (::testing::AssertionResult result = follows({draws.tokens[i]}, reference); !result)
      return result << " in row " << i;
  }
  return ::testing::AssertionSuccess();
}

std::vector<SampleRow> Sample::mixed_rows(std::size_t size, bool joint) {
  const std::vector<SampleParams> settings{
      {.temperature = 0},
      {},
      {.top_k = 1},
      {.temperature = 0.8F, .top_k = 20, .top_p = 0.9F},
      {.top_k = 50, .top_p = 0.9F},
      {.top_k = 700, .top_p = 0.5F},
      {.top_k = 5000, .top_p = 0.95F},
      {.top_p = 0.9F},
      {.top_p = 0.3F},
      {.top_p = 0.001F},
      {.min_p = 0.2F},
      {.top_k = 100, .top_p = 0.99F, .min_p = 0.05F},
  };
  Logits masked = normal(size, 2);
  for (double& logit : masked) logit = random() % 100 == 0 ? logit : -HUGE_VAL;
  Logits tied = normal(size, 0.7);
  for (double& logit : tied) logit = std::min(std::round(logit), 1.0);
  std::vector<SampleRow> rows;
  for (const Logits& logits : {normal(size, 1), normal(size, 5), masked, tied}) {
    for (SampleParams params : settings) {
      params.joint = joint;
      rows.push_back({logits, params, random(), random()});
    }
  }
  return rows;
}

INSTANTIATE_TEST_SUITE_P(On, Sample,
                         ::testing::Values(Place{"cpu", "portable"}, Place{"cpu:wave64", "portable"},
                                           Place{"cuda", "hopper"}, Place{"cuda", "portable"},
                                           Place{"hip", "portable"}),
                         name_of);

}  // namespace kiln::test
