// Record, precompile, check, merge and serve.
#include <sys/stat.h>

#include <deque>
#include <kiln/kiln.hpp>

#include "runtime/base/text.hpp"
#include "runtime/dispatch/calls.hpp"
#include "tests/support/cli.hpp"

namespace kiln::core {
namespace {

class Deployment : public Cli {
 protected:
  void SetUp() override { KILN_NEEDS_CPU_COMPILER(); }

  void record(const std::vector<Words>& runs) {
    environment["KILN_RECORD"] = trace;
    for (const Words& more : runs) report(running("scale", more));
    environment.erase("KILN_RECORD");
  }

  // From here on there is only the bundle.
  void serve() {
    program = install_without_workers();
    environment["KILN_BUNDLES"] = bundle;
    environment["KILN_CACHE_DIR"] = folder / "empty";
  }

  Outcome served(const Words& more = {}) const { return run(running("scale", more), program); }

  std::string trace = folder / "calls.jsonl";
  std::string bundle = folder / "kernels.kilnb";
  std::string program;
};

TEST_F(Deployment, WhatWasRecordedOnTheCpuIsServedOnEitherVendorWithNoCompiler) {
  KILN_NEEDS_NVRTC();
  KILN_NEEDS_HIPRTC();
  record({{}, {"--param", "THREADS=64"}});
  EXPECT_THAT(contents_of(trace), Not(HasSubstr("cpu")));
  use_stand_in("90,86");
  environment["STAND_IN_AMD_GPUS"] = "gfx942:sramecc+:xnack-";
  environment["STAND_IN_FORBIDDEN"] = "1";
  EXPECT_EQ(report({"precompile", "--trace", trace, "--arch", "sm_90a,sm_80,gfx942,cpu", "-o",
                    bundle})["bundle"]["entries"],
            8);
  EXPECT_EQ(report({"bundle", "check", bundle, "--trace", trace, "--arch", "sm_89,gfx942:xnack+"})["kernels"],
            4);
  EXPECT_EQ(report({"cache", "ls", "--bundle", bundle, "--target", "hip"}).size(), 2);
  environment.erase("STAND_IN_FORBIDDEN");
  serve();
  for (const char* each : {"cuda:0", "cuda:1", "hip:0", "cpu"}) {
    device = each;
    const json outcome = json::parse(served({"--param", "THREADS=64", "--json"}).out);
    EXPECT_EQ(std::pair(outcome["compiles"], outcome["bundle_hits"]), std::pair(json(0), json(1))) << each;
  }
  EXPECT_THAT(written("y"), ElementsAre(3, 5, 7));
  EXPECT_FALSE(fs::exists(folder / "empty"));
}

TEST_F(Deployment, AMissNamesTheKernelAndACommandThatBuildsIt) {
  record({{}, {"--param", "THREADS=64"}});
  report({"precompile", "scale", "--arch", "cpu", "-o", bundle});
  const Outcome check = run({"bundle", "check", bundle, "--trace", trace, "--arch", "cpu"});
  EXPECT_EQ(check.status, 1);
  const std::string key = report({"render", "scale", "--arch", "cpu", "--param", "THREADS=64"})["key"];
  EXPECT_THAT(check.out, mentions(key, "T=f32 N=3", "has 1 of the 2"));
  EXPECT_THAT(
      run({"cache", "why", "scale", "--arch", "cpu", "--param", "THREADS=64", "--bundle", bundle}).out,
      mentions("THREADS"));

  serve();
  const Outcome miss = served({"--param", "THREADS=64"});
  EXPECT_EQ(miss.status, 1);
  EXPECT_THAT(miss.err, mentions("scale.cu (variant portable) for cpu", key, "KILN_JIT is off"));
  const std::size_t advice = miss.err.find("precompile scale"), output = miss.err.find(" -o ", advice);
  EXPECT_EQ(trimmed(miss.err.substr(output)), "-o " + core::shell_word(environment["KILN_BUNDLES"]));
  Words command = split(miss.err.substr(advice, output - advice), ' ');
  command.insert(command.end(), {"-o", folder / "more.kilnb"});
  environment["KILN_CACHE_DIR"] = folder / "cache";
  environment["KILN_BUNDLES"] += ':' + command.back();
  report(command);
  environment["KILN_CACHE_DIR"] = folder / "empty";
  EXPECT_EQ(served({"--param", "THREADS=64"}).status, 0);
}

TEST_F(Deployment, TheAdviceOfAMissAddsWhatTheBundlesOwnRowSelectsAndKeepsTheRest) {
  environment["KILN_TUNED"] =
      folder.write("t.csv", "module,target,T,N,variant,params\nscale,cpu,f32,3,portable,THREADS=256\n");
  report({"precompile", "scale", "--set", "N=1000", "--arch", "cpu", "-o", bundle});
  environment.erase("KILN_TUNED");
  fs::permissions(bundle, fs::perms{0664});
  serve();
  const std::string miss = served().err;
  Words advice = split(trimmed(miss.substr(miss.find("precompile scale"))), ' ');
  advice.resize(std::ranges::find(advice, "-o") - advice.begin());
  advice.insert(advice.end(), {"-o", bundle});
  const json written = report(advice)["bundle"];
  EXPECT_EQ(written["kept"], 2);
  EXPECT_EQ(written["entries"], 3);
  EXPECT_EQ(fs::status(bundle).permissions(), fs::perms{0664});
  environment["KILN_CACHE_DIR"] = folder / "another";
  EXPECT_EQ(json::parse(served({"--json"}).out)["params"]["THREADS"], 256);
}

TEST_F(Deployment, MergingAddsToItsOutputAndBuildingAgainMendsAnEntry) {
  const auto build = [&](const std::string& type, const std::string& to) {
    return Words{"precompile", "scale", "--set", "T=" + type, "--arch", "cpu", "-o", to};
  };
  report(build("f32", bundle));
  std::string flipped = contents_of(bundle);
  flipped[flipped.size() - 9] ^= 1;
  folder.write(bundle, flipped);
  report(build("f16", folder / "more"));
  const Words merging{"bundle", "merge", folder / "more", "-o", bundle};
  EXPECT_THAT(refusal(merging, 1), mentions("checksum", "build that kernel too"));
  report(build("f32", bundle));
  EXPECT_EQ(report(merging)["entries"], 2);
  EXPECT_EQ(report({"cache", "verify", "--bundle", bundle})["checked"], 2);
}

TEST_F(Deployment, ATraceOfPoorlyAlignedTensorsServesAlignedOnesToo) {
  folder.write(
      "scale.json",
      replaced(
          kScaleConfig, R"("variants")",
          R"json("let": {"WIDE_X": "alignment(x) >= 16", "WIDE_Y": "alignment(y) >= 16"}, "specialize": ["WIDE_X", "WIDE_Y"], "variants")json"));
  const std::string call =
      R"json({"kiln_trace":1,"module":"scale","call":{"T":"f32","N":"3","alignment(x)":"8","alignment(y)":"4"}})json";
  folder.write(trace, call);
  report({"precompile", "scale", "--set", "T=f32", "--set", "alignment(x)=8", "--set", "alignment(y)=4",
          "--arch", "cpu", "-o", bundle});
  const Words checking{"bundle", "check", bundle, "--trace", trace, "--arch", "cpu"};
  EXPECT_THAT(run(checking).out, mentions("has 1 of the 4"));
  report({"precompile", "--trace", trace, "--arch", "cpu", "-o", bundle});
  report(checking);
  serve();
  EXPECT_EQ(served().status, 0);

  Runtime runtime(RuntimeOptions{.cache_dir = folder / "cache", .module_path = folder.path()}.view());
  warm_up(runtime, {.traces = {trace}}, device_named("cpu"));
  runtime.wait();
  EXPECT_EQ(runtime.store().stats().disk_hits, 4);
}

TEST_F(Deployment, ABundleIsServedInSilenceWhereItsRowsAreForAnotherTarget) {
  environment["KILN_TUNED"] =
      folder.write("t.csv", "module,target,T,N,variant,params\nscale,cpu:wave64,f32,3,portable,THREADS=64\n");
  report({"precompile", "scale", "--arch", "cpu:wave64,cpu", "-o", bundle});
  environment.erase("KILN_TUNED");
  serve();
  const Outcome outcome = served();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
}

TEST_F(Deployment, ManyRanksRecordEachRequestOnce) {
  specialize_scale();
  environment["KILN_RECORD"] = trace;
  std::deque<Process> ranks;
  for (int rank = 0; rank < 24; ++rank)
    ranks.emplace_back(command(running("scale", {"--set", fmt::format("a={}", rank % 4)})), environment);
  for (Process& rank : ranks) EXPECT_EQ(rank.wait().status, 0);
  Words expected;
  for (int a = 0; a < 4; ++a)
    expected.push_back(fmt::format(
        R"({{"kiln_trace":1,"module":"scale","variant":"","params":{{}},"call":{{"T":"f32","N":"3","a":"{}"}}}})",
        a));
  EXPECT_THAT(split(contents_of(trace), '\n'), ::testing::UnorderedElementsAreArray(expected));
}

TEST_F(Deployment, RecordingSurvivesATornLineAndSparesAFileThatIsNoTrace) {
  folder.write(trace, R"({"kiln_trace":1,"modu)");
  record({{}});
  const Outcome outcome = run({"precompile", "--trace", trace, "--arch", "cpu"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, mentions(trace + ":1", "cut short"));
  EXPECT_THAT(outcome.out, mentions("scale"));
  report({"precompile", "--trace", trace, "--arch", "cpu", "-o", bundle});
  EXPECT_THAT(refusal({"bundle", "check", bundle, "--trace", trace, "--arch", "cpu"}, 1),
              mentions("cannot be checked"));
  environment["KILN_RECORD"] = folder.write("notes.txt", "mine\n");
  EXPECT_THAT(run(running("scale")).err, mentions("cannot record", "something other than a trace"));
  EXPECT_EQ(contents_of(folder / "notes.txt"), "mine\n");
  EXPECT_THAT(refusal({"precompile", "--trace", folder / "notes.txt", "--arch", "cpu"}),
              mentions("notes.txt:1", "not a line of a Kiln trace"));
  EXPECT_THAT(refusal({"precompile", "--trace", trace, "--arch", "cpu", "-o", trace}),
              mentions("would be lost"));
}

TEST_F(Deployment, TheSameInputsGiveTheSameBytesShardedOrNot) {
  environment["KILN_TUNED"] =
      folder.write("t.csv", "module,target,T,N,variant,params\nscale,cpu,f16,9,portable,THREADS=256\n");
  const auto build = [&](const std::string& name, const Words& more) {
    environment["KILN_CACHE_DIR"] = folder / (name + " cache");
    Words words{"precompile", "scale", "--arch", "cpu,cpu:wave64", "-o", folder / name};
    words.insert(words.end(), more.begin(), more.end());
    return report(words)["bundle"]["entries"].get<int>();
  };
  EXPECT_EQ(build("whole", {}), 5);
  EXPECT_EQ(build("a", {"--shard", "1/3"}) + build("b", {"--shard", "2/3"}) +
                build("c", {"--shard", "3/3", "-j", "1"}),
            5);
  EXPECT_EQ(build("none", {"--shard", "7/9"}), 0);
  report({"bundle", "merge", folder / "c", folder / "none", folder / "a", folder / "b", folder / "a", "-o",
          bundle});
  EXPECT_TRUE(contents_of(bundle) == contents_of(folder / "whole"));
  EXPECT_THAT(refusal({"precompile", "--shard", "4/3"}), mentions("--shard is '4/3'"));
}

TEST_F(Deployment, ABundleHasTheKernelsThatTunedRowsSelectAndCarriesTheRows) {
  record({{}});
  environment["KILN_TUNED"] = folder.write("t.csv",
                                           "module,target,T,N,variant,params\nscale,cpu,f32,4,portable,"
                                           "THREADS=256\nscale,cpu,,4,portable,THREADS=64\n");
  report({"precompile", "--trace", trace, "--arch", "cpu", "-o", bundle});
  environment.erase("KILN_TUNED");
  const json entries = report({"cache", "ls", "--bundle", bundle});
  ASSERT_EQ(entries.size(), 1);
  EXPECT_EQ(entries[0]["constants"]["THREADS"], "256");
  EXPECT_EQ(report({"bundle", "check", bundle, "--trace", trace, "--arch", "cpu"})["covered"], true);
  serve();
  EXPECT_EQ(served().status, 0);
}

TEST_F(Deployment, WarnsOfATargetThatLacksAVariantWhichTheGpuWouldChoose) {
  KILN_NEEDS_NVRTC();
  const auto warnings = [&](const char* target) {
    return run({"precompile", "gemm", "--set", "M=1", "--set", "N=8", "--set", "K=8", "--arch", target}).err;
  };
  EXPECT_THAT(warnings("sm_90"),
              AllOf(mentions("gemm may choose gemv or persistent or split", "build for sm_90a"),
                    Not(HasSubstr("row"))));
  EXPECT_THAT(warnings("sm_90a"), Not(HasSubstr("may choose")));
}

TEST_F(Deployment, NoBundleIsWrittenWithAHoleAndOtherVendorsModulesAreLeftOut) {
  folder.write("amd.json", replaced(replaced(kScaleConfig, "\"scale\"", "\"amd\""), "\"entry\"",
                                    R"("targets": ["hip"], "entry")"));
  EXPECT_THAT(run({"precompile", "amd", "scale", "--arch", "cpu"}).err, mentions("amd is left out for cpu"));
  EXPECT_EQ(cache_files().size(), 2);
  folder.write("offset.h", "static_assert(sizeof(T) == 4);\nconstexpr float kOffset = 1;");
  EXPECT_THAT(refusal({"precompile", "scale", "--arch", "cpu", "-o", bundle}, 1), mentions("cannot compile"));
  EXPECT_FALSE(fs::exists(bundle));
}

TEST_F(Deployment, ARefusedCallIsNotRecordedAndBadInputReplacesNoBundle) {
  environment["KILN_RECORD"] = trace;
  refusal(running("scale", {"--param", "THREADS=7"}));
  record({{}});
  fs::create_symlink(folder.write(bundle, ""), folder / "link");
  const auto build = [&](const std::string& calls, const std::string& to) {
    return Words{"precompile", "--trace", calls, "--arch", "cpu", "-o", to};
  };
  EXPECT_THAT(refusal(build(folder.write("empty", ""), bundle)), mentions("no calls"));
  EXPECT_THAT(refusal({"precompile", "--trace", trace, "--set", "T=f16"}), mentions("has a size named T"));
  EXPECT_THAT(refusal({"precompile", "--trace", trace, "--param", "THREADS=64"}), mentions("not a trace"));
  environment["KILN_TUNED"] = folder / "absent.csv";
  EXPECT_THAT(refusal(build(trace, bundle)), mentions("absent.csv"));
  environment.erase("KILN_TUNED");
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal(build(trace, folder / "pipe")), mentions("not a regular file"));
  EXPECT_EQ(contents_of(bundle), "");
  report(build(trace, folder / "link"));
  EXPECT_EQ(report({"cache", "stats", "--bundle", bundle})["entries"], 1);
}

TEST_F(Deployment, MergingSaysWhenTunedRowsDisagree) {
  for (const std::string threads : {"64", "256"}) {
    environment["KILN_TUNED"] =
        folder.write("t.csv", "module,target,N,variant,params\nscale,cpu,4,portable,THREADS=" + threads);
    report({"precompile", "scale", "--arch", "cpu", "-o", folder / threads});
  }
  EXPECT_THAT(run({"bundle", "merge", folder / "64", folder / "256", "-o", bundle}).err,
              mentions("64:2 and ", "256:2 disagree"));
}

TEST_F(Deployment, ADamagedBundleIsNamedAndNeverRun) {
  report({"precompile", "scale", "--set", "T=f32", "--arch", "cpu", "-o", bundle});
  const std::string good = contents_of(bundle);
  std::string flipped = good;
  flipped[good.size() - 9] ^= 1;
  serve();
  for (const auto& [bad, problem] : {std::pair(good.substr(0, good.size() - 1), "truncated"),
                                     {flipped, "checksum"},
                                     {replaced(good, "KILNBNDL\1", "KILNBNDL\2"), "format version 2"}}) {
    folder.write(bundle, bad);
    EXPECT_THAT(served().err, mentions("KILN_JIT is off", bundle, problem));
    const Outcome verified = run({"cache", "verify", "--bundle", bundle});
    EXPECT_NE(verified.status, 0);
    EXPECT_THAT(verified.out + verified.err, mentions(problem));
  }
  environment["KILN_JIT"] = "on";
  EXPECT_EQ(report(running("scale"))["compiles"], 1);
  environment["KILN_BUNDLES"] = folder.write("a:b.kilnb", good);
  EXPECT_THAT(run(running("scale")).err, mentions("colons separate"));
}

TEST_F(Deployment, AnEntryFromANewerCudaIsPassedOverWithBothVersions) {
  KILN_NEEDS_NVRTC();
  const std::string key =
      report({"precompile", "scale", "--arch", "sm_90a", "-o", bundle})["kernels"][0]["key"];
  const std::string release = report({"cache", "show", key})["compiler"]["version"];
  if (release.starts_with("12")) GTEST_SKIP() << "no supported driver is older than this NVRTC";
  use_stand_in("90");
  environment["STAND_IN_VERSION"] = "12040";
  serve();
  EXPECT_THAT(served().err, mentions("compiled by NVRTC " + release, "supports CUDA 12"));
}

}  // namespace
}  // namespace kiln::core
