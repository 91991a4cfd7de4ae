// --set with ranges and lists.
#include <random>

#include "runtime/deploy/workload.hpp"
#include "runtime/dispatch/problem.hpp"
#include "tests/support/cli.hpp"
#include "tests/support/serving.hpp"

namespace kiln::core {
namespace {

class Ranges : public Cli {
 protected:
  void SetUp() override {
    KILN_NEEDS_CPU_COMPILER();
    write_which_module(folder);
  }

  std::size_t kernels_for(Words words) const {
    words.insert(words.begin(), {"precompile", "--arch", "cpu", "-o", bundle});
    return report(words)["kernels"].size();
  }

  std::string trace_of(const std::vector<TracedCall>& calls) const {
    std::string text;
    for (const TracedCall& call : calls) text += trace_line(call) + '\n';
    return folder.write("calls.jsonl", text);
  }

  std::string bundle = folder / "kernels.kilnb";
};

TEST_F(Ranges, AreBuiltAndCheckedAndTheMissingSizesAreNamed) {
  EXPECT_EQ(kernels_for({"which", "--set", "M=1,8"}), 2);
  const Outcome checked = run({"bundle", "check", bundle, "--set", "M=1..20", "--arch", "cpu"});
  EXPECT_EQ(checked.status, 1);
  EXPECT_THAT(checked.out,
              mentions("M=9..12,14..16", "which on cpu lacks M=2..4,9..12,14..20", "has 2 of the 6"));
  const Words why{"cache", "why", "which", "--bundle", bundle, "--arch", "cpu"};
  EXPECT_THAT(run(why).out, AllOf(::testing::StartsWith("Hit"), mentions("covered: M=1,5..8\n")));
  Words over_a_range = why;
  over_a_range.insert(over_a_range.end(), {"--set", "M=1..6"});
  EXPECT_THAT(run(over_a_range).out,
              AllOf(::testing::StartsWith("Miss"), mentions("missing: M=2..4\n", "ROWS")));
  EXPECT_EQ(kernels_for({"which", "--set", "M=1..20"}), 6);
  EXPECT_EQ(report({"bundle", "check", bundle, "which", "--set", "M=1..32", "--arch", "cpu"})["covered"],
            true);
  const json stats = report({"cache", "stats"});
  EXPECT_EQ(std::pair(stats["hits"], stats["misses"]), std::pair(json(2), json(6)));
}

TEST_F(Ranges, WidenEachRecordedCallThatHasTheDimension) {
  const std::string trace = trace_of({{"which", {}, {{"M", "64"}, {"N", "7"}}},
                                      {"which", {}, {{"M", "1"}, {"N", "8"}}},
                                      {"scale", {}, {{"T", "f32"}, {"N", "3"}}}});
  EXPECT_EQ(kernels_for({"--trace", trace, "--set", "M=1..2"}), 3 + 2 + 1);
  EXPECT_EQ(kernels_for({"--trace", trace, "--set", "scale.N=1..9"}), 3);
  EXPECT_EQ(kernels_for({"--trace", trace, "--set", "M=2"}), 5);
  EXPECT_EQ(kernels_for({"--trace", trace, "--generic"}), 1);
  EXPECT_THAT(run({"bundle", "check", bundle, "--trace", trace, "--set", "M=1..4", "--arch", "cpu"}).out,
              mentions("lacks M=3..4"));
  EXPECT_THAT(refusal({"precompile", "--trace", trace, "--set", "K=1..2"}),
              mentions("no recorded call", "K"));
  EXPECT_THAT(refusal({"precompile", "--trace", trace, "--set", "whish.M=1..2"}),
              mentions("unknown module", "which"));
  EXPECT_THAT(run({"tune", "scale", "--trace", trace, "--set", "N=1..33", "--dry-run"}).out,
              "T=f32 N=16\nT=f32 N=32\nT=f32 N=48\n");
  EXPECT_THAT(run({"tune", "which", "--set", "M=1..5", "--dry-run"}).out,
              "M=1 N=5\nM=2 N=5\nM=4 N=5\nM=8 N=5\n");
  EXPECT_EQ(
      report({"precompile", "which", "--set", "M=1..8", "--arch", "cpu", "--shard", "1/2"})["kernels"].size(),
      2);
}

TEST_F(Ranges, ForTokensUnderTwoNamesDoNotMultiplyWhereOneNameMeansATablesLength) {
  const std::string trace =
      trace_of({{"rope", {}, {{"L", "1"}, {"H", "2"}, {"D", "8"}, {"M", "96"}, {"R", "8"}}}});
  EXPECT_EQ(kernels_for({"--trace", trace, "--set", "M=1..2000", "--set", "L=1..2000"}), 1);
}

TEST_F(Ranges, ThatAreReversedMalformedOrAbsurdAreRefused) {
  for (const auto& [text, reason] : Assignments{{"M=8..1", "reversed"},
                                                {"M=1..", "each end"},
                                                {"M=-3..4", "each end"},
                                                {"M=1..2..3", "each end"},
                                                {"M=1,,2", "between two values"},
                                                {"M=1..1,024", "between two values"},
                                                {"M=0..9223372036854775807", "limit"},
                                                {"M=1,13", "M != 13"},
                                                {"M=13..13", "M != 13"},
                                                {"M=1,x", "whole number"},
                                                {"M=1..4,x", "whole number"}}) {
    EXPECT_THAT(refusal({"precompile", "which", "--arch", "cpu", "--set", text}), HasSubstr(reason)) << text;
  }
  EXPECT_THAT(refusal({"precompile", "which", "--set", "M=1..9999", "--set", "N=1..9999"}),
              mentions("together", "limit"));
  EXPECT_THAT(refusal({"cluster", "slurm", "--", "precompile", "which", "--set", "M=8..1", "-o", bundle}),
              mentions("reversed"));
  EXPECT_THAT(cache_files(), IsEmpty());
}

TEST_F(Ranges, NeverPassOverSizesOrAMistakeInSilence) {
  const std::string trace = trace_of({{"which", {}, {{"M", "12"}, {"N", "7"}}}});
  const auto precompiling = [&](Words words) {
    words.insert(words.begin(), {"precompile", "--arch", "cpu", "--set"});
    return words;
  };
  EXPECT_THAT(run(precompiling({"M=11..14", "which"})).err, mentions("does not take 1 of", "M=13"));
  EXPECT_THAT(run(precompiling({"M=11..14", "--trace", trace})).err, mentions("does not take 1 of", "M=13"));
  EXPECT_THAT(refusal(precompiling({"M=12..13", "--trace", trace})),
              mentions("but the recorded one", "M != 13"));
  EXPECT_THAT(refusal(precompiling({"N=1..4", "--set", "T=f32,fp61", "scale"})), mentions("fp61"));
  EXPECT_THAT(refusal(precompiling({"M=1..2", "--set", "N=7,4O", "--trace", trace})), mentions("4O"));
  EXPECT_THAT(refusal(precompiling({"m=1..2", "which", "--trace", trace})), mentions("size named m"));
}

TEST_F(Ranges, WhyFindsAKernelInEveryLayer) {
  kernels_for({"which"});
  const std::string warm = std::exchange(environment["KILN_CACHE_DIR"], folder / "empty");
  const Words why{"cache", "why", "which", "--arch", "cpu"};
  EXPECT_EQ(report(why)["hit"], false);
  environment["KILN_BUNDLES"] = bundle;
  EXPECT_EQ(report(why)["path"], bundle);
  environment.erase("KILN_BUNDLES");
  environment["KILN_READ_ONLY_CACHES"] = warm;
  EXPECT_THAT(run(why).out, mentions("Hit", warm));
  EXPECT_EQ(report({"bundle", "from-cache", "-o", folder / "other.kilnb"})["entries"], 1);
}

TEST_F(Ranges, AWarmCacheBecomesABundle) {
  environment["KILN_TUNED"] =
      folder.write("t.csv", "module,target,T,N,variant,params\nscale,cpu,f32,3,portable,THREADS=64\n");
  report(running("scale"));
  report({"precompile", "which", "--arch", "cpu"});
  const json written = report({"bundle", "from-cache", "--module", "scale", "-o", bundle});
  EXPECT_EQ(std::pair(written["entries"], written["tuned_rows"]), std::pair(json(1), json(1)));
  environment = {
      {"KILN_BUNDLES", bundle}, {"KILN_CACHE_DIR", folder / "empty"}, {"KILN_MODULE_PATH", folder.path()}};
  EXPECT_EQ(run(running("scale"), install_without_workers()).status, 0);
}

TEST(Widening, KeepsHowEachTensorLiesInMemory) {
  Runtime runtime;
  const Module& gemm = runtime.modules().find("gemm");
  const auto strides_at = [&](const char* recorded_rows, const char* batch, const char* row,
                              const char* rows) {
    const Assignments call{{"B", "2"},  {"M", recorded_rows}, {"N", "8"},
                           {"K", "16"}, {"a_batch", batch},   {"a_row", row}};
    const Assignments changed = PlaceholderCall(gemm, call).resized(gemm, call, {{"M", rows}});
    return *assigned(changed, "a_batch") + ' ' + *assigned(changed, "a_row");
  };
  EXPECT_EQ(strides_at("4", "64", "16", "9"), "144 16");       // packed
  EXPECT_EQ(strides_at("4", "96", "24", "9"), "216 24");       // a slice of wider rows
  EXPECT_EQ(strides_at("4", "16", "32", "9"), "16 32");        // transposed
  EXPECT_EQ(strides_at("4", "1600", "16", "9"), "1600 16");    // the first rows of a larger buffer
  EXPECT_EQ(strides_at("4", "1600", "16", "101"), "3200 16");  // which is outgrown
  EXPECT_EQ(strides_at("4", "0", "16", "9"), "0 16");          // shared by the batches
  EXPECT_EQ(strides_at("1", "16", "1", "9"), "144 16");        // one row, whose stride meant nothing
}

// A range is proved only if it reaches what real calls choose.
TEST(GemmsRange, HasTheKernelOfEveryDrawnSize) {
  Runtime runtime;
  const Target target = Target::parse("sm_90a");
  const Assignments layer{{"T", "bf16"}, {"N", "2880"}, {"K", "1440"}};
  const Workload workload(runtime, {.modules = {"gemm"}, .settings = overridden(layer, {{"M", "1..600"}})},
                          {target});
  std::set<Digest> keys;
  for (const Workload::Kernel* kernel : workload.kernels()) keys.insert(kernel->request.key);
  Runtime other;
  Operator& op = other.open("gemm");
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed): it is to repeat
  for (int i = 0; i < 40; ++i) {
    const PlaceholderCall call(op.module(), overridden(layer, {{"M", std::to_string(1 + (random() % 600))}}));
    EXPECT_TRUE(keys.contains(op.request(call.args(), {target, i % 2 == 0 ? 132 : 114}).key)) << i;
  }
}

}  // namespace
}  // namespace kiln::core
