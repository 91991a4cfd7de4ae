// What a new user meets: kiln info's diagnosis, kiln new, an example, and completion.
#include "runtime/base/text.hpp"
#include "tests/support/cli.hpp"

namespace kiln::core {
namespace {

class CliSetUp : public Cli {
 protected:
  void SetUp() override { KILN_NEEDS_CPU_COMPILER(); }

  std::string problems_with(const Environment& changes) const {
    Environment changed = changes;
    changed.insert(environment.begin(), environment.end());
    const Outcome outcome = run_program(command({"info", "--check", "--json", "--device", device}), changed);
    const Words problems = json::parse(outcome.out).at("problems");
    EXPECT_EQ(outcome.status, problems.empty() ? 0 : 1);
    return join(problems, "\n");
  }

  Words offered(const std::string& typed) const {
    const std::string script = fmt::format(
        R"(. "$1"; COMP_WORDS=(kiln {}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _kiln "$2"; printf '%s\n' "${{COMPREPLY[@]}}")",
        typed);
    return split(run_program({"bash", "-c", script, "bash", source_dir() / "packaging/kiln.bash",
                              build_dir() / "bin/kiln"},
                             environment)
                     .out,
                 '\n');
  }
};

TEST_F(CliSetUp, InfoSaysWhatIsBrokenAndHowToMendIt) {
  EXPECT_EQ(problems_with({{"KILN_OUR_OWN_SCRIPTS", "1"}}), "");
  EXPECT_THAT(cache_files(), ::testing::IsEmpty());
  EXPECT_THAT(problems_with({{"KILN_CACHE_DIR", input + "/cache"}}),
              mentions("compile anew", "not a folder", "KILN_CACHE_DIR"));
  EXPECT_THAT(problems_with({{"KILN_BUNDLES", input}}), mentions(input, "precompile a new one"));
  EXPECT_THAT(problems_with({{"KILN_MODULE_PATH", input}}), mentions("not a folder"));
  EXPECT_THAT(problems_with({{"KILN_TUNED", "absent.csv"}}), mentions("absent.csv", "KILN_TUNED"));
  EXPECT_THAT(problems_with({{"KILN_RECORD", folder / "no/calls"}}), mentions("KILN_RECORD"));
  EXPECT_THAT(problems_with({{"KILN_JIT", "off"}}), mentions("no bundle"));
  EXPECT_THAT(problems_with({{"KILN_BUNDLE", "x"}}), mentions("means nothing", "KILN_BUNDLES"));
  environment["KILN_JIT"] = "off";
  EXPECT_EQ(run({"info"}).status, 0);
}

TEST_F(CliSetUp, InfoFindsACompilerThatIsThereButDoesNotWork) {
  use_stand_in("90");
  EXPECT_THAT(problems_with({{"KILN_NVRTC", input}}), mentions("no kernel can be made for cuda:0", input));
  const std::string alone = install_without_workers();
  environment.erase("KILN_JIT");
  EXPECT_THAT(run_program({alone, "info", "--device", "cpu"}, environment).out,
              mentions("[problems]", "kiln-worker-llvm"));
}

TEST_F(CliSetUp, InfoFindsAWorkerThatHasLostItsExecuteBit) {
  const std::string alone = install_without_workers();
  environment.erase("KILN_JIT");
  folder.write("libexec/kiln/kiln-worker-llvm", "");
  const json info = json::parse(run_program({alone, "info", "--device", "cpu", "--json"}, environment).out);
  EXPECT_EQ(info.at("compilers").back().at("available"), false);
  EXPECT_THAT(info.at("compilers").back().dump(), mentions("chmod a+x"));
  EXPECT_THAT(info.at("problems").dump(), mentions("chmod a+x"));
}

TEST_F(CliSetUp, ADriverForCuda12IsNotGivenCublasLt13) {
  use_stand_in("90");
  environment["LD_DEBUG"] = "files";
  const Words call{"explain", "gemm", "--variant", "cublaslt", "--device", device};
  EXPECT_THAT(run(call).err, HasSubstr("libcublasLt.so.13"));
  environment["STAND_IN_VERSION"] = "12080";
  EXPECT_THAT(run(call).err, AllOf(HasSubstr("libcublasLt.so.12"), Not(HasSubstr("libcublasLt.so.13"))));
}

TEST_F(CliSetUp, InfoFindsAGpuWhoseDriverShowsNone) {
  const auto info_with = [&](const char* node) {
    const char* script = R"(mount -t tmpfs none /dev && : >"$0" && exec "$@")";
    return run_program({"unshare", "--mount", "--map-root-user", "sh", "-c", script, node,
                        build_dir() / "bin/kiln", "info", "--device", "cpu"},
                       environment)
        .out;
  };
  use_stand_in("");
  environment["KILN_JIT"] = "off";
  const std::string with_neither = info_with("/dev/other");
  if (with_neither.empty()) GTEST_SKIP() << "this user may not make a mount namespace";
  EXPECT_THAT(with_neither, ::testing::Not(HasSubstr("there is /dev/")));
  EXPECT_THAT(info_with("/dev/nvidiactl"), mentions("there is /dev/nvidiactl, but no cuda device"));
  EXPECT_THAT(info_with("/dev/kfd"), mentions("there is /dev/kfd, but no hip device"));
}

TEST_F(CliSetUp, NewStartsAModuleThatRunsAndOverwritesNothing) {
  const std::string place = folder / "my modules";
  EXPECT_THAT(run({"new", "double", "-o", place}).out,
              mentions("KILN_MODULE_PATH='", "/my modules' kiln bench double"));
  environment["KILN_MODULE_PATH"] = place;
  report(running("double"));
  EXPECT_THAT(written("y"), ElementsAre(3, 5, 7));
  EXPECT_THAT(refusal({"new", "double", "-o", place}), mentions("is there already"));
  EXPECT_THAT(refusal({"new", "a/b"}), mentions("cannot name a module"));
  EXPECT_THAT(refusal({"new", "gemm", "-o", place}), mentions("built in"));
}

TEST_F(CliSetUp, NewStartsAModuleWithAttentionsHooks) {
  const std::string place = folder / "chunks";
  report({"new", "chunked", "--extends", "attention", "-o", place});
  environment["KILN_MODULE_PATH"] = place;
  // With chunks of one key, each query gets its own value.
  const HostTensor ones = floats({2, 1, 1}, {1, 1});
  write_safetensors(input, {{"q", ones}, {"k", ones}, {"v", floats({2, 1, 1}, {3, 5})}});
  report(running("chunked", {"--set", "chunk=1"}));
  EXPECT_THAT(written("out"), ElementsAre(3, 5));
  EXPECT_THAT(refusal({"new", "other", "--extends", "topk"}), mentions("topk", "attention"));
}

TEST_F(CliSetUp, BashCompletesCommandsOptionsAndModules) {
  EXPECT_THAT(offered("c"), ::testing::UnorderedElementsAre("cache", "cluster"));
  EXPECT_THAT(offered("cache pr"), ElementsAre("prune"));
  EXPECT_THAT(offered("tune gemm --sh"), ::testing::UnorderedElementsAre("--shapes", "--shard"));
  EXPECT_THAT(offered("bench --device cpu sca"), ElementsAre("scale"));
  EXPECT_THAT(offered("cluster k8s --gpu l4 -- tune lay"), ElementsAre("layernorm"));
  EXPECT_THAT(offered("run scale --in s"), ::testing::IsEmpty());
}

}  // namespace
}  // namespace kiln::core
