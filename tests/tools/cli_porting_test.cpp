// Kernels with headers that only the compiler finds, and the settings for debugging one.
#include "cache/disk_cache.hpp"
#include "runtime/compile/dependencies.hpp"
#include "tests/support/cli.hpp"

namespace kiln::core {
namespace {

class CliPorting : public Cli {
 protected:
  // The scale module then names its header through a macro, and finds it in the second of two folders.
  void reach_the_header_through_a_macro() {
    fs::create_directory(folder / "first");
    folder.write("second/offset.h", offset_of(1));
    begin_the_source_with("#include HEADER\n");
    add_to_variant(R"("include_dirs": ["first", "second"], "defines": {"HEADER": "<offset.h>"})");
  }

  static std::string offset_of(int value) { return fmt::format("constexpr float kOffset = {};\n", value); }

  void add_to_variant(const std::string& keys) {
    folder.write("scale.json", replaced(kScaleConfig, "\"entry\"", keys + ", \"entry\""));
  }

  // Its source then gets kOffset from those lines.
  void begin_the_source_with(const std::string& lines) {
    fs::remove(folder / "offset.h");
    folder.write("scale.cu", lines + replaced(kScaleSource, "#include \"offset.h\"", ""));
  }

  double first_result() {
    report(running("scale"));
    return written("y").front();
  }

