// Extents that set a dimension, tensors that come together, and conditions on floats.
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/module/config.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

constexpr const char* kSignatureConfig = R"json({
  "schema": 1, "name": "jagged",
  "args": [{"name": "offsets", "in": "i32[B + 1]", "contents": {"offsets": 9}},
           {"name": "table", "in": "f32[2 * P - 1]", "optional": true},
           {"name": "sums", "out": "f32[B, P]", "optional": true, "with": "table"},
           {"name": "step", "scalar": "f32", "default": 1}],
  "require": ["positive(step)"],
  "variants": [{"name": "only", "source": "k.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [1]}}]})json";

std::string signature_mistake(const std::string& from, const std::string& to) {
  return error_of([&] { parse_config(replaced(kSignatureConfig, from, to), "my.json", {}); });
}

class Signature : public ::testing::Test {
 protected:
  void bind(const Assignments& assignments) const {
    const PlaceholderCall call(*module, assignments);
    Frame frame;
    bind_call(*module, call.args(), frame);
  }

  std::shared_ptr<const Module> module = parse_config(kSignatureConfig, "my.json", {});
};

TEST_F(Signature, ARequirementMayReadASpecialisedLetOrGuardOne) {
  module = parse_config(R"json({
    "schema": 1, "name": "m", "args": [{"name": "x", "in": "f32[M, N]"}],
    "let": {"EACH": "M / N"}, "specialize": ["EACH"], "require": ["EACH == 3", "N > 0"],
    "variants": [{"name": "only", "source": "k.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [1]}}]})json",
                        "my.json", {});
  bind({{"M", "6"}, {"N", "2"}});
  EXPECT_THAT(error_of([&] { bind({{"M", "8"}, {"N", "2"}}); }), mentions("EACH == 3"));
  EXPECT_THAT(error_of([&] { bind({{"M", "8"}, {"N", "0"}}); }), mentions("`N > 0`"));
}

TEST_F(Signature, SolvesExtentsForTheirDimensions) {
  Problem problem(*module, {});
  problem.learn(0, {&dtype_named("i32"), {6}});
  EXPECT_FALSE(problem.wants_tensor(2));
  problem.learn(1, {&dtype_named("f32"), {13}});
  EXPECT_TRUE(problem.wants_tensor(2));
  EXPECT_THAT(problem.layout_of(2).shape, ElementsAre(5, 7));
}

TEST_F(Signature, RefusesATensorWithoutItsCompanion) {
  bind({{"B", "0"}});
  bind({{"B", "2"}, {"P", "3"}, {"table", "true"}, {"sums", "true"}});
  EXPECT_THAT(error_of([&] { bind({{"B", "2"}, {"P", "3"}, {"sums", "true"}}); }), mentions("has(table)"));
}

TEST_F(Signature, OnlyAFloatAboveZeroIsPositive) {
  for (const char* step : {"1e-45", "1", "3e38"}) bind({{"B", "1"}, {"step", step}});
  for (const char* step : {"0", "-0", "-1e-45", "-2", "1e-60"})
    EXPECT_THAT(error_of([&] { bind({{"B", "1"}, {"step", step}}); }), mentions("positive(step)")) << step;
}

TEST_F(Signature, NamesMistakesInTheConfig) {
  EXPECT_THAT(signature_mistake("positive(step)", "positive(B)"),
              mentions("/require/0", "'B' is not a float scalar"));
  EXPECT_THAT(signature_mistake(R"("with": "table")", R"("with": "offsets")"),
              mentions("/args/2/with", "optional tensors"));
  EXPECT_THAT(signature_mistake(R"("with": "table")", R"("with": "tabel")"),
              mentions("/args/2/with", "'table'"));
  EXPECT_THAT(signature_mistake("i32[B + 1]", "f32[B + 1]"), mentions("/args/0/contents", "signed integers"));
  EXPECT_THAT(signature_mistake(R"("offsets": 9)", R"("counts_within": "table")"),
              mentions("/contents/counts_within", "earlier"));
}

}  // namespace
}  // namespace kiln::core
