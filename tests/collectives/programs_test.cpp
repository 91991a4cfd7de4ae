// The command line, and the example that starts under mpirun.
#include "tests/support/cli.hpp"
#include "tools/common/time_collectives.hpp"

namespace kiln::core {
namespace {

class Programs : public Cli {
 protected:
  void SetUp() override {
    KILN_NEEDS_CPU_COMPILER();
    environment["KILN_CACHE_DIR"] = shared_cache();
  }
};

TEST_F(Programs, BenchFindsThresholdsThatACommunicatorTakes) {
  const json found = report({"bench", "all_reduce", "--device", "cpu", "--ranks", "4"});
  EXPECT_EQ(found["ranks"], 4);
  EXPECT_EQ(found["simulated"], true);
  EXPECT_EQ(found["results"][1]["bytes"], 8192);
  for (const char* route : {"one_shot_us", "two_shot_us", "fp8_us", "int6_us", "int4_us"})
    EXPECT_GT(found["results"][1][route], 0);
  environment["KILN_ONE_SHOT_MAX"] = found["thresholds"]["KILN_ONE_SHOT_MAX"].dump();
  EXPECT_THAT(run({"bench", "all_reduce_rmsnorm", "--device", "cpu", "--set", "M=2"}).out,
              mentions("among 2 ranks", "speed_up", "says nothing of the links"));
  environment["KILN_ONE_SHOT_MAX"] = "lots";
  EXPECT_THAT(refusal({"bench", "all_gather", "--device", "cpu"}), mentions("KILN_ONE_SHOT_MAX", "lots"));
}

TEST(Thresholds, FollowTheWholeCurveAndNotOneOddTime) {
  const std::vector<std::int64_t> sizes{1, 2, 4, 8, 16};
  EXPECT_EQ(best_threshold(sizes, {1, 2.1, 1, 9, 3.9}, {2, 2, 2, 3, 4}), 4);
  EXPECT_EQ(best_threshold(sizes, {3, 3, 3, 3, 3}, {2, 2, 2, 2, 2}), 0);
  EXPECT_EQ(best_threshold(sizes, {1, 1, 1, 1, 1}, {2, 2, 2, 2, 2}), 16);
}

TEST_F(Programs, ToolsThatHaveNoHeapSaySo) {
  for (const Words& words :
       {running("all_reduce"), Words{"tune", "all_reduce", "--dry-run"}, Words{"bench", "send_receive"}})
    EXPECT_THAT(refusal(words), mentions("needs a communicator for 'heap'"));
  EXPECT_THAT(refusal({"bench", "rmsnorm", "--ranks", "2"}), mentions("--ranks is for collectives"));
  EXPECT_THAT(refusal({"bench", "all_gather", "--set", "W=2"}), mentions("only T, M and N"));
}

TEST_F(Programs, ABundleOfTheModulesServesAnyWorld) {
  report({"precompile", "all_reduce", "all_reduce_quantized", "all_reduce_rmsnorm", "reduce_scatter",
          "all_gather", "all_to_all", "send_receive", "expert_dispatch", "expert_combine", "expert_clear",
          "--arch", "cpu", "-o", folder / "all.kilnb"});
  environment["KILN_CACHE_DIR"] = folder / "empty";
  environment["KILN_JIT"] = "off";
  const Words bench{"bench", "reduce_scatter", "--device", "cpu", "--ranks", "5", "--set", "M=1"};
  EXPECT_THAT(refusal(bench, 1), mentions("on rank 0", "kiln precompile"));
  environment["KILN_BUNDLES"] = folder / "all.kilnb";
  EXPECT_EQ(report(bench)["ranks"], 5);
}

TEST_F(Programs, TheExampleRunsUnderMpirun) {
  if (!fs::exists(build_dir() / "bin/tensor_parallel")) GTEST_SKIP() << "Open MPI is not installed";
  // mpirun listens on every interface, so it gets a network that has only loopback.
  const auto in_isolation = [&](Words words) {
    words.insert(words.begin(), {"/usr/bin/env", "unshare", "--map-root-user", "--net", "sh", "-c",
                                 R"(ip link set lo up && exec "$@")", "sh"});
    return run_program(words, environment);
  };
  if (in_isolation({"true"}).status != 0) GTEST_SKIP() << "no network namespace can be made here";
  environment.insert({{"CUDA_VISIBLE_DEVICES", ""}, {"HIP_VISIBLE_DEVICES", "-1"}});
  const Outcome outcome = in_isolation({"mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "4",
                                        build_dir() / "bin/tensor_parallel", "2"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, mentions("rank 0: residual 101, normalised 0.500", "rank 1: residual 101",
                                    "rank 2: residual 105", "rank 3: residual 105"));
}

}  // namespace
}  // namespace kiln::core