  int compiles_for(const std::string& target, const std::string& module = "scale") {
    return report({"precompile", module, "--set", "N=8", "--set", "T=f32", "--arch", target})["compiles"];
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
    EXPECT_THAT(run({"cache", "why", "scale", "--set", "N=8", "--set", "T=f32", "--arch", target}).out,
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
      mentions("different versions of second/offset.h"));
}

TEST_F(CliPorting, NoLayerServesAKernelOnceItsNameForAHeaderMeansAnother) {
  KILN_NEEDS_CPU_COMPILER();
  for (const char* name : {"one/lib/offset.h", "one/also/offset.h"}) folder.write(name, offset_of(1));
  folder.write("five/lib/offset.h", offset_of(5));
  fs::create_directory(folder / "none");
  begin_the_source_with("#include <lib/offset.h>\n");
  const auto search = [&](const std::string& folders) {
    add_to_variant(R"("include_dirs": [)" + folders + ']');
  };
  const std::map<std::string, std::string> changes{{R"("none", "one")", R"("five", "none")"},
                                                   {R"("one", "none")", R"("none", "five")"},
                                                   {R"("one", "one/lib")", R"("five", "one/lib")"}};
  const std::string bundle = environment["KILN_BUNDLES"] = folder / "old.kilnb";
  for (const auto& [before, after] : changes) {
    SCOPED_TRACE(before);
    fs::remove(bundle);
    search(before);
    report({"precompile", "scale", "--set", "N=3", "--arch", "cpu", "-o", bundle});
    EXPECT_EQ(first_result(), 3);
    search(after);
    EXPECT_EQ(first_result(), 7);
  }
}

TEST_F(CliPorting, AVendorsHeaderIsTheModulesTooOnlyIfTheConfigNamesItsFolder) {
  const std::string header = folder.write("toolkit/cccl/offset.h", offset_of(1)),
                    toolkit = folder / "toolkit";
  folder.write("newer/offset.h", offset_of(5));
  const SearchPath named{{folder / "toolkit/cccl"}, {toolkit}}, moved{{folder / "newer"}, {toolkit}};
  const std::vector<Dependency> read = dependencies_among({header}, named);
  EXPECT_EQ(first_change(read, named, Strictness::kExact), "");
  EXPECT_EQ(first_change(read, moved, Strictness::kExact), folder / "newer/offset.h");
  const SearchPath above{{folder.path()}, {toolkit}};
  EXPECT_THAT(dependencies_among({header}, above),
              ElementsAre(::testing::Field(&Dependency::folder, "vendor0")));
}

TEST_F(CliPorting, AHeaderOfAnyNameAndPlaceIsWatched) {
  const TempDir elsewhere;
  begin_the_source_with("#include <outer.h>\n");
  folder.write("lib/outer.h", fmt::format("#include {:?}\n", std::string(elsewhere / "offset")));
  add_to_variant(R"("include_dirs": ["lib"])");
  for (int value = 0; const char* target : {"cpu", "sm_90a", "gfx942"}) {
    KILN_NEEDS_COMPILER_FOR(target);
    for (int version = 0; version < 2; ++version) {
      elsewhere.write("offset", offset_of(++value));
      EXPECT_EQ(compiles_for(target), 1) << target;
      EXPECT_EQ(compiles_for(target), 0) << target;
    }
  }
}

TEST_F(CliPorting, NoCompilerTakesHeadersFromTheEnvironmentOrTheWorkingFolder) {
  const TempDir elsewhere;
  elsewhere.write("offset.h", offset_of(1));
  begin_the_source_with("#include \"offset.h\"\n");
  environment["CPATH"] = environment["CPLUS_INCLUDE_PATH"] = elsewhere.path();
  for (const char* target : {"cpu", "sm_90a", "gfx942"}) {
    KILN_NEEDS_COMPILER_FOR(target);
    Words words = command({"precompile", "scale", "--arch", target});
    words.insert(words.begin(), {"/usr/bin/env", "-C", elsewhere.path()});
    EXPECT_THAT(run_program(words, environment).err, mentions("offset.h", "Headers are looked for"))
        << target;
  }
}

TEST_F(CliPorting, ALibrarysHeadersFindTheirNeighboursFirstAndNoneIsReadTwice) {
  folder.write("config.h", "constexpr int kOwn = 1;\n");
  folder.write("include/lib/config.h", "constexpr int kTheirs = 2;\n");
  folder.write("include/lib/math.h", "constexpr uint32_t kSum = kOwn + kTheirs;\n");
  folder.write("include/once.h", "#pragma once\n" + offset_of(1));
  folder.write("include/lib/all.h", "#include \"config.h\"\n#include \"math.h\"\n#include <once.h>\n");
  begin_the_source_with(
      "#include \"config.h\"\n#include \"include/once.h\"\n#include <lib/all.h>\nstatic_assert(kSum == "
      "3);\n");
  add_to_variant(R"("include_dirs": ["include"])");
  for (const char* target : {"cpu", "sm_90a", "gfx942"}) {
    KILN_NEEDS_COMPILER_FOR(target);
    EXPECT_EQ(compiles_for(target), 1) << target;
  }
}

TEST_F(CliPorting, AnEntrysTypeIsTheVendorsIfAnyHeaderHasDefinedThat) {
  KILN_NEEDS_NVRTC();
  folder.write("scale.json", replaced(kScaleConfig, R"("entry": "scale")",
                                      R"("entry": "scale<T>", "include_dirs": ["."])"));
  const auto compiles = [&](const std::string& header, const std::string& type) {
    folder.write("scale.cu", fmt::format(R"(#include <{}>
      template <class S> __global__ void scale(const S*, S*, float, long long) {{ static_assert(kiln::kIsSame<S, {}>); }})",
                                         header, type));
    return report({"precompile", "scale", "--set", "N=8", "--set", "T=bf16", "--arch", "sm_90a"})["compiles"];
  };
  EXPECT_EQ(compiles("cuda_fp8.h", "__nv_bfloat16"), 1);
  EXPECT_EQ(compiles("cuda_fp16.h", "kiln::bf16"), 1);
}

TEST_F(CliPorting, OnAmdOnlyAnIncludeThatIsInForceBringsHipsDeclarations) {
  KILN_NEEDS_HIPRTC();
  begin_the_source_with(R"(#ifdef USE_ROCM
    #include <hip/hip_runtime.h>
    #include <hip/hip_fp16.h>
    __device__ float exchanged(float x) { return __shfl_xor(__half2float(__float2half(x)), 1); }
    #else
    __device__ float exchanged(float x) { return __shfl_xor_sync(0xffffffff, x, 1); }
    #endif
    )" + offset_of(1));
  EXPECT_EQ(compiles_for("gfx942"), 1);
  add_to_variant(R"("defines": {"USE_ROCM": 1})");
  EXPECT_EQ(compiles_for("gfx942"), 1);
}

TEST_F(CliPorting, AStaticKernelCompilesAndItsAssertsObeyNdebug) {
  folder.write("scale.cu",
               "static __global__ void scale(const T*, T*, float, long long) { assert(undeclared); }");
  add_to_variant(R"("defines": {"NDEBUG": 1})");
  for (const char* target : {"cpu", "sm_90a", "gfx942"}) {
    KILN_NEEDS_COMPILER_FOR(target);
    EXPECT_EQ(compiles_for(target), 1) << target;
  }
}

TEST_F(CliPorting, AMissingFolderIsAnErrorThoughNoHeaderIsMissing) {
  KILN_NEEDS_CPU_COMPILER();
  add_to_variant(R"("include_dirs": ["absent"])");
  EXPECT_THAT(refusal(running("scale")), mentions("no folder", "absent", "include_dirs"));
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
    EXPECT_THAT(DiskCache::read(cache.list().front().path).value_or(Entry()).binary,
                mentions(".debug_line", key, "scale.cu"))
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
