// The `kiln` program, the demo and the example, as real processes.
#include "tests/support/cli.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

TEST_F(Cli, RunsCachesAndRecompilesOnlyWhatAHeaderReaches) {
  KILN_NEEDS_CPU_COMPILER();
  folder.write("plain.json",
               replaced(replaced(kScaleConfig, "\"scale\"", "\"plain\""), "scale.cu", "plain.cu"));
  folder.write("plain.cu", replaced(kScaleSource, "#include \"offset.h\"", "#define kOffset 0"));
  const json first = report(running("scale"));
  EXPECT_EQ(first["compiles"], 1);
  EXPECT_EQ(first["variant"], "portable");
  EXPECT_THAT(written("y"), ElementsAre(3, 5, 7));
  EXPECT_EQ(report(running("plain"))["compiles"], 1);
  EXPECT_EQ(report(running("scale", {"--set", "a=-1"}))["compiles"], 0);
  EXPECT_THAT(written("y"), ElementsAre(0, -1, -2));

  folder.write("offset.h", "constexpr float kOffset = 10;");
  EXPECT_EQ(report(running("plain"))["compiles"], 0);
  EXPECT_EQ(report(running("scale"))["compiles"], 1);
  EXPECT_THAT(written("y"), ElementsAre(12, 14, 16));
}

TEST_F(Cli, RunsTheReferenceScaleModuleUnchanged) {
  KILN_NEEDS_CPU_COMPILER();
  KILN_NEEDS_REFERENCE_DATA();
  environment["KILN_MODULE_PATH"] = reference_data("../examples/scale");
  write_safetensors(input, {{"x", floats({2}, {0.5, -4}, "bf16")}});
  report(running("scale"));
  EXPECT_THAT(written("y"), ElementsAre(2, -7));
}

TEST_F(Cli, SamplesWithParametersFromTheFileAndTheCommandLine) {
  KILN_NEEDS_CPU_COMPILER();
  environment["KILN_CACHE_DIR"] = shared_cache();
  write_safetensors(input,
                    {{"logits", floats({2, 3}, {0, 1, 0, 0, 0, 1})}, {"temperature", floats({2}, {1, -1})}});
  report(
      running("sample", {"--set", "top_k=1", "--set", "order=joint", "--set", "seed=18446744073709551615"}));
  EXPECT_EQ(SafetensorsFile(output).read("tokens").bytes, std::string("\1\0\0\0\0\0\0\0", 8));
  EXPECT_EQ(SafetensorsFile(output).read("valid").bytes, std::string("\1\0", 2));
}

TEST_F(Cli, RunNamesEveryTensorAndSettingThatItWouldNotUse) {
  KILN_NEEDS_CPU_COMPILER();
  const HostTensor one = floats({1}, {1});
  write_safetensors(input, {{"x", one}, {"y", one}, {"other", one}});
  const Outcome outcome = run(running("scale"));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, mentions("does not use", "other, y"));
  write_safetensors(input, {{"logits", floats({1, 1}, {0})}, {"bit_mask", one}, {"temperature", one}});
  EXPECT_THAT(refusal(running("sample")), mentions("'bit_mask'", "did you mean 'bitmask'"));
  EXPECT_THAT(refusal(running("sample", {"--set", "temperature=2"})),
              mentions("'temperature' is given twice"));
  EXPECT_THAT(refusal(running("sample", {"--set", "bitmask=true"})), mentions("no tensor 'bitmask'"));
}

TEST_F(Cli, RefusesOrNamesAnOptionThatWouldDoNothing) {
  for (const auto& [line, message] : std::vector<std::pair<std::string, std::string>>{
           {"precompile scale --arch cpu --set N=1 --set N=17", "--set gives N twice"},
           {"render scale --param THREADS=64 --param THREADS=256", "--param gives THREADS twice"},
           {"render scale --arch sm_90a --arch cpu", "--arch"},
           {"cluster slurm --env A=1 --env A=2 -- true", "--env gives A twice"},
           {"cluster setup --node-selector a=1 --node-selector a=2", "--node-selector gives a twice"},
           {"cluster slurm --max-run-duration 120 -- true", "with its unit"},
           {"cache prune --older-than 1M", "with its unit"},
           {"cache prune --older-than 30", "with its unit"},
           {"cache why --set N=1", "name its module"},
           {"tune --retune merge a -o b", "--retune does nothing"}})
    EXPECT_THAT(refusal(split(line, ' ')), HasSubstr(message)) << line;
  EXPECT_THAT(run({"render", "scale", "--arch", "sm_90a", "--device", "cpu"}).err,
              mentions("--device is ignored"));
}

TEST_F(Cli, AnUnusableCacheCostsOneWarning) {
  KILN_NEEDS_CPU_COMPILER();
  environment["HOME"] = environment["XDG_CACHE_HOME"] = "";
  for (const std::string& cache : {input + "/under a file", std::string()}) {
    environment["KILN_CACHE_DIR"] = cache;
    const Outcome outcome = run({"bench", "scale", "--device", "cpu"});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, mentions("warning", "KILN_CACHE_DIR"));
    EXPECT_EQ(std::ranges::count(outcome.err, '\n'), 1);
  }
}

