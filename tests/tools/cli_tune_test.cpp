// `kiln tune`, from shapes to a table that dispatch follows.
#include <csignal>
#include <fstream>
#include <thread>

#include "runtime/tables/call_shape.hpp"
#include "tests/support/tuning.hpp"

namespace kiln::core {
namespace {

TEST_F(CliTuning, WritesARowThatDispatchFollows) {
  const json result = report(tuning({"--set", "N=3"}))["results"].at(0);
  EXPECT_EQ(result["candidates"], 3);
  EXPECT_EQ(result["tried"], 3);
  const TunedRow row = rows_in(table).at(0);
  EXPECT_EQ(describe(row.shape), "T=f32 N=3");
  EXPECT_EQ(row.choice.describe(), "tuned FLAW=0 SLOW=0");
  EXPECT_EQ(row.target.name, "cpu");
  EXPECT_NEAR(row.gb_per_s * row.us * 1e3, 24, 1e-3);
  EXPECT_NEAR(row.tflops * row.us * 1e6, 3, 1e-3);
  EXPECT_NEAR(row.default_us / row.us / result["gain"].get<double>(), 1, 1e-4);

  EXPECT_EQ(report(running("plus"))["params"]["SLOW"], 1);
  environment["KILN_TUNED"] = table;
  const json ran = report(running("plus"));
  EXPECT_EQ(ran["params"]["SLOW"], 0);
  EXPECT_EQ(ran["compiles"], 0);
  EXPECT_THAT(written("y"), ElementsAre(2, 3, 4));
}

TEST_F(CliTuning, RecordsTunesMergesAndPrecompiles) {
  const std::string trace = folder / "calls.jsonl";
  environment["KILN_RECORD"] = trace;
  report(running("plus"));
  report(running("scale"));
  write_safetensors(input, {{"x", floats({2}, {1, 2}, "bf16")}});
  report(running("plus"));
  const std::string recorded = contents_of(trace);
  Words merging{"tune", "merge", "-o", folder / "all.csv"};
  for (const std::string shard : {"0", "1", "2"}) {
    merging.push_back(table = folder / (shard + ".csv"));
    EXPECT_EQ(report(tuning({"--trace", trace, "--shard", shard + "/3"}))["results"].size(), shard != "2");
  }
  EXPECT_EQ(contents_of(trace), recorded);
  EXPECT_EQ(report(merging)["rows"], 2);
  environment["KILN_TUNED"] = folder / "all.csv";
  report({"precompile", "--trace", trace, "--arch", "cpu", "-o", folder / "k.kilnb"});
  environment = {{"KILN_CACHE_DIR", folder / "empty"},
                 {"KILN_MODULE_PATH", folder.path()},
                 {"KILN_BUNDLES", folder / "k.kilnb"},
                 {"KILN_JIT", "off"}};
  EXPECT_EQ(report(running("plus"))["params"]["SLOW"], 0);
}

TEST_F(CliTuning, ResumesAfterItIsKilled) {
  offer_flaws("0, 20");
  const Words words = tuning({"--shapes", folder.write("shapes.csv", "N\n1000\n64\n"), "-j", "1"});
  {
    // The second shape is stuck when it is killed: its finalist hangs on the smallest size that it would
    // serve.
    Words patient = command(words);
    patient.insert(patient.end(), {"--timeout", "10m"});
    const Process tuner(patient, environment);
    // A trial, a second look and a race for the first shape; then four trials.
    while (std::ranges::count(read_file(table + ".trials", SIZE_MAX).value_or(""), '\n') < 3 + 4)
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  EXPECT_EQ(rows_in(table).size(), 1);
  folder.write("tuned.csv.trials", contents_of(table + ".trials") + R"({"kiln_trials":1,"mod)");
  Words again = words;
  again.insert(again.end(), {"--timeout", "2s"});
  const json results = report(again)["results"];
  EXPECT_EQ(results[0]["status"], "kept");
  EXPECT_EQ(results[1]["status"], "tuned");
  EXPECT_EQ(results[1]["resumed"], 3);
  EXPECT_EQ(results[1]["tried"], 4);
  EXPECT_EQ(rows_in(table).size(), 2);
}

TEST_F(CliTuning, TrustsNoEarlierTrialOfAKernelThatHasChanged) {
  report(tuning());
  fs::remove(table);
  EXPECT_EQ(report(tuning())["results"][0]["resumed"], 2);
  folder.write("plus.cu", replaced(contents_of(folder / "plus.cu"), "FLAW == 1 ?", "SLOW == 0 ?"));
  const json result = report(tuning())["results"][0];
  EXPECT_EQ(result["resumed"], 0);
  EXPECT_NE(result["params"].value("SLOW", 1), 0);
}

// Journals that users already have must keep opening, so this text never changes.
TEST_F(CliTuning, ReadsAJournalOfVersionOneAndRefusesANewerOne) {
  report(tuning());
  const std::string line = fmt::format(
      R"({{"kiln_trials":1,"module":"plus","gpu":"cpu/{}","calls":"T=f32 N=64","variant":"tuned",)"
      R"("params":{{"FLAW":5,"SLOW":0}},"outcome":"hung","detail":"it was stopped","key":"00"}})",
      rows_in(table).at(0).multiprocessors);
  folder.write("tuned.csv.trials", line);
  EXPECT_EQ(fate_of(report(tuning())["results"][0], 5), "hung: it was stopped");
  folder.write("tuned.csv.trials", replaced(line, ":1,", ":2,"));
  EXPECT_THAT(refusal(tuning()), mentions("tuned.csv.trials has format version 2"));
}

TEST_F(CliTuning, KeepsOtherRowsAndReplacesItsOwnOnlyWhenAsked) {
  folder.write("tuned.csv", "module;target;multiprocessors;M;variant;params\nother;gfx942;304;5;x;A=1\n");
  report(tuning({"--variant", "reference"}));
  EXPECT_EQ(report(tuning())["results"][0]["status"], "kept");
  EXPECT_NE(rows_in(table).at(1).choice.describe(), "tuned FLAW=0 SLOW=0");
  EXPECT_EQ(report(tuning({"--retune"}))["results"][0]["resumed"], 0);
  const std::vector<TunedRow> rows = rows_in(table);
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0].subject(), "other gfx942 304 M=5");
  EXPECT_EQ(rows[1].choice.describe(), "tuned FLAW=0 SLOW=0");
  report(tuning({"--retune", "--variant", "reference", "--budget", "1"}));
  EXPECT_EQ(rows_in(table).at(1).choice.describe(), "tuned FLAW=0 SLOW=0");
}

TEST_F(CliTuning, KeepsATablesCommentsAndPermissions) {
  report(tuning());
  folder.write(table, "# for the fleet\n" + replaced(contents_of(table), "\n1,", "\n# checked twice\n1,"));
  fs::permissions(table, fs::perms{0664});
  report(tuning({"--retune"}));
  EXPECT_THAT(contents_of(table), mentions("# for the fleet\nkiln_table", "\n# checked twice\n1,plus"));
  EXPECT_EQ(fs::status(table).permissions(), fs::perms{0664});
}

TEST_F(CliTuning, CompilesACandidateAgainIfItsCompilerIsKilled) {
  report(tuning());
  offer_flaws("0, 10");
  const std::string program = install_without_workers();
  environment["WORKER"] = build_dir() / "libexec/kiln/kiln-worker-llvm";
  fs::permissions(folder.write("libexec/kiln/kiln-worker-llvm",
                               "#!/bin/sh\nmkdir \"$0.once\" && kill -9 $$\nexec \"$WORKER\" \"$@\"\n"),
                  fs::perms::owner_all);
  fs::copy(build_dir() / "libexec/kiln/kiln-worker-tune", folder / "libexec/kiln");
  const Outcome outcome = run(tuning({"--retune", "--json"}), program);
  ASSERT_TRUE(fs::exists(folder / "libexec/kiln/kiln-worker-llvm.once"));
  EXPECT_EQ(fate_of(json::parse(outcome.out)["results"][0], 10), "timed: ");
}

TEST_F(CliTuning, BlamesNoCandidateForAnEvaluatorThatIsSuspendedOrKilled) {
  for (const int signal : {SIGSTOP, SIGKILL}) {
    fs::remove(table + ".trials");
    Process tuner(command(tuning({"--retune", "--timeout", "3s"})), environment);
    while (read_file(table + ".trials", SIZE_MAX).value_or("").empty())
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::string parent = std::to_string(tuner.id());
    int evaluators = 0;
    for (const fs::path& process : list_folder("/proc")) {
      std::string id, name, state, its_parent, program;
      std::ifstream(process / "stat") >> id >> name >> state >> its_parent;
      if (its_parent != parent) continue;
      std::ifstream words(process / "cmdline");
      std::getline(words, program, '\0');
      if (program.ends_with("kiln-worker-tune") && ::kill(std::stoi(id), signal) == 0) ++evaluators;
    }
    EXPECT_EQ(evaluators, 1);
    EXPECT_EQ(tuner.wait().status, 0);
    EXPECT_THAT(contents_of(table + ".trials"),
                Not(::testing::AnyOf(HasSubstr("hung"), HasSubstr("faulted"))));
  }
}

TEST_F(CliTuning, ShapesThatOneRowServesAreTunedOnTheLargest) {
  const std::string config = replaced(kPlusConfig, R"("flops")", R"("tuned_for_any": ["N"], "flops")");
  folder.write("plus.json", config);
  const auto tuned_shapes = [&](const std::string& list) {
    report(tuning({"--shapes", folder.write("shapes.csv", list)}));
    Words shapes;
    for (const TunedRow& row : rows_in(table)) shapes.push_back(describe(row.shape));
    return shapes;
  };
  EXPECT_THAT(tuned_shapes("N\n40\n90\n50\n"), ElementsAre("T=f32 N=90"));
  EXPECT_THAT(tuned_shapes("N\n7\n"), ElementsAre("T=f32 N=7"));
  environment["KILN_TUNED"] = table;
  EXPECT_THAT(report({"explain", "plus", "--device", "cpu", "--set", "N=500"}).dump(), mentions("chosen"));

  folder.write("plus.json", replaced(config, R"("flops")",
                                     R"("let": {"LONG": "N > 60"}, "specialize": ["LONG"], "flops")"));
  EXPECT_THAT(tuned_shapes("N\n40\n90\n50\n"), ::testing::UnorderedElementsAre("T=f32 N=50", "T=f32 N=90"));
}

TEST_F(CliTuning, StaysWithinItsBudgetAndAlwaysTriesTheDefault) {
  offer_flaws("0, 10, 11, 12, 13, 14, 15");
  const json result = report(tuning({"--budget", "3"}))["results"][0];
  EXPECT_EQ(result["candidates"], 9);
  EXPECT_EQ(result["tried"], 3);
  EXPECT_EQ(result["trials"][0]["params"], json({{"FLAW", 0}, {"SLOW", 1}}));
  table = folder / "another.csv";
  EXPECT_EQ(report(tuning({"--budget", "0s"}))["results"][0]["tried"], 1);
  folder.write("plus.json", replaced(contents_of(folder / "plus.json"), R"("require")",
                                     R"("worth_tuning": ["FLAW < N / 5"], "require")"));
  EXPECT_EQ(report(tuning({"--retune"}))["results"][0]["candidates"], 5);
  for (const char* budget : {"0", "-4", "soon", "1.5"})
    EXPECT_THAT(refusal(tuning({"--budget", budget})), mentions("--budget", budget));
  EXPECT_THAT(refusal(tuning({"--param", "SLOW=2"})), mentions("SLOW is 2", "0, 1"));
}

TEST_F(CliTuning, ChecksAFinalistOnEveryKindOfCallThatItsRowWouldServe) {
  folder.write("rows.json", R"json({"schema": 1, "name": "rows",
    "args": [{"name": "x", "in": "f32[M, 8]", "strides": ["ld"]}, {"name": "y", "out": "f32[M, 8]"},
             {"name": "a", "scalar": "f32", "default": 1}],
    "variants": [{"name": "only", "source": "rows.cu", "entry": "rows", "pass": ["*"], "when": "FLAW != 1 || M % 4 == 0",
      "tune": {"FLAW": {"values": [0, 1, 2, 3, 4, 5, 6]}}, "launch": {"grid": [1], "block": [1]}}],
    "cases": [{"M": 16}]})json");
  folder.write("rows.cu", R"(extern "C" __global__ void rows(const Call call) {
    __shared__ int calls;
    if (FLAW == 6 && call.M == 16 && ++calls == 6) __builtin_trap();
    for (volatile int left = FLAW == 0 ? 3'000'000 : 0; left > 0;) left = left - 1;
    for (int i = 0; i < 8 * (FLAW == 1 ? call.M / 8 * 8 : FLAW == 2 && call.M < 4 ? 0 : call.M); ++i) {
      const float x = call.x[i / 8 * (FLAW == 3 ? 8 : call.ld) + i % 8];
      call.y[i] = i % 8 == 0 ? -1e9f : FLAW == 4 ? x : FLAW == 5 ? 0 : call.a * x;
    }
  })");
  const json result = report({"tune", "rows", "--device", "cpu"})["results"].at(0);
  EXPECT_EQ(result["params"]["FLAW"], 0);
  EXPECT_THAT(fate_of(result, 1), mentions("wrong: with M=12"));
  EXPECT_THAT(fate_of(result, 2), mentions("wrong: with M=1 "));
  EXPECT_THAT(fate_of(result, 3), mentions("strides doubled"));
  EXPECT_THAT(fate_of(result, 4), mentions("a=0.75"));
  EXPECT_THAT(fate_of(result, 5), mentions("wrong: y[0, 1] is 0"));
  EXPECT_THAT(fate_of(result, 6), mentions("faulted"));
}

