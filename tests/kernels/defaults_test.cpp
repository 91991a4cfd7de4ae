// What a call gets when it leaves things to their defaults: fresh noise, and a refusal in place of a wrong
// result.
#include <kiln/ops/gemm.hpp>
#include <kiln/ops/moe.hpp>
#include <kiln/ops/quantize.hpp>
#include <kiln/ops/rmsnorm.hpp>
#include <kiln/ops/sample_probs.hpp>
#include <kiln/ops/topk.hpp>
#include <set>

#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

class Defaults : public OnDevice {
 protected:
  // That many copies of one row, with a stride of 0.
  Tensor repeated(const Buffer& row, const std::vector<std::int64_t>& shape) const {
    std::vector<std::int64_t> strides(shape.size());
    strides.back() = 1;
    return {row.data(), device, f32, shape, strides};
  }
};

TEST_P(Defaults, DrawFreshNoiseInEverySampler) {
  const Buffer row = upload(f32, std::vector<float>(1000, 0.001F));
  const Buffer tokens = poisoned(i32, {8}), chain = poisoned(i32, {8, 1}), noise = poisoned(f32, {1, 8});
  const Tensor flat = repeated(row, {8, 1000});
  const Tensor no_tokens(nullptr, device, i32, {8, 0});
  const std::vector<std::function<std::string(Seed)>> samplers{
      [&](Seed seed) {
        return sample(runtime, flat, tokens, {.top_p = 0.9F, .seed = seed}), bytes_of(tokens);
      },
      [&](Seed seed) { return sample_probs(runtime, flat, tokens, {.seed = seed}), bytes_of(tokens); },
      [&](Seed seed) { return exponential(runtime, noise, {.seed = seed}), bytes_of(noise); },
      [&](Seed seed) {
        sample_chain(runtime, repeated(row, {8, 0, 1000}), no_tokens, repeated(row, {8, 1, 1000}), chain,
                     {.seed = seed});
        return bytes_of(chain);
      }};
  for (const auto& draw : samplers) {
    EXPECT_EQ(std::set({draw({}), draw({}), draw({}), draw(0)}).size(), 4);
    EXPECT_EQ(draw(-1), draw(UINT64_MAX));
  }
}

// These are what the first release drew.
TEST_P(Defaults, LeaveTheTokensOfASeedAsTheyWere) {
  const Buffer row = upload(f32, std::vector<float>(1000)), tokens = poisoned(i32, {4});
  sample(runtime, repeated(row, {4, 1000}), tokens, {.seed = 0});
  EXPECT_THAT(tokens.download<int>(), ElementsAre(50, 91, 182, 264));
  sample(runtime, repeated(row, {4, 1000}), tokens, {.top_k = 50, .seed = 42, .offset = 7});
  EXPECT_THAT(tokens.download<int>(), ElementsAre(134, 66, 698, 188));
}

TEST_P(Defaults, GiveAChainTheTargetsOddsEvenWithItsDraftsSeed) {
  constexpr std::int64_t kRows = 3000;
  const std::vector odds{0.02F, 0.68F, 0.30F};
  const Buffer draft = upload(f32, std::vector{0.60F, 0.39F, 0.01F}), target = upload(f32, odds);
  const Buffer drafted = poisoned(i32, {kRows}), tokens = poisoned(i32, {kRows, 2});
  sample_probs(runtime, repeated(draft, {kRows, 3}), drafted, {.seed = 0});
  sample_chain(runtime, repeated(draft, {kRows, 1, 3}), Tensor(drafted.data(), device, i32, {kRows, 1}),
               repeated(target, {kRows, 2, 3}), tokens, {.seed = 0});
  Numbers shares(3);
  const std::vector<int> drawn = tokens.download<int>();
  for (std::int64_t row = 0; row < kRows; ++row) shares.at(drawn[2 * row]) += 1.0 / kRows;
  // That is four standard deviations, and half of the bias that shared noise causes.
  EXPECT_TRUE(are_near(shares, {odds.begin(), odds.end()}, 0, 0.035));
}

