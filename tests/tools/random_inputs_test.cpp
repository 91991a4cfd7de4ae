// Inputs as a config's `random` describes them, and the tolerance that outputs are held to.
#include "runtime/measure/random_inputs.hpp"

#include <numeric>

#include "runtime/module/config.hpp"
#include "runtime/tune/checker.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;
using ::testing::DoubleNear;
using ::testing::Ge;
using ::testing::Le;

auto module_with(const std::string& args) {
  return parse_config(R"({"schema": 1, "name": "m", "args": [)" + args + R"(], "variants": [{"name": "v",
    "source": "s", "entry": "e", "pass": [], "launch": {"grid": [1], "block": [1]}}]})",
                      "m.json", {});
}

// The rows of an input of 5 x `n`.
template <class Element>
std::vector<std::vector<Element>> rows_of(const std::string& random, std::size_t n) {
  const auto module = module_with(fmt::format(R"({{"name": "x", "in": "{}[5, N]", "random": {}}})",
                                              std::is_integral_v<Element> ? "i32" : "f64", random));
  std::vector<Element> values(5 * n);
  RandomInputs(device_named("cpu"))
      .fill(PackedCall(*module, {{"N", std::to_string(n)}}), 0, reinterpret_cast<char*>(values.data()));
  std::vector<std::vector<Element>> rows;
  for (auto row = values.begin(); row != values.end(); row += n) rows.emplace_back(row, row + n);
  return rows;
}

TEST(RandomInputs, HaveTheStructureThatWasAskedFor) {
  for (const int n : {2, 9, 300}) {
    for (const auto& row : rows_of<int>(R"json({"offsets": "3 * (N - 1)", "longest": 4})json", n)) {
      EXPECT_EQ(row.front(), 0);
      EXPECT_EQ(row.back(), 3 * (n - 1));
      for (int i = 1; i < n; ++i) EXPECT_THAT(row[i] - row[i - 1], AllOf(Ge(0), Le(4)));
    }
    for (const auto& row : rows_of<int>(R"({"permutation": true})", n)) {
      EXPECT_EQ(std::set(row.begin(), row.end()).size(), n);
      EXPECT_THAT(row, Each(AllOf(Ge(0), Le(n - 1))));
    }
    for (const auto& row : rows_of<double>(R"({"probabilities": true})", n))
      EXPECT_THAT(std::reduce(row.begin(), row.end()), DoubleNear(1, 1e-12));
    for (const auto& row : rows_of<int>(R"({"min": -2, "max": "N", "sorted": true})", n))
      EXPECT_TRUE(std::ranges::is_sorted(row) && row.front() >= -2 && row.back() <= n);
  }
  const std::vector<int> small = rows_of<int>(R"({"min": -1, "max": 1})", 300).front();
  EXPECT_THAT(std::set(small.begin(), small.end()), ElementsAre(-1, 0, 1));
  const std::vector<double> normal = rows_of<double>(R"({"mean": 5, "deviation": 0.5})", 10'000).front();
  EXPECT_THAT(std::reduce(normal.begin(), normal.end()) / 10'000, DoubleNear(5, 0.03));
}

TEST(RandomInputs, SayWhyNoneIsValid) {
  const auto problem = [](const char* random) { return error_of([&] { rows_of<int>(random, 3); }); };
  EXPECT_THAT(problem(R"({"offsets": 9, "longest": 4})"),
              mentions("'x'", "2 steps of at most 4 cannot reach 9"));
  EXPECT_THAT(problem(R"({"min": "N", "max": 1})"), mentions("no value lies from 3 to 1"));
  EXPECT_THAT(problem(R"({"max": 4294967296})"), mentions("does not fit in i32"));
  EXPECT_THAT(problem(R"({"probabilities": true})"), mentions("m.json", "only floats"));
  EXPECT_THAT(problem(R"({"offsets": 9, "mean": 4})"), mentions("mean", "longest"));
}

TEST(Tolerance, GrowsWithTheLengthOfASumUnlessTheConfigStatesIt) {
  const auto module = module_with(R"({"name": "x", "in": "f32[M, K]"}, {"name": "y", "out": "f32[M]"},
    {"name": "z", "out": "bf16[M]"}, {"name": "i", "out": "i32[M]"}, {"name": "s", "out": "f32[M]", "tolerance": 0.5})");
  const PackedCall call(*module, {{"M", "100000"}, {"K", "4096"}});
  EXPECT_EQ(tolerance_for(call, 1).own, (2 + (8 * 64)) * 0x1p-23);
  EXPECT_EQ(tolerance_for(call, 2).own, (2 * 0x1p-7) + (8 * 64 * 0x1p-23));
  EXPECT_EQ(tolerance_for(call, 2).typical, 0x1p-7 + (8 * 64 * 0x1p-23));
  EXPECT_EQ(tolerance_for(call, 3).own, 0);
  EXPECT_EQ(tolerance_for(call, 4).typical, 0.5);
}

}  // namespace
}  // namespace kiln::core
