// Configs that share: include, functions, extends, hooks, cost and calls, and what is refused of each.
#include <kiln/kiln.hpp>

#include "runtime/base/text.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "runtime/tune/space.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

constexpr const char* kOneTensor = R"("args": [{"name": "x", "in": "f32[N]"}])";
constexpr const char* kOneLaunch =
    R"("source": "k.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [32]})";

class Composing : public ::testing::Test {
 protected:
  Composing() { folder.write("k.cu", ""); }

  void write(const std::string& path, const std::string& keys) const {
    folder.write(path, R"({"schema": 1, )" + keys + "}");
  }

  // With one tensor and one variant, unless the keys say otherwise.
  void write_module(const std::string& name, const std::string& keys) const {
    const auto unless_given = [&](const char* key, const std::string& text) {
      return keys.find(key) == std::string::npos && !keys.starts_with("\"extends\"") ? ", " + text : "";
    };
    write(name + ".json",
          fmt::format(
              R"("name": "{}", {}{}{})", name, keys, unless_given("\"args\": [", kOneTensor),
              unless_given("\"variants\"", fmt::format(R"("variants": [{{"name": "v", {}}}])", kOneLaunch))));
  }

  Operator& open(const std::string& name, const Overrides& overrides = {}) {
    runtime = std::make_unique<Runtime>(RuntimeOptions{.module_path = folder.path(), .tuned = tuned}.view());
    return runtime->open(name, overrides);
  }

  std::string refusal(const std::string& keys) {
    write_module("m", keys);
    return error_of([&] { open("m"); });
  }

  // The variant and the parameters that a call gets.
  std::string choice(const std::string& name, const Assignments& call = {{"N", "8"}},
                     int multiprocessors = 132, const Overrides& overrides = {}) {
    Operator& op = open(name, overrides);
    const Overrides chosen = choice_of(
        op.choose(PlaceholderCall(op.module(), call).args(), {Target::parse("sm_90a"), multiprocessors})
            .plan);
    std::string text = chosen.variant;
    for (const auto& [parameter, value] : chosen.params) text += fmt::format(" {}={}", parameter, value);
    return text;
  }

  static std::string variant_with(const std::string& keys) {
    return fmt::format(R"("variants": [{{"name": "v", {}, {}}}])", kOneLaunch, keys);
  }

  TempDir folder;
  std::string tuned;
  std::unique_ptr<Runtime> runtime;
};

TEST_F(Composing, AnIncludeGivesFunctionsLetsAndTemplatesAndIsReadOnce) {
  write("lib/base.json",
        R"json("functions": {"twice(n)": "2 * n"}, "let": {"A": 1, "B": 2}, "require": ["N < 100"])json");
  folder.write("lib/beside.cu", "");
  write(
      "lib/more.json",
      R"json("include": ["base.json", "kiln/tensors.json"], "args": [{"name": "x", "in": "f32[N]"}, {"name": "unused", "in": "f32[Q]"}],
      "variants": [{"name": "shared", "source": "beside.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [1]},
                    "tune": {"P": {"values": [8, 12, 16], "default": "round_up(twice(A + B), 4)"}}}])json");
  write_module("m", R"("include": ["lib/more.json", "lib/base.json"], "let": {"B": 4},
                       "args": ["x", {"name": "y", "extends": "x", "optional": true}], "variants": ["shared"])");
  EXPECT_EQ(choice("m"), "shared P=12");
  const Module& module = open("m").module();
  EXPECT_THAT(names_of(module.args), ElementsAre("x", "y"));
  EXPECT_TRUE(module.variants[0].sources.read(module.variants[0].source).has_value());
  EXPECT_THAT(error_of([&] { choice("m", {{"N", "100"}}); }), mentions("N < 100"));
}

TEST_F(Composing, AnIncludeBesideItsUserIsNoProblemToASurvey) {
  folder.write("shared.json", "\xef\xbb\xbf// Saved on Windows.\r\n{\"schema\": 1, \"let\": {\"A\": 1}}\r\n");
  write_module("z", R"("include": ["shared.json"])");
  open("z");
  EXPECT_THAT(runtime->modules().survey().problems, IsEmpty());
}

