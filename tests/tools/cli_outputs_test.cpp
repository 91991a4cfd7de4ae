// No command loses a file, or what another process has added to one.
#include <deque>
#include <thread>

#include "runtime/base/outputs.hpp"
#include "tests/support/tuning.hpp"

namespace kiln::core {
namespace {

using CliOutputs = CliTuning;

TEST_F(CliOutputs, ReplaceNoFileOfAnotherKind) {
  const std::string bundle = folder / "k.kilnb";
  const std::string key = report({"precompile", "scale", "--arch", "cpu", "-o", bundle})["kernels"][0]["key"];
  environment["KILN_TUNED"] =
      folder.write(table, "module,target,T,N,variant,params\nscale,cpu,f32,1,portable,\n");
  const std::vector<std::pair<Words, std::string>> writers{
      {{"precompile", "scale", "--arch", "cpu", "-o"}, bundle},
      {{"bundle", "merge", bundle, "-o"}, bundle},
      {{"tune", "plus", "--device", "cpu", "-o"}, table},
      {{"tune", "merge", table, "-o"}, table},
      {{"tune", "plus", "--device", "cpu", "--report"}, ""},
      {{"bench", "scale", "--device", "cpu", "--report"}, ""},
      {{"run", "scale", "--in", input, "--out"}, ""},
      {{"cache", "show", key, "--extract"}, ""}};
  for (const std::string& file :
       {folder / "scale.cu", folder / "offset.h", folder / "scale.json", table, bundle, input}) {
    const std::string before = contents_of(file);
    for (auto [words, of_its_kind] : writers) {
      if (file == of_its_kind) continue;
      words.push_back(file);
      EXPECT_THAT(refusal(words), mentions(file)) << shell_text(words);
      ASSERT_TRUE(contents_of(file) == before) << shell_text(words);
    }
  }
}

TEST_F(CliOutputs, AndATraceSpareEachOther) {
  environment["KILN_RECORD"] = output;
  EXPECT_THAT(refusal(running("scale")), mentions("would be lost"));
  environment["KILN_RECORD"] = folder / "scale.json";
  EXPECT_THAT(run(running("scale")).err, mentions("something other than a trace"));
  EXPECT_EQ(contents_of(folder / "scale.json"), kScaleConfig);
}

TEST_F(CliOutputs, TakeTheRowsOfManyWritersAtOnce) {
  constexpr int kWriters = 8;
  std::deque<Process> writers;
  {
    const OutputLock held(table);
    writers.emplace_back(command(tuning()), environment);
    for (int n = 1; n < kWriters; ++n) {
      const std::string rows =
          fmt::format("module,target,T,N,variant,params\nplus,cpu,f32,{},reference,\n", n);
      writers.emplace_back(command({"tune", "merge", folder.write(std::to_string(n), rows), "-o", table}),
                           environment);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    EXPECT_FALSE(fs::exists(table));
  }
  for (Process& writer : writers) EXPECT_EQ(writer.wait().status, 0);
  EXPECT_EQ(rows_in(table).size(), kWriters);
  EXPECT_FALSE(fs::exists(folder / ".tuned.csv.lock"));
}

TEST_F(CliOutputs, AreNotWrittenWithoutTheirLock) {
  ASSERT_EQ(run_program(command({"cluster", "shard", "--", "tune", "plus", "--device", "cpu", "-o", table}),
                        {{"KILN_CACHE_DIR", folder / "cache"},
                         {"KILN_MODULE_PATH", folder.path()},
                         {"JOB_COMPLETION_INDEX", "0"}})
                .status,
            0);
  fs::remove(table);
  fs::create_directory(folder / ".tuned.csv.lock");
  for (const Words& words : {tuning(), {"cluster", "collect", table}})
    EXPECT_THAT(refusal(words, 1), mentions("cannot be locked"));
  EXPECT_FALSE(fs::exists(table));
}

}  // namespace
}  // namespace kiln::core
