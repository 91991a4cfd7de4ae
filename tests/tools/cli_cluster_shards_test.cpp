// Shards as a scheduler starts them, and what is made of their results.
#include <csignal>
#include <thread>

#include "runtime/base/stopwatch.hpp"
#include "tests/support/tuning.hpp"

namespace kiln::core {
namespace {

class ClusterShards : public CliTuning {
 protected:
  Words shard_of(int count, const Words& command, Words options = {}) const {
    options.insert(options.begin(), {"cluster", "shard", "--shards", std::to_string(count), "--submitted-by",
                                     "kiln cluster slurm"});
    options.emplace_back("--");
    options.insert(options.end(), command.begin(), command.end());
    return options;
  }

  int run_task(int index, const Words& words, const char* variable = "JOB_COMPLETION_INDEX") const {
    Environment with_index = environment;
    with_index[variable] = std::to_string(index);
    return run_program(command(words), with_index).status;
  }

  json collected(const std::string& path, int status) const {
    const Outcome outcome = run({"cluster", "collect", path, "--json"});
    EXPECT_EQ(outcome.status, status) << outcome.err;
    return json::parse(outcome.out);
  }

  Words states() const {
    Words found;
    const json status = report({"cluster", "status", table});
    for (const json& shard : status["shards"]) found.push_back(shard["state"]);
    return found;
  }

