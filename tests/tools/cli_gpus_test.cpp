// The `kiln` program with each vendor's compiler and stand-in driver.
#include "tests/support/cli.hpp"

namespace kiln::core {
namespace {

TEST_F(Cli, DetectsEachGpusArchitectureOrSaysWhyThereIsNone) {
  use_stand_in("80,90");
  const json info = report({"info"});
  EXPECT_EQ(info["default_device"], "cuda:0");
  EXPECT_EQ(info["devices"][0]["target"], "sm_80");
  EXPECT_EQ(info["devices"][1]["target"], "sm_90a");
  EXPECT_THAT(refusal({"bench", "scale", "--device", "cuda:2"}),
              mentions("no device cuda:2, only cuda:0, cuda:1"));
  environment["STAND_IN_VERSION"] = "11080";
  EXPECT_THAT(refusal(running("scale"), 1), mentions("too old", "525"));
  environment["STAND_IN_VERSION"] = "14000";
  use_stand_in("");
  EXPECT_EQ(report({"info"})["default_device"], "cpu");
  EXPECT_THAT(refusal(running("scale"), 1), mentions("no device cuda:0", "did not start", "nvidia-smi"));
}

TEST_F(Cli, CompilesOnceMoreWhenTheDriverRefusesACachedBinary) {
  KILN_NEEDS_NVRTC();
  use_stand_in("90");
  EXPECT_EQ(report(running("scale"))["compiles"], 1);
  EXPECT_EQ(report(running("scale"))["compiles"], 0);
  environment["STAND_IN_REFUSALS"] = "1";
  EXPECT_EQ(report(running("scale"))["compiles"], 1);
  environment["STAND_IN_REFUSALS"] = "2";
  EXPECT_THAT(refusal(running("scale"), 1), mentions("could not load the binary"));
}

TEST_F(Cli, DetectsAmdGpusOrSaysWhyThereAreNone) {
  use_amd_stand_in("gfx942:sramecc+:xnack-,mystery,gfx1201:later+");
  const json info = report({"info"});
  EXPECT_EQ(info["default_device"], "hip:0");
  EXPECT_EQ(info["devices"][0], json({{"name", "hip:0"},
                                      {"model", "stand-in AMD GPU"},
                                      {"target", "gfx942:sramecc+:xnack-"},
                                      {"multiprocessors", 304},
                                      {"wave_size", 64}}));
  EXPECT_EQ(info["devices"][1]["name"], "hip:2");
  EXPECT_EQ(info["devices"][1]["target"], "gfx1201");
  EXPECT_THAT(info["backends"][1]["note"].get<std::string>(),
              mentions("HIP 6.3", "hip:1 is left out", "mystery"));
  use_amd_stand_in("");
  EXPECT_THAT(refusal(running("scale"), 1), mentions("no device hip:0", "did not start", "/dev/kfd"));
}

TEST_F(Cli, PrefersTheNewerHipRuntimeAndSaysWhatIsWrongWithABrokenOne) {
  use_amd_stand_in("gfx942");
  environment["STAND_IN_HIP_VERSION"] = "70125424";
  environment["LD_LIBRARY_PATH"] = folder.path().native() + ':' + environment["LD_LIBRARY_PATH"];
  const auto note_with = [&](const char* library) {
    fs::copy_file(build_dir() / "tests/stand_in" / library, folder / "libamdhip64.so.7",
                  fs::copy_options::overwrite_existing);
    return report({"info"})["backends"][1]["note"].get<std::string>();
  };
  EXPECT_THAT(note_with("libamdhip64.so.6"), mentions("HIP 7.1, 1 devices"));
  EXPECT_THAT(note_with("libcuda.so.1"),
              mentions("libamdhip64.so.7 has no hipGetDevicePropertiesR0600", "ROCm 6 or 7"));
}

TEST_F(Cli, PrecompilesForAMixOfTargetsAndShowsWhatEachKernelTakes) {
  KILN_NEEDS_NVRTC();
  KILN_NEEDS_HIPRTC();
  KILN_NEEDS_CPU_COMPILER();
  const Words command{"precompile", "--arch", "sm_90a,gfx942:xnack-,gfx1201", "scale", "--arch", "cpu"};
  const json first = report(command);
  EXPECT_EQ(first["compiles"], 8);
  EXPECT_EQ(report(command)["compiles"], 0);
  EXPECT_EQ(report(running("scale"))["compiles"], 0);
  for (const int row : {2, 4, 6}) {
    const json kernel = report({"cache", "show", first["kernels"][row]["key"]})["kernels"].at(0);
    EXPECT_EQ(kernel["name"], "scale");
    EXPECT_GT(kernel["registers"], 1);
    EXPECT_EQ(kernel["spill_bytes"], 0);
    EXPECT_EQ(kernel["shared_bytes"], 0);
    EXPECT_EQ(kernel.value("scalar_registers", 0) > 0, row < 6);
  }
}

TEST_F(Cli, PrecompileFinishesTheRestAndFailsWhenATargetOrTheCacheDoes) {
  KILN_NEEDS_HIPRTC();
  EXPECT_THAT(refusal({"precompile", "scale", "--arch", "gfx999,gfx942"}, 1),
              mentions("cannot compile for gfx999"));
  EXPECT_EQ(report({"cache", "ls"}).size(), 2);
  EXPECT_THAT(refusal({"precompile", "--arch", "gfx942,mi300"}), mentions("unknown target 'mi300'"));
  environment["KILN_CACHE_DIR"] = input + "/under a file";
  EXPECT_THAT(refusal({"precompile", "scale", "--arch", "gfx942"}, 1), mentions("under a file"));
}

TEST_F(Cli, AGpuRunsWhatWasPrecompiledForACompatibleTargetAndNothingElse) {
  KILN_NEEDS_HIPRTC();
  use_amd_stand_in("gfx942:sramecc+:xnack-,gfx90a:sramecc+:xnack-");
  report({"precompile", "scale", "--arch", "gfx942,gfx90a:xnack+"});
  EXPECT_EQ(report(running("scale"))["compiles"], 0);
  device = "hip:1";
  EXPECT_EQ(report(running("scale"))["compiles"], 1);
  environment["STAND_IN_REFUSALS"] = "2";
  EXPECT_THAT(refusal(running("scale"), 1),
              mentions("on hip:1 (gfx90a:sramecc+:xnack-)", "could not load the binary"));
}

TEST_F(Cli, AnOlderGpusCubinServesOnlyWhenThereIsNoCompiler) {
  KILN_NEEDS_NVRTC();
  use_stand_in("86");
  report({"precompile", "scale", "--arch", "sm_80"});
  environment["KILN_NVRTC"] = "/no/libnvrtc.so";
  EXPECT_EQ(report(running("scale"))["compiles"], 0);
  environment.erase("KILN_NVRTC");
  EXPECT_EQ(report(running("scale"))["compiles"], 1);
}

TEST_F(Cli, HiprtcTakesNothingFromTheEnvironmentAndLeavesNoFiles) {
  KILN_NEEDS_HIPRTC();
  environment["AMD_COMGR_DRIVER_OPTIONS_APPEND"] = environment["HIPRTC_COMPILE_OPTIONS_APPEND"] =
      "-Dscale=broken+";
  environment["AMD_COMGR_SAVE_TEMPS"] = "1";
  fs::create_directory(environment["TMPDIR"] = folder / "temporary");
  EXPECT_EQ(report({"precompile", "scale", "--arch", "gfx942"})["compiles"], 2);
  environment["KILN_COMPILE_TIMEOUT"] = "0.2";
  EXPECT_THAT(refusal({"precompile", "sample", "--arch", "gfx942"}, 1), mentions("stopped after"));
  environment.erase("KILN_COMPILE_TIMEOUT");
  EXPECT_TRUE(fs::is_empty(folder / "temporary"));
  environment["TMPDIR"] = "/no/such/folder";
  EXPECT_EQ(report({"precompile", "scale", "--arch", "gfx90a"})["compiles"], 2);
}

}  // namespace
}  // namespace kiln::core