TEST_F(Composing, AVariantIsAChangeToAnother) {
  write_module("m", fmt::format(R"json("variants": [
      {{"name": "small", "extends": "base", "when": "N < 10", "tune": {{"P": {{"default": 2}}, "Q": null}}, "require": ["P != 3"]}},
      {{"name": "base", {}, "tune": {{"P": {{"values": [1, 2, 3, 4]}}, "Q": {{"values": [7]}}}}, "require": ["P != 4"]}}])json",
                                kOneLaunch));
  EXPECT_EQ(choice("m"), "small P=2");
  EXPECT_EQ(choice("m", {{"N", "10"}}), "base P=1 Q=7");
  for (const int value : {3, 4})
    EXPECT_THAT(error_of([&] { choice("m", {{"N", "8"}}, 132, {"small", {{"P", value}}}); }),
                mentions(fmt::format("P != {}", value)));
}

TEST_F(Composing, AnExtensionKeepsWhatItsBaseChangedAndMayBuildOnItsOwnChanges) {
  write("lib/common.json", R"("let": {"A": 1}, "variants": [{"name": "small", "when": "N < 10"}])");
  write_module("base", R"("include": ["lib/common.json"], "let": {"A": 2}, )" +
                           variant_with(R"("tune": {"P": {"values": [1, 2], "default": "A"}})"));
  write_module("m", R"("extends": "base", "include": ["lib/common.json"], "let": {"absent": null},
                       "variants": [{"name": "v", "tune": {"Q": {"values": [7]}}}, {"name": "w", "extends": ["v", "small"]}])");
  EXPECT_EQ(choice("m"), "w P=2 Q=7");
  EXPECT_EQ(choice("m", {{"N", "10"}}), "v P=2 Q=7");
}