  Words tuning_of(const std::string& extents, const Words& more = {}) const {
    Words words = tuning({"--shapes", folder.write("shapes.csv", "N\n" + extents)});
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }
};

TEST_F(ClusterShards, OfABundleAreMergedOnlyWhenNoneIsMissing) {
  const std::string bundle = folder / "k.kilnb", whole = folder / "whole.kilnb";
  const Words precompiling{"precompile", "plus", "scale", "--arch", "cpu,cpu:wave64", "-o", bundle};
  report({"precompile", "plus", "scale", "--arch", "cpu,cpu:wave64", "-o", whole});
  EXPECT_THAT(refusal({"cluster", "collect", bundle}), mentions("no shard has started"));
  ASSERT_EQ(run_task(1, shard_of(3, precompiling), "SLURM_ARRAY_TASK_ID"), 0);
  const json gaps = collected(bundle, 1);
  EXPECT_EQ(gaps["written"], bundle + ".partial");
  EXPECT_THAT(gaps["rerun"][0].get<std::string>(),
              mentions("kiln cluster slurm --only 0,2 --submit -- precompile plus"));
  EXPECT_FALSE(fs::exists(bundle));

  for (const int place : {0, 1, 1})
    ASSERT_EQ(run_task(place, shard_of(3, precompiling, {"--only", "0,2"})), 0);
  EXPECT_EQ(contents_of(bundle), contents_of(whole));
  EXPECT_FALSE(fs::exists(bundle + ".partial"));

  for (const fs::path& file : fs::recursive_directory_iterator(bundle + ".shards")) {
    if (file.filename().string().starts_with("2-")) fs::resize_file(file, 100);
  }
  EXPECT_EQ(collected(bundle + ".shards/", 1)["missing"][0]["shard"], 2);
  EXPECT_EQ(contents_of(bundle), contents_of(whole));
  EXPECT_EQ(run_task(2, shard_of(3, precompiling)), 0);

  ASSERT_EQ(
      run_task(0, shard_of(1, {"precompile", "scale", "--set", "T=f16", "--arch", "cpu", "-o", bundle})), 0);
  EXPECT_EQ(report({"cache", "ls", "--bundle", bundle}).size(),
            report({"cache", "ls", "--bundle", whole}).size() + 1);
}

TEST_F(ClusterShards, OfAnEarlierJobDoNotPassForThisOnes) {
  for (const int index : {0, 1}) ASSERT_EQ(run_task(index, shard_of(2, tuning_of("32\n64\n"))), 0);
  EXPECT_THAT(states(), ElementsAre("done", "done"));
  ASSERT_EQ(run_task(1, shard_of(2, tuning_of("32\n64\n96\n128\n"))), 0);
  EXPECT_THAT(states(), ElementsAre("pending", "done"));
  EXPECT_THAT(collected(table, 1)["missing"][0]["problem"].get<std::string>(), mentions("other inputs"));
  EXPECT_EQ(rows_in(table).size(), 3);
}

TEST_F(ClusterShards, LeaveATablesRowsAloneUnlessTheyRetuneThem) {
  folder.write("tuned.csv", "module,target,T,N,variant,params,us\nother,cpu,,1,x,,1\n");
  report(tuning_of("32\n", {"--param", "SLOW=1"}));
  const auto choices = [&] {
    std::multiset<std::string> found;
    for (const TunedRow& row : rows_in(table)) found.insert(row.choice.describe_params());
    return found;
  };
  ASSERT_EQ(run_task(0, shard_of(1, tuning_of("32\n64\n", {"--variant", "tuned"}))), 0);
  EXPECT_EQ(choices().size(), 3);
  EXPECT_EQ(choices().count("FLAW=0 SLOW=0"), 1);
  ASSERT_EQ(run_task(0, shard_of(1, tuning_of("32\n64\n", {"--retune"}))), 0);
  EXPECT_THAT(choices(), ElementsAre("", "FLAW=0 SLOW=0", "FLAW=0 SLOW=0"));
}

TEST_F(ClusterShards, OfEachKindOfGpuAreCountedApart) {
  const Words words = tuning_of("32\n64\n");
  ASSERT_EQ(run_task(0, shard_of(2, words, {"--gpu", "a"})), 0);
  ASSERT_EQ(run_task(1, shard_of(2, words, {"--gpu", "b"})), 0);
  EXPECT_THAT(states(), ElementsAre("done", "pending", "pending", "done"));
  EXPECT_EQ(collected(table, 1)["rerun"].size(), 2);
}

TEST_F(ClusterShards, OfTwoJobsAtOnceBothReachTheTable) {
  const Words first = tuning_of("32\n64\n"), second = tuning_of("32\n64\n", {"--set", "T=bf16"});
  for (const int index : {0, 1}) {
    for (const Words& words : {first, second}) ASSERT_EQ(run_task(index, shard_of(2, words)), 0);
  }
  EXPECT_EQ(rows_in(table).size(), 4);
}

TEST_F(ClusterShards, AreMergedOnceAndSoUndoNothingThatCameLater) {
  ASSERT_EQ(run_task(0, shard_of(1, tuning_of("32\n"))), 0);
  const std::string edited = replaced(contents_of(table), "SLOW=0", "SLOW=1");
  folder.write("tuned.csv", edited);
  collected(table, 0);
  EXPECT_EQ(contents_of(table), edited);
  fs::remove(table);
  collected(table, 0);
  EXPECT_EQ(rows_in(table).size(), 1);
}

TEST_F(ClusterShards, ThatFailOnOneShapeNameItAndKeepTheRest) {
  folder.write("plus.cu", replaced(kPlusSource, "FLAW == 6", "n == 96"));
  ASSERT_EQ(run_task(0, shard_of(1, tuning_of("32\n96\n"))), 1);
  EXPECT_EQ(rows_in(table).size(), 1);
  EXPECT_THAT(run({"cluster", "status", table}).out, mentions("cannot tune", "N=96"));
}

TEST_F(ClusterShards, OfAJobThatNeverBeganAreForgottenAfterAnother) {
  ASSERT_EQ(run_task(0, shard_of(2, tuning({"--shapes", "nope.csv"}))), 2);
  ASSERT_EQ(run_task(0, shard_of(1, tuning())), 0);
  collected(table, 0);
}

TEST_F(ClusterShards, TuneNoCpuForAGpuAndOverwriteNoInput) {
  use_stand_in("");
  EXPECT_EQ(run_task(0, shard_of(1, {"tune", "plus", "-o", table}, {"--gpu", "h100"})), 75);
  environment["KILN_TUNED"] = folder.write("tuned.csv", "");
  EXPECT_THAT(refusal(shard_of(1, {"precompile", "plus", "-o", table})), mentions("the output is the input"));
}

// A scheduler signals every process of a task, so the evaluator gets it too.
TEST_F(ClusterShards, SaveOnSigtermAndBlameNoCandidate) {
  offer_flaws("0, 20");
  environment["JOB_COMPLETION_INDEX"] = "0";
  Words words = command(shard_of(1, tuning_of("64\n33\n", {"--timeout", "500s"})));
  words.insert(words.begin(), "setsid");
  Process shard(words, environment);
  const auto journal = [&] {
    std::error_code absent;
    for (const fs::path& file : fs::recursive_directory_iterator(table + ".shards", absent)) {
      if (file.extension() == ".trials") return contents_of(file);
    }
    return std::string();
  };
  for (const Stopwatch stopwatch; journal().find("N=33") == std::string::npos && stopwatch.seconds() < 200;)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_THAT(states(), ElementsAre("running"));
  ::kill(-shard.id(), SIGTERM);
  EXPECT_EQ(shard.wait().status, 128 + SIGTERM);
  EXPECT_THAT(states(), ElementsAre("stopped"));
  EXPECT_THAT(journal(), ::testing::Not(::testing::AnyOf(HasSubstr("faulted"), HasSubstr("failed"))));
  collected(table, 1);
  EXPECT_EQ(rows_in(table).size(), 1);
}

TEST_F(ClusterShards, SayByTheirStatusWhetherAnotherTryCouldHelp) {
  EXPECT_THAT(refusal(shard_of(2, tuning())), mentions("JOB_COMPLETION_INDEX", "neither is set"));
  EXPECT_EQ(run_task(2, shard_of(2, tuning())), 2);
  EXPECT_EQ(run_task(0, shard_of(1, tuning_of("many\n"))), 2);
  EXPECT_THAT(run({"cluster", "status", table}).out, mentions("failed", "many"));
  EXPECT_EQ(run_task(0, shard_of(1, {"precompile", "plus", "--arch", "cpu", "-o", input + "/k.kilnb"})), 75);
  folder.write("plus.cu", "no C++");
  EXPECT_EQ(run_task(0, shard_of(1, {"precompile", "plus", "--arch", "cpu", "-o", output})), 1);
}

TEST_F(ClusterShards, HaveRecordsOfVersionOneAndANewerOneIsRefused) {
  const std::string record =
      R"({"kiln_shard": 1, "job": {"command": ["tune", "plus"], "count": 2, "gpu": "l4", "id": ""},
    "index": 1, "submitted_by": "", "work": "0123456789ab", "state": "done", "problem": "", "done": 3, "total": 3,
    "started": 1.5, "updated": 2})";
  fs::create_directories(table + ".shards/56d53d6b");
  folder.write("tuned.csv.shards/56d53d6b/1.json", record);
  folder.write("tuned.csv.shards/56d53d6b/0.json", record.substr(0, 40));
  EXPECT_THAT(states(), ElementsAre("pending", "done"));
  EXPECT_THAT(run({"cluster", "status", table}).err, mentions("0.json is damaged"));
  folder.write("tuned.csv.shards/56d53d6b/0.json",
               replaced(replaced(record, R"("index": 1)", R"("index": 0)"), R"(: "done")", R"(: "DONE")"));
  EXPECT_THAT(run({"cluster", "status", table}).err, mentions("0.json has an unknown state"));
  folder.write("tuned.csv.shards/56d53d6b/0.json", R"({"kiln_shard": 2})");
  EXPECT_THAT(refusal({"cluster", "status", table}), mentions("format version 2"));
}

TEST_F(ClusterShards, OfLlamasShapesAreWithinAFifthOfTheirMean) {
  KILN_NEEDS_REFERENCE_DATA();
  const Outcome outcome = run({"cluster", "plan", "--json", "--shards", "16", "--", "tune", "gemm",
                               "--shapes", reference_data("shapes/llama70B_untuned_gemm_bf16.csv")});
  EXPECT_LE(json::parse(outcome.out)["largest_over_mean"], 1.2);
}

TEST_F(ClusterShards, AreBalancedByTheirShapesSizes) {
  const std::string shapes = folder.write("s.csv", "M,N,K\n32768,32768,8192\n1,8,8\n2,8,8\n3,8,8\n4,8,8\n");
  const Outcome outcome =
      run({"cluster", "plan", "--json", "--shards", "2", "--", "tune", "gemm", "--shapes", shapes});
  EXPECT_EQ(json::parse(outcome.out)["shards"][1]["items"], 4) << outcome.err;
  EXPECT_EQ(report({"tune", "gemm", "--shapes", shapes, "--shard", "0/2", "--dry-run"}),
            R"([{"M": 32768, "N": 32768, "K": 8192}])"_json);
}

}  // namespace
}  // namespace kiln::core