TEST_F(Cli, AHitNeedsNoWorkerAndAMissSaysThatItIsGone) {
  KILN_NEEDS_CPU_COMPILER();
  report(running("scale"));
  fs::create_directory(folder / "bin");
  fs::copy(build_dir() / "bin/kiln", folder / "bin/kiln");
  EXPECT_EQ(run(running("scale"), folder / "bin/kiln").status, 0);
  const Outcome miss = run(running("scale", {"--param", "THREADS=64"}), folder / "bin/kiln");
  EXPECT_EQ(miss.status, 1);
  EXPECT_THAT(miss.err, mentions("cannot start the compile worker", "libexec/kiln"));
}

TEST_F(Cli, BenchTimesEachCaseBesideItsFloor) {
  KILN_NEEDS_CPU_COMPILER();
  const json results = report({"bench", "scale", "--device", "cpu", "--set", "N=64"})["results"];
  ASSERT_EQ(results.size(), 2);
  EXPECT_EQ(results[1]["case"], json({{"T", "bf16"}, {"N", "64"}}));
  EXPECT_DOUBLE_EQ(results[1]["over_floor"],
                   results[1]["us"].get<double>() / results[1]["floor_us"].get<double>());
}

TEST_F(Cli, DescribesModulesAndSettings) {
  EXPECT_THAT(run({"ops"}).out, mentions("sample", "built in", "scale", folder / "scale.json"));
  EXPECT_THAT(run({"ops", "sample"}).out, mentions("f32 or f32[B] = 1", "hopper"));
  EXPECT_EQ(report({"ops", "scale"})["variants"][0]["tune"]["THREADS"], json({64, 128, 256}));
  EXPECT_THAT(run({"render", "sample", "--arch", "sm_90a", "--set", "T=bf16"}).out,
              mentions("variant hopper", "kiln::bf16"));
  environment["KILN_CACHE_DIR"] = "";
  environment["XDG_CACHE_HOME"] = "/somewhere";
  const json settings = report({"info"})["settings"];
  EXPECT_EQ(settings[0],
            json({{"name", "KILN_CACHE_DIR"}, {"value", "/somewhere/kiln"}, {"origin", "default"}}));
  EXPECT_THAT(settings, ::testing::Contains(json({{"name", "KILN_MODULE_PATH"},
                                                  {"value", environment["KILN_MODULE_PATH"]},
                                                  {"origin", "environment"}})));
}

TEST_F(Cli, RefusesBadInputWithStatusTwoAndWritesNothing) {
  EXPECT_THAT(refusal({}), mentions("Usage"));
  EXPECT_THAT(refusal({"frobnicate"}), mentions("frobnicate"));
  EXPECT_THAT(refusal(running("scael")), mentions("did you mean 'scale'"));
  EXPECT_THAT(refusal(running("scale", {"--set", "alpha=1"})), mentions("no argument", "'alpha'"));
  EXPECT_THAT(refusal(running("scale", {"--set", "a=1,5"})), mentions("'a' is '1,5'"));
  EXPECT_THAT(refusal(running("scale", {"--set", "a"})), mentions("NAME=VALUE"));
  EXPECT_THAT(refusal(running("scale", {"--set", "N=4"})), mentions("'x' has shape [3]", "N is 4"));
  EXPECT_THAT(refusal(running("sample")), mentions(input, "no tensor 'logits'"));
  EXPECT_THAT(refusal({"run", "scale", "--in", input, "--out", input}), mentions("the output is the input"));
  EXPECT_THAT(refusal({"render", "scale", "--arch", "hopper"}), mentions("unknown target 'hopper'"));
  EXPECT_THAT(json::parse(run({"ops", "nothing", "--json"}).out)["error"].get<std::string>(),
              mentions("unknown module"));
  EXPECT_THAT(json::parse(run({"run", "--json"}).out)["error"].get<std::string>(), mentions("required"));
  folder.write("in.safetensors", contents_of(input).substr(0, 40));
  EXPECT_THAT(refusal(running("scale")), mentions(input, "damaged"));
  EXPECT_FALSE(fs::exists(output));
  folder.write("scale.json", replaced(kScaleConfig, "\"pass\"", "\"pas\""));
  EXPECT_THAT(refusal({"ops"}), mentions(folder / "scale.json", "/variants/0/pas", "'pass'"));
  environment["KILN_LOG"] = "loud";
  EXPECT_THAT(refusal({"info"}), mentions("KILN_LOG is 'loud'"));
}

TEST_F(Cli, TheDemoAndTheExampleRun) {
  KILN_NEEDS_CPU_COMPILER();
  const std::string fixture = source_dir() / "tests/data/gpt2_logits.safetensors";
  EXPECT_THAT(run({fixture}, "kiln-demo").out, mentions("Device: ", "compiles: 1", "Eiffel Tower", "Paris"));
  EXPECT_THAT(run({fixture, "--first-call-only"}, "kiln-demo").out, mentions("compiles: 0", "cache hits: 1"));
  EXPECT_THAT(run({}, "sample_token").out, ::testing::MatchesRegex("token [12]\n"));
}

}  // namespace
}  // namespace kiln::core
