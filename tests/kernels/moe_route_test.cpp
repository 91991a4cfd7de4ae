// moe_route against the pipeline written out in f64.
#include <cmath>
#include <kiln/ops/moe.hpp>
#include <numeric>
#include <set>

#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

using enum ExpertScore;

struct Router {
  const char* name;
  int experts;
  int k;
  ExpertScore score;
  bool biased = false;
  int groups = 1;
  int groups_kept = 1;
  bool renormalize = true;
  float scale = 1;
};

struct Route {
  Numbers ids;
  Numbers weights;
  double margin = HUGE_VAL;  // between the nearest two values that a decision rested on
};

Numbers scores_of(Numbers logits, ExpertScore score) {
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit);
  for (double& x : logits)
    x = std::array{std::exp(x) / sum, 1 / (1 + std::exp(-x)),
                   std::sqrt(std::log1p(std::exp(x)))}[static_cast<int>(score)];
  return logits;
}

std::vector<std::size_t> best_of(const Numbers& values, std::size_t count, double& margin) {
  std::vector<std::size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return std::pair(-values[i], i); });
  for (std::size_t i = 1; i <= count && i < order.size(); ++i) {
    if (const double gap = values[order[i - 1]] - values[order[i]]; gap > 0) margin = std::min(margin, gap);
  }
  order.resize(count);
  return order;
}

Route reference(const Router& router, const Numbers& logits, const Numbers& bias) {
  const Numbers scores = scores_of(logits, router.score);
  Numbers choices = scores;
  if (router.biased) std::ranges::transform(scores, bias, choices.begin(), std::plus());
  const std::ptrdiff_t size = router.experts / router.groups;
  Numbers of_groups;
  for (auto first = choices.begin(); first != choices.end(); first += size) {
    Numbers group(first, first + size);
    std::ranges::sort(group, std::greater());
    of_groups.push_back(router.biased ? group[0] + group[1] : group[0]);
  }
  Route route;
  const std::vector<std::size_t> kept = best_of(of_groups, router.groups_kept, route.margin);
  for (int e = 0; e < router.experts; ++e) {
    if (std::ranges::count(kept, e / size) == 0) choices[e] = -HUGE_VAL;
  }
  for (const std::size_t e : best_of(choices, router.k, route.margin))
    route.ids.push_back(static_cast<double>(e)), route.weights.push_back(scores[e]);
  const double sum = std::reduce(route.weights.begin(), route.weights.end());
  for (double& weight : route.weights) weight *= router.scale / (router.renormalize ? sum : 1);
  return route;
}

class MoeRoute : public OnDevice {
 protected:
  std::vector<Route> run(const Router& router, const Rows& rows, const Numbers& bias = {}, DType dtype = f32,
                         Gaps gaps = {}) const {
    const Buffer biases = upload(f32, std::vector<float>(bias.begin(), bias.end()));
    const Matrix weights(device, f32, rows.size(), router.k, {1, 0});
    const Matrix ids(device, i32, rows.size(), router.k, {2, 1});
    op_for("moe_route")(moe_route_args(Matrix(device, dtype, rows, gaps), router.k, weights, ids,
                                       {router.score, router.biased ? &biases : nullptr, router.groups,
                                        router.groups_kept, router.renormalize, router.scale}));
    std::vector<Route> routes(rows.size());
    std::ranges::transform(ids.rows(), weights.rows(), routes.begin(),
                           [](const Numbers& a, const Numbers& b) { return Route{a, b}; });
    return routes;
  }

  void check(const Router& router, DType dtype, Gaps gaps = {}) {
    SCOPED_TRACE(router.name);
    Rows rows(on_gpu() ? 301 : 21);
    for (Numbers& row : rows) row = rounded_to(dtype, normal_numbers(random, router.experts, 1.5));
    const Numbers bias =
        rounded_to(f32, normal_numbers(random, router.experts, router.score == kSoftmax ? 0.01 : 0.2));
    const std::vector<Route> got = run(router, rows, bias, dtype, gaps);
    std::size_t compared = 0;
    for (std::size_t t = 0; t < rows.size(); ++t) {
      const Route wanted = reference(router, rows[t], bias);
      // A biased choice is rounded to f32, and may go either way within that.
      if (router.biased && wanted.margin < 1e-6) continue;
      ASSERT_EQ(got[t].ids, wanted.ids) << "token " << t;
      ASSERT_TRUE(are_near(got[t].weights, wanted.weights, 4e-6)) << "token " << t;
      ++compared;
    }
    EXPECT_GE(compared, rows.size() * 3 / 4);
  }

