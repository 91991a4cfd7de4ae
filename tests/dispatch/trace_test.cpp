// What a trace says of a call, and that it is enough to choose the same kernel again.
#include <kiln/kiln.hpp>
#include <random>

#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

constexpr const char* kTracedConfig = R"json({
  "schema": 1, "name": "picky", "types": {"T": ["f32", "f16"]},
  "args": [{"name": "x", "in": "T[M, N]", "strides": ["ld"]}, {"name": "bias", "in": "f32[N]", "optional": true},
           {"name": "k", "scalar": "i32"}, {"name": "way", "choice": ["up", "down"]}, {"name": "step", "scalar": "i64"},
           {"name": "scale", "scalar": "f32"}],
  "let": {"BIASED": "has(bias)", "K": "min(next_pow2(k), 4)"}, "specialize": ["BIASED", "K"],
  "variants": [
    {"name": "wide", "targets": ["cuda"], "when": "alignment(x) >= 16 && ld % 4 == 0", "source": "k.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [1]}},
    {"name": "tall", "when": "M > 4 && way == way_down", "source": "k.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [1]}},
    {"name": "any", "source": "k.cu", "entry": "k", "pass": ["step"], "launch": {"grid": [1], "block": [1]}}]})json";

std::vector<TracedCall> calls_in(const std::string& text) {
  std::vector<TracedCall> calls;
  parse_trace(text, "t", [&](const TracedCall& traced) { calls.push_back(traced); });
  return calls;
}

TEST(Trace, ChoosesOnAnyTargetWhatTheRecordedCallWould) {
  const TempDir folder;
  Runtime runtime(RuntimeOptions{.record = folder / "trace"}.view());
  runtime.modules().add(kTracedConfig, SourceTree(std::vector<SourceFile>{{"k.cu", ""}}));
  Operator& op = runtime.open("picky");
  alignas(256) std::array<float, 64> memory{};
  std::mt19937 random(7);
  const auto pick = [&](int choices) { return static_cast<int>(random() % choices); };
  std::set<const Plan*> plans;
  for (int i = 0; i < 200; ++i) {
    fs::remove(folder / "trace");
    const Tensor x(&memory[pick(9)], kiln::Device::cpu(), pick(2) == 0 ? f32 : f16, {1 + i, 3},
                   {3 + pick(3), 1});
    const Tensor bias(memory.data(), kiln::Device::cpu(), f32, {3});
    std::array<kiln_arg, 6> args{
        Arg(x), pick(2) == 0 ? Arg() : Arg(bias), Arg(pick(6)), Arg(pick(2)), Arg(i), Arg(0.5)};
    op.query(args);
    args[4] = Arg(-i);
    op.query(args);
    const std::vector<TracedCall> traced = calls_in(contents_of(folder / "trace"));
    ASSERT_EQ(traced.size(), 1);
    for (const char* target : {"sm_90a", "gfx942"}) {
      const Plan& plan = op.choose(args, {Target::parse(target)}).plan;
      ASSERT_EQ(&op.choose(PlaceholderCall(op.module(), traced[0].call).args(), {Target::parse(target)}).plan,
                &plan)
          << trace_line(traced[0]);
      plans.insert(&plan);
    }
  }
  EXPECT_GT(plans.size(), 40);
}

TEST(Trace, StandsForEveryMixOfAlignmentsThatSelectsAnotherKernel) {
  constexpr int kTensors = 40;
  Assignments call{{"N", "8"}};
  for (int i = 0; i < kTensors; ++i) call.emplace_back(fmt::format("alignment(t{})", i), "8");
  const std::array<int, 4> kernels{};
  std::set<Selection> reached;
  int visits = 0;
  for_each_alignment(call, [&](const Assignments& mix) {
    const auto is_aligned = [&](const char* name) { return *assigned(mix, name) == "256" ? 1U : 0U; };
    ++visits;
    return *reached.insert({&kernels[is_aligned("alignment(t7)") + (2 * is_aligned("alignment(t33)"))]})
                .first;
  });
  EXPECT_EQ(reached.size(), kernels.size());
  EXPECT_LT(visits, 10 * kTensors);
}

// Traces that users already have must keep opening, so this line never changes.
TEST(Trace, VersionOneIsExactlyThisHoweverItWasSaved) {
  const std::string line =
      R"j({"kiln_trace":1,"module":"m","variant":"v","params":{"P":-2},"call":{"T":"f32","alignment(x)":"4"}})j";
  for (const std::string& text :
       {line, "\xef\xbb\xbf\r\n" + line + "\r\n\r\n", replaced(line, "\"4\"", " 4 ") + '\n'}) {
    const std::vector<TracedCall> calls = calls_in(text);
    ASSERT_EQ(calls.size(), 1);
    EXPECT_EQ(trace_line(calls[0]), line);
  }
  EXPECT_THAT(error_of([&] { calls_in(line + '\n' + replaced(line, ":1,", ":2,\"new\":0,")); }),
              mentions("t:2", "format version 2"));
  EXPECT_THAT(error_of([&] { calls_in(line + std::string(70000, 'x')); }), mentions("limit is 65536"));
}

}  // namespace
}  // namespace kiln::core