// Each of these stalls in one run of three, for ten times as long as the default takes.
TEST_F(CliTuning, DropsNoCandidateByOneStalledRun) {
  offer_flaws("0, 30, 31, 32");
  const json trials = report(tuning())["results"].at(0)["trials"];
  const double default_us = trials.at(0).at("us");
  int stalling = 0;
  for (const json& trial : trials) {
    if (trial["params"].value("FLAW", 0) < 30) continue;
    EXPECT_LT(trial.at("us").get<double>(), 3 * default_us) << trial;
    ++stalling;
  }
  EXPECT_EQ(stalling, 3);
}

TEST_F(CliTuning, TakesAnOutputsTypicalSizeFromAllOfIt) {
  offer_flaws("0, 1, 2");
  folder.write("plus.json", replaced(contents_of(folder / "plus.json"), "N < 1000", "N >= 524287"));
  folder.write("plus.cu", R"(extern "C" __global__ void plus(const T*, T* y, long long n) {
    const float nearly_zero = FLAW == 1 ? 1e-6f : FLAW == 2 ? 1e-3f : 0;
    for (long long i = threadIdx.x; i < n; i += 32)
      y[i] = i == 0 ? nearly_zero : i < n / 8 || i % 8192 < 1024 ? 1e-9f : 1;
  })");
  const json result = report(tuning({"--set", "N=524287"}))["results"].at(0);
  EXPECT_EQ(fate_of(result, 1), "timed: ");
  EXPECT_THAT(fate_of(result, 2), mentions("wrong: y[0] is 0.001"));
}

