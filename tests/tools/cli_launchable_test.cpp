// A bundle that passes its check can be launched.
#include "tests/support/cli.hpp"

namespace kiln::core {
namespace {

using CliLaunchable = Cli;

TEST_F(CliLaunchable, ABundleFailsItsCheckOnceTheConfigAsksTooMuchOfItsKernels) {
  KILN_NEEDS_NVRTC();
  const std::string bundle = folder / "k.kilnb";
  const Words check{"bundle", "check", bundle, "--arch", "sm_90a"};
  report({"precompile", "scale", "--arch", "sm_90a", "-o", bundle});
  EXPECT_EQ(report(check).at("covered"), true);
  folder.write("scale.json",
               replaced(kScaleConfig, R"("block": ["THREADS"])", R"("block": [2048], "shared": 300000)"));
  const Outcome outcome = run(check);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, mentions("cannot be launched", "2048 threads"));
  EXPECT_THAT(refusal({"precompile", "scale", "--arch", "sm_90a"}, 1), mentions("2048 threads"));
}

}  // namespace
}  // namespace kiln::core