TEST_F(Composing, WhatWouldSilentlyMeanSomethingElseIsRefused) {
  const auto calling_gemm = [&](const std::string& more) {
    return refusal(R"("args": [{"name": "x", "in": "f32[N, N]"}, {"name": "y", "out": "f32[N, N]"}],
                      "variants": [{"name": "v", "steps": [{"call": "gemm", "args": {"a": "x", "w": "x", "y": "y", )" +
                   more + "}}]}]");
  };
  EXPECT_THAT(calling_gemm(R"("a_scale": "1 / N")"), mentions("/args/a_scale", "would be rounded"));
  EXPECT_THAT(calling_gemm(R"("activation": "rellu")"), mentions("/args/activation", "relu"));
  EXPECT_THAT(refusal(R"("extends": "gemm", "types": {"T": ["f16"]})"),
              mentions("the built-in gemm", "/cases/0/T"));
}

TEST_F(Composing, AnExtendedBuiltInKeepsItsDefaultsAndItsRowsButNoLibrary) {
  tuned = folder.write(
      "rows.csv",
      "module,target,T,M,N,K,variant,params\ngemm,sm_90,bf16,16,72,64,mma,TILE_M=32 TILE_N=128\n");
  write_module("mine",
               R"("extends": "gemm", "args": [{"name": "table", "in": "f32[N, R]", "optional": true}])");
  for (const char* rows : {"16", "3000"}) {
    const Assignments call{{"T", "bf16"}, {"M", rows}, {"N", rows[0] == '1' ? "72" : "4000"}, {"K", "64"}};
    EXPECT_EQ(choice("mine", overridden(call, {{"table", "true"}, {"R", "3"}})), choice("gemm", call));
    EXPECT_THAT(choice("mine", call), ::testing::StartsWith(rows[0] == '1' ? "mma TILE_M=32" : "persistent"));
  }
  EXPECT_THAT(names_of(open("mine").module().variants), Not(::testing::Contains("cublaslt")));
}

TEST_F(Composing, TheCheapestLegalCandidateIsTheDefaultForEachSizeAndGpu) {
  write_module(
      "m",
      variant_with(
          R"json("tune": {"TILE": {"values": [8, 4, 2, 1]}, "OTHER": {"values": [5, 6], "default": 6}}, "require": ["TILE > 1"],
                                    "cost": "cdiv(cdiv(N, TILE), device.multiprocessors) * (TILE + 1)")json"));
  EXPECT_EQ(choice("m", {{"N", "100"}}), "v OTHER=6 TILE=2");
  EXPECT_EQ(choice("m", {{"N", "528"}}), "v OTHER=6 TILE=4");
  EXPECT_EQ(choice("m", {{"N", "528"}}, 114), "v OTHER=6 TILE=8");
  EXPECT_EQ(choice("m", {{"N", "100"}}, 132, {"v", {{"TILE", 8}}}), "v OTHER=6 TILE=8");
}

TEST_F(Composing, ACostChoosesAmongWhatIsPreferredUnlessThatIsNothing) {
  write_module(
      "m",
      variant_with(
          R"json("tune": {"A": {"values": [1, 2, 4]}, "B": {"values": [1, 2]}}, "preferred": "A * B == 2",
                                        "cost": "cdiv(N, 4) / A + cdiv(N, 4) % 2 * 100 / B")json"));
  EXPECT_EQ(choice("m", {{"N", "64"}}), "v A=2 B=1");
  EXPECT_EQ(choice("m", {{"N", "65"}}), "v A=1 B=2");
  EXPECT_EQ(choice("m", {{"N", "61"}}), "v A=2 B=1");
  EXPECT_EQ(choice("m", {{"N", "65"}}, 132, {"v", {{"A", 4}}}), "v A=4 B=2");
}

TEST_F(Composing, WhatIsPrecompiledForATargetServesEveryNumberOfMultiprocessors) {
  const Target target = Target::parse("sm_90a");
  for (const auto& [name, call] : {std::pair<const char*, Assignments>(
                                       "gemm", {{"T", "bf16"}, {"M", "500"}, {"N", "6000"}, {"K", "520"}}),
                                   {"topk", {{"T", "f32"}, {"B", "250"}, {"N", "200"}, {"k", "9"}}}}) {
    Operator& op = open(name);
    const PlaceholderCall placeholder(op.module(), call);
    std::set<Digest> bundled;
    for (const Destination& destination : op.destinations_for(target))
      bundled.insert(op.request(placeholder.args(), destination).key);
    EXPECT_GT(bundled.size(), 1) << name;
    for (int count = 1; count <= 160; ++count)
      ASSERT_TRUE(bundled.contains(op.request(placeholder.args(), {target, count}).key))
          << name << ' ' << count;
  }
}

TEST_F(Composing, AMissingOrCircularIncludeIsNamedWithItsFileAndPointer) {
  EXPECT_THAT(refusal(R"("include": ["kiln/tensors.json", "absent.json"])"),
              mentions("m.json", "/include/1", "no file", "absent.json"));
  write("lib/a.json", R"("include": ["b.json"])");
  write("lib/b.json", R"("include": ["../lib/a.json"])");
  EXPECT_THAT(refusal(R"("include": ["lib/a.json"])"),
              mentions("b.json", "/include/0", "include each other"));
  write("lib/wrong.json", R"("let": {"A": "N +"})");
  EXPECT_THAT(refusal(R"("include": ["lib/wrong.json"])"), mentions("wrong.json", "/let/A"));
  folder.write("lib/broken.json", "{,}");
  EXPECT_THAT(refusal(R"("include": ["lib/broken.json"])"), mentions("/include/0", "broken.json", "line 1"));
  folder.write("lib/newer.json", R"({"schema": 2})");
  EXPECT_THAT(refusal(R"("include": ["lib/newer.json"])"),
              mentions("newer.json", "/schema", "reads schema 1"));
}

TEST_F(Composing, SoIsAMissingOrCircularExtendsOrCall) {
  EXPECT_THAT(refusal(R"("variants": [{"name": "a", "extends": "absent"}])"),
              mentions("m.json", "/variants/0/extends", "absent"));
  EXPECT_THAT(refusal(R"("variants": [{"name": "a", "extends": "b"}, {"name": "b", "extends": "a"}])"),
              mentions("m.json", "/extends", "extends itself"));
  EXPECT_THAT(refusal(R"("extends": "gemn")"), mentions("m.json", "/extends", "gemm"));
  write_module("other", R"("extends": "m")");
  EXPECT_THAT(refusal(R"("extends": "other")"), mentions("other.json", "/extends", "m -> other -> m"));
  const auto calling = [](const char* name) {
    return fmt::format(R"("variants": [{{"name": "v", "steps": [{{"call": "{}", "args": {{"x": "x"}}}}]}}])",
                       name);
  };
  write_module("other", calling("m"));
  EXPECT_THAT(refusal(calling("other")),
              mentions("other.json", "/variants/0/steps/0/call", "m -> other -> m"));
  EXPECT_THAT(refusal(calling("rmsnorm")), mentions("m.json", "/variants/0/steps/0/args", "y"));
  EXPECT_THAT(refusal(replaced(calling("rmsnorm"), R"("x": "x")", R"("x": "x", "y": "x")")),
              mentions("/args/y", "only an input"));
}

TEST_F(Composing, SoAreMistakesInFunctionsAndHooks) {
  EXPECT_THAT(refusal(R"json("functions": {"f(n)": "g(n)", "g(n)": "f(n) + 1"})json"),
              mentions("m.json", "/functions/f(n)", "f -> g -> f"));
  EXPECT_THAT(refusal(R"json("functions": {"f(n)": "n + N"}, "let": {"A": "f(1)"})json"),
              mentions("/let/A", "/functions/f(n)", "'N'"));
  EXPECT_THAT(refusal(R"json("functions": {"f(n)": "n"}, "let": {"A": "f(1, 2)"})json"),
              mentions("/let/A", "f"));
  EXPECT_THAT(refusal(R"json("functions": {"min(n)": "n"})json"), mentions("/functions/min(n)", "already"));
  EXPECT_THAT(refusal(R"("hooks": {"score": "absent.cuh"})"),
              mentions("m.json", "/hooks/score", "absent.cuh"));
  EXPECT_THAT(refusal(R"("extends": "rmsnorm", "hooks": {"score": "k.cu"})"),
              mentions("/hooks/score", "rmsnorm has no hook"));
}

TEST_F(Composing, WhatGrowsPastALimitIsRefused) {
  const auto list = [](int count, const auto& item) {
    std::vector<std::string> items(count);
    for (int i = 0; i < count; ++i) items[i] = item(i);
    return join(items, ", ");
  };
  for (int i = 0; i < 70; ++i) {
    write(fmt::format("lib/deep{}.json", i), fmt::format(R"("include": ["deep{}.json"])", i + 1));
    write(fmt::format("lib/wide{}.json", i), R"("doc": "")");
    if (i < 12) write_module(fmt::format("m{}", i), fmt::format(R"("extends": "m{}")", i + 1));
  }
  EXPECT_THAT(refusal(R"("include": ["lib/deep0.json"])"), mentions("limit of 8"));
  EXPECT_THAT(
      refusal("\"include\": [" + list(70, [](int i) { return fmt::format("\"lib/wide{}.json\"", i); }) + "]"),
      mentions("limit of 64"));
  EXPECT_THAT(refusal(R"("extends": "m0")"), mentions("limit of 8"));

  const auto doubling = [&](int depth, int calls) {
    return "\"functions\": {" +
           list(depth,
                [&](int i) {
                  return fmt::format(
                      R"json("f{}(n)": "{}")json", i,
                      i + 1 == depth ? "n" : join(std::vector(calls, fmt::format("f{}(n)", i + 1)), " * "));
                }) +
           R"json(}, "let": {"A": "f0(1)"})json";
  };
  EXPECT_THAT(refusal(doubling(9, 1)), mentions("/functions/", "limit of 8"));
  EXPECT_THAT(refusal(doubling(8, 20)), mentions("/let/A", "limit of"));

  const std::string large = R"({"name": "large", "let": {)" +
                            list(5000, [](int i) { return fmt::format("\"A{}\": 1", i); }) + "}}, ";
  EXPECT_THAT(
      refusal("\"variants\": [" + large +
              list(100, [](int i) { return fmt::format(R"({{"name": "v{}", "extends": "large"}})", i); }) +
              "]"),
      mentions("/extends", "limit of 100000 values"));
  const std::string values = "{\"values\": [" + list(101, [](int i) { return std::to_string(i); }) + "]}";
  EXPECT_THAT(
      refusal(variant_with(fmt::format(R"("tune": {{"A": {0}, "B": {0}}}, "cost": "A + B")", values))),
      mentions("/cost", "limit of 10000"));
}

}  // namespace
}  // namespace kiln::core