  void expect(const Router& router, const Numbers& logits, const Numbers& bias, const Route& wanted) const {
    const Route got = run(router, {logits}, bias)[0];
    EXPECT_EQ(got.ids, wanted.ids) << router.name;
    EXPECT_TRUE(are_near(got.weights, wanted.weights, 1e-4)) << router.name;
  }

  std::mt19937_64 random{3};
};

TEST_P(MoeRoute, FollowsEachModel) {
  check({"DeepSeek-V3", 256, 8, kSigmoid, true, 8, 4, true, 2.5}, f32);
  check({"DeepSeek-V2", 160, 6, kSoftmax, false, 8, 3, false, 16}, bf16);
  check({"DeepSeek-V2-Lite", 64, 6, kSoftmax, false, 1, 1, false}, f16);
  check({"DeepSeek-V4", 256, 6, kSqrtSoftplus, true}, bf16);
  check({"DeepSeek-V4", 384, 6, kSqrtSoftplus, true}, f32);
  check({"Kimi-K2", 384, 8, kSigmoid, true}, bf16);
  check({"Kimi-K3", 896, 16, kSigmoid, true}, f32);
  check({"GLM-5", 256, 8, kSigmoid, true}, bf16);
  check({"Nemotron-3-Super", 512, 22, kSigmoid, true}, f32);
  check({"Qwen3-235B", 128, 8, kSoftmax}, bf16);
  check({"Qwen3-Next", 512, 10, kSoftmax}, bf16);
  check({"Llama 4", 128, 1, kSigmoid, false, 1, 1, false}, bf16);
  check({"gpt-oss-120b", 128, 4, kSoftmax}, bf16);
  check({"Mixtral", 8, 2, kSoftmax}, f16);
}

TEST_P(MoeRoute, TakesAnyCountOfExpertsAndGroupsAtAnyAlignment) {
  check({"one expert", 1, 1, kSoftmax}, f32);
  check({"unaligned", 256, 8, kSigmoid, true, 8, 4}, f32, {1, 1});
  check({"prime", 257, 9, kSoftmax, true}, bf16, {2, 3});
  check({"the most", 1024, 32, kSigmoid, true, 16, 5}, f32);
  check({"odd groups", 21, 6, kSqrtSoftplus, true, 7, 2}, f32);
  check({"more groups than lanes", 390, 32, kSigmoid, true, 130, 70}, f16);
  check({"groups of one", 70, 5, kSoftmax, false, 70, 5}, f32);
}

TEST_P(MoeRoute, AvoidsTheKnownTraps) {
  expect({"bias in the weights, or groups by their best", 4, 2, kSigmoid, true, 2, 1, true, 2.5},
         {3, -3, 1, 0}, {0, 0, 0, 0.4}, {{3, 2}, {1.0154, 1.4846}});
  expect({"groups masked with 0", 4, 2, kSigmoid, true, 2, 1}, {0, 0, 0, 0}, {-0.6, -0.7, -0.8, -0.9},
         {{0, 1}, {0.5, 0.5}});
  expect({"the bias subtracted", 4, 2, kSigmoid, true}, {-17, -18, -19, -20}, {12, 12, 0, 0},
         {{0, 1}, {0.73106, 0.26894}});
}

TEST_P(MoeRoute, RanksABiasedGroupOfOneByThatExpert) {
  const Matrix logits(device, f32, {{0, 1, 2, 7, 3, 6, 5, 4}}), weights(device, f32, 1, 2),
      ids(device, i32, 1, 2);
  const Buffer bias = upload(f32, std::vector<float>(8));
  moe_route(runtime, logits, 2, weights, ids,
            {.score = ExpertScore::kSigmoid, .bias = &bias, .groups = 8, .groups_kept = 4});
  EXPECT_THAT(ids.rows()[0], ElementsAre(3, 5));
}

TEST_P(MoeRoute, RanksNanLastAndSharesTheMassAmongInfinities) {
  const double nan = std::nan("");
  const Router softmax{"softmax", 8, 4, kSoftmax};
  expect(softmax, Numbers(8, nan), {}, {{0, 1, 2, 3}, {0, 0, 0, 0}});
  expect(softmax, Numbers(8, -HUGE_VAL), {}, {{0, 1, 2, 3}, {0, 0, 0, 0}});
  expect(softmax, {nan, 1, 2, HUGE_VAL, 3, HUGE_VAL, 4, 5}, {}, {{3, 5, 1, 2}, {0.5, 0.5, 0, 0}});
  expect(softmax, {nan, nan, -HUGE_VAL, nan, nan, 7, nan, nan}, {}, {{5, 2, 0, 1}, {1, 0, 0, 0}});
  expect({"saturated", 4, 2, kSigmoid}, {20, 30, 40, HUGE_VAL}, {}, {{0, 1}, {0.5, 0.5}});
  expect({"vanished", 4, 3, kSoftmax}, {-300, -200, 0, -150}, {}, {{2, 0, 1}, {1, 0, 0}});
  const Router grouped{"grouped", 4, 2, kSigmoid, true, 2, 1};
  expect(grouped, Numbers(4, nan), {0, 0, 5, 5}, {{0, 1}, {0, 0}});
  expect(grouped, {nan, nan, nan, -3}, {9, 9, 9, 0}, {{3, 2}, {1, 0}});
}

