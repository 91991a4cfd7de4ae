// `kiln run` builds a DISCO plan from the psi in its file.
#include "tests/support/cli.hpp"
#include "tests/support/disco_golden.hpp"

namespace kiln::core {
namespace {

HostTensor indices(const std::vector<std::int64_t>& values) {
  return {{&dtype_named("i64"), {std::ssize(values)}},
          {reinterpret_cast<const char*>(values.data()), 8 * values.size()}};
}

class CliDisco : public Cli {
 protected:
  void SetUp() override { KILN_NEEDS_CPU_COMPILER(); }

  void write_input(const std::vector<std::int64_t>& columns) {
    write_safetensors(input, {{"x", floats({1, 1, 1, 4}, {1, 2, 3, 4})},
                              {"grad_y", floats({1, 1, 1, 1, 2}, {1, 2})},
                              {"taps", floats({1}, {0})},
                              {"psi_ker", indices({0, 0})},
                              {"psi_row", indices({0, 0})},
                              {"psi_col", indices(columns)},
                              {"psi_val", floats({2}, {10, 1}, "f64")}});
  }

  Words contracting(const std::string& longitudes = "2") const {
    return running("disco_contract",
                   {"--set", "kernel_size=1", "--set", "nlat_out=1", "--set", "nlon_out=" + longitudes});
  }
};

TEST_F(CliDisco, RunsBothDirectionsFromPsi) {
  write_input({3, 0});
  report(contracting());
  EXPECT_THAT(written("y"), ElementsAre(41, 23));
  report(running("disco_contract_adjoint", {"--set", "nlat_in=1", "--set", "nlon_in=4"}));
  EXPECT_THAT(written("grad_x"), ElementsAre(1, 20, 2, 10));
}

TEST_F(CliDisco, NamesWhatIsWrong) {
  write_input({3, 0});
  EXPECT_THAT(refusal(contracting("3")), mentions("nlon_out (3) must divide nlon_in (4)"));
  EXPECT_THAT(refusal(running("disco_contract")), mentions("--set kernel_size="));
  EXPECT_THAT(refusal(running("disco_contract", {"--set", "scale=2"})), mentions("'scale' comes from psi"));
  write_input({3, 4});
  EXPECT_THAT(refusal(contracting()), mentions("psi_col[1] is 4"));
  write_input({3, std::int64_t{1} << 32});
  EXPECT_THAT(refusal(contracting()), mentions("psi_col[1] is 4294967296"));
  write_input({3});
  EXPECT_THAT(refusal(contracting()), mentions("'psi_col'", "as long as 'psi_val'"));
}

TEST_F(CliDisco, TakesTheSizesFromAFilesMetadata) {
  KILN_NEEDS_REFERENCE_DATA();
  input = golden_files("disco").front();
  report(running("disco_contract"));
  EXPECT_THAT(written("y"),
              ::testing::Pointwise(::testing::DoubleNear(1e-5), DiscoGolden(input).floats("y")));
}

TEST_F(CliDisco, TheVariantFollowsPsisDensity) {
  const auto rendered = [&](const std::string& module, const std::string& entries,
                            const std::string& channels) {
    return run({"render", module, "--arch", "sm_90a", "--set", "entries=" + entries, "--set",
                "C=" + channels})
        .out;
  };
  for (const char* module : {"disco_contract", "disco_contract_adjoint"}) {
    EXPECT_THAT(rendered(module, "400000", "4"), mentions("on WGMMA"));
    EXPECT_THAT(rendered(module, "7000", "4"), mentions("plain multiply-adds"));
    EXPECT_THAT(rendered(module, "7000", "256"), mentions("on WGMMA"));
  }
}

TEST_F(CliDisco, ALayerRunsFromABundleOfItsTrace) {
  environment["KILN_RECORD"] = folder / "calls.jsonl";
  ASSERT_EQ(run({folder / "globes.ppm"}, "smooth_sphere").status, 0);
  report({"precompile", "--trace", folder / "calls.jsonl", "--arch", "native", "-o", folder / "k.kilnb"});
  environment = {
      {"KILN_CACHE_DIR", folder / "empty"}, {"KILN_BUNDLES", folder / "k.kilnb"}, {"KILN_JIT", "off"}};
  const Outcome outcome = run({folder / "globes.ppm"}, "smooth_sphere");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(CliDisco, TheExampleSmoothsAFieldAndDrawsIt) {
  const Outcome outcome = run({folder / "globes.ppm"}, "smooth_sphere");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, mentions("noise before: 0.", "noise after: 0.1"));
  EXPECT_EQ(contents_of(folder / "globes.ppm").size(),
            std::string("P6 480 240 255\n").size() + (std::size_t{3} * 480 * 240));
}

}  // namespace
}  // namespace kiln::core
