// Kernels with headers that only the compiler finds, and the settings for debugging one.
#include "cache/disk_cache.hpp"
#include "tests/support/cli.hpp"

namespace kiln::core {
namespace {

class CliPorting : public Cli {
 protected:
  // The scale module then names its header through a macro, and finds it in the second of two folders.
  void reach_the_header_through_a_macro() {
    fs::remove(folder / "offset.h");
    fs::create_directory(folder / "first");
    folder.write("second/offset.h", offset_of(1));
    folder.write("scale.cu", "#include HEADER\n" + replaced(kScaleSource, "#include \"offset.h\"", ""));
    add_to_variant(R"("include_dirs": ["first", "second"], "defines": {"HEADER": "<offset.h>"})");
  }

  static std::string offset_of(int value) { return fmt::format("constexpr float kOffset = {};\n", value); }

  void add_to_variant(const std::string& keys) {
    folder.write("scale.json", replaced(kScaleConfig, "\"entry\"", keys + ", \"entry\""));
  }

  double first_result() {
    report(running("scale"));
    return written("y").front();
  }

  int compiles_for(const std::string& target, const std::string& module = "scale") {
    return report({"precompile", module, "--set", "N=8", "--arch", target})["compiles"];
  }
};

TEST_F(CliPorting, KernelsWithTheVendorsHeadersCompileUnchanged) {
  KILN_NEEDS_NVRTC();
  environment = {{"KILN_CACHE_DIR", shared_cache()},
                 {"KILN_MODULE_PATH", source_dir() / "tests/data/ported"}};
  const std::string bundle = folder / "ported.kilnb";
  report({"precompile", "act", "block_sum", "tile_copy", "--arch", "sm_90a", "-o", bundle});
  EXPECT_EQ(report({"bundle", "check", bundle, "--arch", "sm_90a"})["kernels"], 3);
}

TEST_F(CliPorting, EveryCompilerCompilesAgainAfterAHeaderBehindAMacroChanges) {
  reach_the_header_through_a_macro();
  for (int value = 2; const char* target : {"cpu", "sm_90a", "gfx942"}) {
    KILN_NEEDS_COMPILER_FOR(target);
    SCOPED_TRACE(target);
    EXPECT_EQ(compiles_for(target), 1);
    folder.write("second/unread.h", offset_of(++value));
    EXPECT_EQ(compiles_for(target), 0);
    folder.write("second/offset.h", offset_of(value));
    EXPECT_THAT(run({"cache", "why", "scale", "--set", "N=8", "--arch", target}).out,
                mentions("Miss", "offset.h"));
    EXPECT_EQ(compiles_for(target), 1);
    folder.write("first/offset.h", offset_of(value));
    EXPECT_EQ(compiles_for(target), 1);
    fs::remove(folder / "first/offset.h");
  }
}

TEST_F(CliPorting, ACallNeverRunsAKernelOfAnOlderHeader) {
  KILN_NEEDS_CPU_COMPILER();
  reach_the_header_through_a_macro();
  report({"precompile", "scale", "--set", "N=3", "--arch", "cpu", "-o", folder / "old.kilnb"});
  environment["KILN_BUNDLES"] = folder / "old.kilnb";
  EXPECT_EQ(first_result(), 3);
  folder.write("second/offset.h", offset_of(5));
  EXPECT_EQ(first_result(), 7);
  report({"precompile", "scale", "--set", "N=3", "--arch", "cpu", "-o", folder / "new.kilnb"});
  EXPECT_THAT(
      refusal({"bundle", "merge", folder / "old.kilnb", folder / "new.kilnb", "-o", folder / "both.kilnb"}),
      mentions("different versions of offset.h"));
}

TEST_F(CliPorting, ABundleServesWithNeitherTheHeadersNorACompiler) {
  KILN_NEEDS_CPU_COMPILER();
  reach_the_header_through_a_macro();
  report({"precompile", "scale", "--set", "N=3", "--arch", "cpu", "-o", folder / "all.kilnb"});
  for (const char* name : {"first", "second", "cache"}) fs::remove_all(folder / name);
  environment["KILN_BUNDLES"] = folder / "all.kilnb";
  Words words = running("scale");
  words.insert(words.begin(), install_without_workers());
  const Outcome outcome = run_program(words, environment);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(written("y"), ElementsAre(3, 5, 7));
}

TEST_F(CliPorting, AMissingHeaderSaysWhereKilnLookedAndWhichPackageHasIt) {
  KILN_NEEDS_NVRTC();
  add_to_variant(R"("include_dirs": ["absent"])");
  folder.write("scale.cu", std::string("#include <cute/tensor.hpp>\n") + kScaleSource);
  EXPECT_THAT(refusal({"precompile", "scale", "--set", "N=8", "--arch", "sm_90a"}, 1),
              mentions("cute/tensor.hpp", "absent (which does not exist)", "nvidia-cutlass"));
}

TEST_F(CliPorting, TextThatWouldCarryCodeOrFlagsIsRefusedByName) {
  const std::map<std::string, std::string> cases{
      {R"("options": {"flags": ["--pre-include=x.h"]})", "the flag '--pre-include=x.h' is not allowed"},
      {R"("defines": {"A": "1\n#include <x.h>"})", "the value of A"},
      {R"("defines": {"A": "1 -DB"})", "the value of A"},
      {R"("defines": {"A": "1; int b"})", "the value of A"},
      {R"("defines": {"KILN_SM": 1})", "Kiln's own"}};
  for (const auto& [keys, message] : cases) {
    add_to_variant(keys);
    EXPECT_THAT(run({"ops", "scale"}).err, mentions(message));
  }
  for (const std::string entry : {"scale<1>(); int x<2>", "a:b", "scale<1>>", "scale -G"}) {
    folder.write("scale.json", replaced(kScaleConfig, R"("entry": "scale")", R"("entry": ")" + entry + '"'));
    EXPECT_THAT(run({"ops", "scale"}).err, mentions(entry, "is not a name of a function"));
  }
}

TEST_F(CliPorting, LineInformationNamesAFileThatHasTheSource) {
  environment["KILN_DEBUG"] = "lines";
  for (const char* target : {"cpu", "sm_90a", "gfx942"}) {
    KILN_NEEDS_COMPILER_FOR(target);
    report({"cache", "clear"});
    EXPECT_THAT(cache_files(), IsEmpty());
    compiles_for(target);
    const std::vector<fs::path> files = cache_files();
    const auto source = std::ranges::find(files, "scale.cu", &fs::path::filename);
    ASSERT_NE(source, files.end()) << target;
    EXPECT_THAT(contents_of(*source), HasSubstr("kOffset"));
    const std::string key = source->parent_path().filename();
    const DiskCache cache(environment.at("KILN_CACHE_DIR"));
    EXPECT_THAT(DiskCache::read(cache.list().front().path)->binary, mentions(".debug_line", key, "scale.cu"))
        << target;
  }
}

TEST_F(CliPorting, AWildAccessOnTheCpuIsAMessageWithItsLine) {
  KILN_NEEDS_CPU_COMPILER();
  environment["KILN_DEBUG"] = "bounds";
  EXPECT_EQ(first_result(), 3);
  const auto failure_of = [&](const std::string& statement) {
    folder.write("scale.cu",
                 "extern \"C\" __global__ void scale(const float* x, float* y, float, long long) {\n"
                 "  __shared__ float seen[2]; seen[threadIdx.x % 2] = x[0];\n" +
                     statement + "\n}");
    return refusal(running("scale"), 1);
  };
  EXPECT_THAT(failure_of("y[3] = seen[0];"), mentions("wrote 4 bytes", "scale.cu:3", "offset 12 of 'y'"));
  EXPECT_THAT(failure_of("y[0] = x[1LL << 40];"), mentions("read 4 bytes", "scale.cu:3"));
  EXPECT_THAT(failure_of("const_cast<float*>(x)[1] = 0;"), mentions("'x', which is only an input"));
}

}  // namespace
}  // namespace kiln::core