TEST_P(Defaults, RefuseAnOutputThatOverlapsAnInputOrTheWorkspace) {
  const Buffer a = poisoned(f32, {4, 64}), w = poisoned(f32, {64, 64});
  EXPECT_THAT(error_of([&] { gemm(runtime, a, w, a); }), mentions("gemm: 'y'", "overlaps 'a'"));
  EXPECT_THAT(error_of([&] { runtime.op("gemm").bind({a, w, a}); }), mentions("gemm: 'y'", "overlaps 'a'"));
  const Buffer x = poisoned(f32, {4, 5000}), indices = poisoned(i32, {4, 5000});
  EXPECT_THAT(error_of([&] { topk(runtime, x, 5000, x, indices); }), mentions("'values'", "overlaps 'x'"));
  EXPECT_THAT(error_of([&] { rmsnorm(runtime, x, x, {.residual = &x}); }), mentions("'residual'"));
  const Buffer q = poisoned(i8, {4, 64}), scale = poisoned(f32, {});
  EXPECT_THAT(error_of([&] { quantize(runtime, a, q, scale, {ScaleGroup::kWhole, a.as_workspace()}); }),
              mentions("'x' overlaps the workspace"));
  EXPECT_EQ(bytes_of(a), std::string(a.bytes(), '\xff'));
}

TEST_P(Defaults, RefuseASettingThatWouldDoNothing) {
  const Matrix x(device, f32, {{1, 2, 3}}), y(device, f8_e4m3, 1, 3);
  const Buffer tokens = poisoned(i32, {1}), prompt = upload(i32, std::vector{4});
  const Tensor prompt_mask(prompt.data(), device, i32, {1, 1});
  const Op op = runtime.op("sample");
  const auto penalised = [&](const std::string& name, Arg value, Arg mask = {}) {
    std::vector<Arg> args(op.position("frequency_penalty") + 1);
    args[0] = x, args[1] = tokens, args[op.position("temperature")] = 0;
    args[op.position(name)] = value, args[op.position("prompt_mask")] = mask;
    op(args);
    return tokens.download<int>()[0];
  };
  const auto unused = [](const char* name, const char* needed) {
    return mentions(name, "would do nothing", needed);
  };
  EXPECT_THAT(error_of([&] { penalised("repetition_penalty", 100); }),
              unused("'repetition_penalty'", "has(counts)"));
  EXPECT_THAT(error_of([&] { penalised("presence_penalty", 1, prompt_mask); }),
              unused("'presence_penalty'", "has(counts)"));
  const Buffer one = upload(f32, std::vector{1.0F});
  EXPECT_THAT(error_of([&] { penalised("frequency_penalty", one); }),
              unused("'frequency_penalty'", "has(counts)"));
  EXPECT_EQ(penalised("repetition_penalty", 100, prompt_mask), 1);
  EXPECT_EQ(penalised("repetition_penalty", 1), 2);
  EXPECT_EQ(penalised("presence_penalty", -0.0), 2);

  EXPECT_THAT(error_of([&] { rmsnorm(runtime, x, x, {.weight_offset = 1}); }),
              unused("'weight_offset'", "has(weight)"));
  EXPECT_THAT(error_of([&] { rmsnorm(runtime, x, y, {.scale = 2, .scales = &one}); }),
              unused("'scale'", "fit_scales"));
  const Buffer value = poisoned(f32, {1, 1}), id = poisoned(i32, {1, 1}), totals = poisoned(i32, {2});
  EXPECT_THAT(error_of([&] { topk(runtime, x, 1, value, id, {.next_n = 2}); }),
              unused("'next_n'", "has(lengths)"));
  EXPECT_THAT(error_of([&] {
                moe_sort(runtime, id, 1, tokens, prompt, totals, {.block_size = 1, .weights = &value});
              }),
              unused("'weights'", "has(sorted_weights)"));
}

INSTANTIATE_TEST_SUITE_P(On, Defaults, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