TEST_P(MoeRoute, GivesDistinctIdsAndFiniteWeightsForArbitraryBits) {
  for (const Router& router :
       {Router{"", 256, 8, kSigmoid, true, 8, 4, true, 2e38F}, Router{"", 8, 4, kSoftmax},
        Router{"", 21, 6, kSqrtSoftplus, true, 7, 2, false, 1e30F}}) {
    Rows rows(60);
    for (Numbers& row : rows) row = arbitrary_numbers(random, router.experts);
    for (const Route& route : run(router, rows, arbitrary_numbers(random, router.experts))) {
      EXPECT_EQ(std::set(route.ids.begin(), route.ids.end()).size(), router.k);
      EXPECT_THAT(route.ids, Each(AllOf(::testing::Ge(0), ::testing::Lt(router.experts))));
      EXPECT_THAT(route.weights, Each(AllOf(::testing::Ge(0), ::testing::Lt(HUGE_VAL))));
    }
  }
}

TEST_P(MoeRoute, AppendsSharedExpertsAndNumbersTheSourceRows) {
  const Matrix shared(device, f32, {{0, std::log(3)}, {std::nan(""), HUGE_VAL}}, {8, 0});
  const Matrix weights(device, f32, 2, 4);
  const Matrix source_rows(device, i32, 2, 2);
  moe_route(runtime, Matrix(device, f32, Rows(2, Numbers(8))), 2, weights, Matrix(device, i32, 2, 2),
            {.shared_logits = &shared, .source_rows = &source_rows});
  EXPECT_TRUE(are_near(weights.rows()[0], {0.5, 0.5, 0.5, 0.75}, 1e-6));
  EXPECT_THAT(weights.rows()[1], ElementsAre(0.5, 0.5, 0, 1));
  EXPECT_EQ(source_rows.rows(), (Rows{{0, 2}, {1, 3}}));
}

TEST_P(MoeRoute, NamesIllegalScalarsAndTakesNoTokens) {
  const auto refusal = [&](const Router& router) {
    return error_of([&] { run(router, {Numbers(router.experts)}, Numbers(router.experts)); });
  };
  EXPECT_THAT(refusal({"", 8, 0, kSoftmax}), mentions("'k'"));
  EXPECT_THAT(refusal({"", 64, 33, kSoftmax}), mentions("'k'", "32"));
  EXPECT_THAT(refusal({"", 8, 9, kSoftmax}), mentions("k <= E", "E = 8", "k = 9"));
  EXPECT_THAT(refusal({"", 1025, 2, kSoftmax}), mentions("E <= 1024"));
  EXPECT_THAT(refusal({"", 8, 2, kSoftmax, false, 0}), mentions("'groups'"));
  EXPECT_THAT(refusal({"", 8, 2, kSoftmax, false, 3}), mentions("E % groups"));
  EXPECT_THAT(refusal({"", 8, 2, kSoftmax, false, 2, 0}), mentions("'groups_kept'"));
  EXPECT_THAT(refusal({"", 8, 2, kSoftmax, false, 2, 3}), mentions("groups_kept <= groups"));
  EXPECT_THAT(refusal({"", 8, 3, kSoftmax, false, 4, 1}), mentions("k <= groups_kept * E / groups"));
  moe_route(runtime, Matrix(device, f32, 0, 8), 2, Matrix(device, f32, 0, 2), Matrix(device, i32, 0, 2));
}

INSTANTIATE_TEST_SUITE_P(On, MoeRoute, every_device(), name_of);

using GenericMoeRoute = MoeRoute;

TEST_P(GenericMoeRoute, TakesAnyCountOfExpertsInUpTo32Groups) {
  for (const int groups : {1, 1, 3, 8, 17, 32}) {
    const int size = 2 + odd_size(random, (1024 / groups) - 2);
    check({"drawn", groups * size, 3, groups % 2 == 0 ? kSigmoid : kSoftmax, groups > 1, groups,
           (groups + 1) / 2},
          f32);
  }
  check({"the longest runs", 17 * 60, 32, kSigmoid, true, 17, 5}, f32);
}

INSTANTIATE_TEST_SUITE_P(On, GenericMoeRoute, generic_places(), name_of);

}  // namespace
}  // namespace kiln::test