TEST_F(CliTuning, FailsAShapeWhoseReferenceFailsAndTunesTheRest) {
  folder.write("plus.json", replaced(kPlusConfig, R"("SLOW": 1, "FLAW": 0})", R"("SLOW": 1, "FLAW": 3})"));
  const Outcome outcome = run(tuning({"--shapes", folder.write("shapes.csv", "N\n5\n0\n1024\n"), "--json"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, mentions("cannot tune T=f32 N=5", "reference", "no finite result"));
  const json results = json::parse(outcome.out)["results"];
  EXPECT_EQ(results[1]["status"], "empty");
  EXPECT_EQ(describe(rows_in(table).at(0).shape), "T=f32 N=1024");
}

TEST_F(CliTuning, OverwritesNothingThatIsNotItsOwn) {
  const std::string shapes = folder.write("shapes.csv", "N\n64\n");
  EXPECT_THAT(refusal(tuning({"--report", table})), mentions("would take the place"));
  EXPECT_THAT(refusal(tuning({"--shapes", shapes, "--report", shapes})), mentions("shapes.csv"));
  table = shapes;
  EXPECT_THAT(refusal(tuning({"--shapes", shapes})), mentions("shapes.csv"));
  EXPECT_THAT(refusal(tuning()), mentions("not a tuned table", "left as it is"));
  EXPECT_EQ(contents_of(shapes), "N\n64\n");
}

TEST_F(CliTuning, EachKindOfDeviceGetsItsOwnRows) {
  device = "cpu,cpu:wave64";
  report(tuning({"--shapes", folder.write("shapes.csv", "N\n8\n9\n")}));
  std::multiset<std::string> rows;
  for (const TunedRow& row : rows_in(table)) rows.insert(row.target.name + ' ' + describe(row.shape));
  EXPECT_THAT(rows,
              ElementsAre("cpu T=f32 N=8", "cpu T=f32 N=9", "cpu:wave64 T=f32 N=8", "cpu:wave64 T=f32 N=9"));
}

// A stand-in's kernels write nothing, so each attempt ends at the reference.
TEST_F(CliTuning, TakesEveryShapeToEveryKindOfGpu) {
  KILN_NEEDS_NVRTC();
  use_stand_in("90,80,90");
  const Outcome outcome = run({"tune", "scale", "--json"});
  EXPECT_THAT(outcome.err, mentions("no finite result"));
  const json results = json::parse(outcome.out)["results"];
  std::multiset<std::string> devices;
  for (const json& result : results) devices.insert(result["device"]);
  EXPECT_THAT(devices, ElementsAre("cuda:0", "cuda:1", "cuda:1", "cuda:2"));
}

TEST_F(CliTuning, ReportsOnOnePageThatNeedsNothingElseAndKeepsTextAsText) {
  offer_flaws("0, 8");
  const std::string page = folder / "page.html";
  for (const Words& words :
       {tuning({"--report", page}), {"bench", "plus", "--device", "cpu", "--report", page}}) {
    report(words);
    const std::string html = contents_of(page);
    EXPECT_THAT(html, mentions("Gain over the default", R"(aria-label="Roofline")",
                               R"(aria-label="Candidates by time")", "tuned FLAW=0 SLOW=1", "reference"));
    for (const char* absent : {"<b>", "<script", "href=", "src=", "\"nan", "\"inf", "\"-nan"})
      EXPECT_THAT(html, Not(HasSubstr(absent)));
    EXPECT_EQ(html.find("&#60;b&#62;broken") != std::string::npos, words.front() == "tune");
  }
}

}  // namespace
}  // namespace kiln::core
