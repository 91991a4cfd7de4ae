// Rendering and compiling, with the real compilers. No device is involved.
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/base/text.hpp"
#include "runtime/compile/resources.hpp"
#include "tests/support/compiling.hpp"

namespace kiln::core {
namespace {

using namespace test;

class Compiling : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { KILN_NEEDS_COMPILER_FOR(GetParam()); }

  void write_source(const std::string& top) const {
    bench.folder.write("scale.cu", replaced(kScaleSource, "#include \"offset.h\"", top));
  }

  // Whether that had to compile.
  bool compiles() {
    bench.compile(GetParam());
    return bench.stats.compiles == 1;
  }

  Workbench bench;
};

TEST_P(Compiling, EditingAnyHeaderThatIsReachedRecompilesAndNoOtherDoes) {
  write_source(
      "#include \"sub/a.h\"\n#define FOLDER \"sub\"\n#define CHOSEN \"chosen.h\"\n#include CHOSEN\n// "
      "#include \"unused.h\"");
  bench.folder.write("sub/a.h", "  #  include \"b.h\"\n");
  bench.folder.write("sub/b.h", "#include <deep.h>\n");
  bench.folder.write("deep.h", "constexpr float kDeep = 1;\n");
  bench.folder.write("chosen.h", "constexpr float kOffset = kDeep + 1;\n");
  std::set<std::string> binaries{bench.compile(GetParam())};
  bench.folder.write("unused.h", "#error\n");
  EXPECT_FALSE(compiles());
  for (const auto& [name, text] : {std::pair("deep.h", "constexpr float kDeep = 2;\n"),
                                   std::pair("chosen.h", "constexpr float kOffset = kDeep + 5;\n"),
                                   std::pair("sub/deep.h", "constexpr float kDeep = 9;\n")}) {
    bench.folder.write(name, text);
    EXPECT_TRUE(binaries.insert(bench.compile(GetParam())).second) << name;
  }
  EXPECT_FALSE(compiles());
}

TEST_P(Compiling, TellsHeadersOfOneNameApartAndKnowsOneHeaderByTwoNames) {
  bench.folder.write("scale.json", replaced(kScaleConfig, "scale.cu", "src/scale.cu"));
  bench.folder.write("src/scale.cu", replaced(kScaleSource, "#include \"offset.h\"", R"(
    #include "a/both.h"
    #include "./util.h"
    #include "../offset.h"
    #include "offset.h"
    #include "../src/util.h"
    #if __has_include("absent.h") || !__has_include("util.h")
    #include "absent.h"
    #endif
    static_assert(kInner == 1 && kOuter == 2);)"));
  bench.folder.write("src/a/both.h", "#include \"util.h\"\n#include \"../util.h\"\n");
  bench.folder.write("src/a/util.h", "#pragma once\nconstexpr int kInner = 1;\n");
  bench.folder.write("src/util.h", "\xef\xbb\xbf#pragma once\r\nconstexpr int kOuter = 2;  // caf\xe9\r\n");
  EXPECT_TRUE(compiles());
}

TEST_P(Compiling, ReportsErrorsAtTheUsersFileAndLine) {
  bench.folder.write("scale.cu", replaced(kScaleSource, "kOffset", "kOfset"));
  EXPECT_THAT(bench.compile_error(GetParam()), AllOf(mentions(bench.folder / "scale.cu", "kOfset"),
                                                     ::testing::ContainsRegex("scale.cu[:(]5")));
  write_scale_module(bench.folder);
  bench.folder.write("offset.h", "\n\nnonsense here;\n");
  EXPECT_THAT(bench.compile_error(GetParam()), ::testing::ContainsRegex("offset.h[:(]3"));
  write_source("#include <vector>");
  EXPECT_THAT(bench.compile_error(GetParam()), mentions("vector", "the usual parts of the standard library"));
  fs::remove(bench.folder / "scale.cu");
  EXPECT_THAT(bench.compile_error(GetParam()), mentions("no source file", bench.folder / "scale.cu"));
}

TEST_P(Compiling, ChecksTheEntrysParametersAgainstPass) {
  const auto declared = [&](const std::string& from, const std::string& to) {
    bench.folder.write("scale.cu", replaced(kScaleSource, from, to));
    return bench.compile_error(GetParam());
  };
  EXPECT_THAT(declared("long long n", "float n"),
              mentions("parameter 4 of scale receives 'N': declare it as long long"));
  EXPECT_THAT(declared("const T* x", "T* x"),
              mentions("parameter 1 of scale receives 'x': declare it as const T*"));
  EXPECT_THAT(declared("long long n", "long long n, int extra"), mentions("must take the 4 parameters"));
  bench.folder.write("scale.cu", replaced(replaced(kScaleSource, "long long n", "const long n"), "T* y",
                                          "T* __restrict__ y"));
  EXPECT_TRUE(compiles());
}

TEST_P(Compiling, TakesHeadersByAnyPath) {
  const TempDir elsewhere;
  elsewhere.write("absolute.h", "#pragma once\nconstexpr int kAbsolute = 1;\n");
  elsewhere.write("include/offset.h", "constexpr int kOutside = 2;\n");
  write_source(
      fmt::format("#include \"{0}\"\n#include \"../{1}/include/offset.h\"\n#include \"offset.h\"\n"
                  "#include \"{0}\"\nstatic_assert(kAbsolute + kOutside == 3);",
                  elsewhere / "absolute.h", elsewhere.path().filename().native()));
  EXPECT_TRUE(compiles());
}

TEST_P(Compiling, GivesTheSameBytesFromAnyFolder) {
  Workbench other;
  for (const Workbench* each : {&bench, &other}) {
    each->folder.write("offset.h",
                       "#define kOffset kName[threadIdx.x]\nconstexpr char kName[] = __FILE__;\n");
  }
  EXPECT_EQ(bench.compile(GetParam()), other.compile(GetParam()));
}

TEST_P(Compiling, ReplacesADamagedEntry) {
  const std::string binary = bench.compile(GetParam());
  const fs::path entry = DiskCache(bench.folder / "cache").list().at(0).path;
  const std::string good = contents_of(entry);
  for (const std::string& bad :
       {std::string(), good.substr(0, good.size() / 2), std::string(good.size(), '\0')}) {
    bench.folder.write(entry, bad);
    EXPECT_EQ(bench.compile(GetParam()), binary);
    EXPECT_EQ(bench.stats.compiles, 1);
    EXPECT_FALSE(compiles());
  }
}

TEST_P(Compiling, StopsAWorkerAtItsDeadline) {
  bench.options.compile_timeout = "0.001";
  EXPECT_THAT(bench.compile_error(GetParam()), mentions("stopped after 0.001 s", "KILN_COMPILE_TIMEOUT"));
}

INSTANTIATE_TEST_SUITE_P(For, Compiling, ::testing::Values("cpu", "sm_90a", "gfx942"),
                         [](const auto& info) { return info.param; });

TEST(Rendering, IsAPreludeAndThenTheUntouchedSource) {
  const TranslationUnit unit = Workbench().render("sm_80");
  EXPECT_THAT(unit.source, mentions("using T = float;\n", "constexpr int THREADS = 128;\n",
                                    std::string("#line 1 \"scale.cu\"\n") + kScaleSource));
  EXPECT_THAT(names_of(unit.headers),
              ElementsAre("kiln/floats.cuh", "kiln/prelude.cuh", "kiln/signature.cuh", "offset.h"));
}

TEST(CacheKey, ChangesWithEachThingThatIsCompiled) {
  const TranslationUnit original = Workbench().render("sm_90a");
  EXPECT_EQ(cache_key(Workbench().render("sm_90a")), cache_key(original));
  std::set<Digest> keys{cache_key(original)};
  const auto differs = [&](const auto& change) {
    TranslationUnit unit = original;
    change(unit);
    return keys.insert(cache_key(unit)).second;
  };
  EXPECT_TRUE(differs([](auto& unit) { unit.target = Target::parse("sm_90"); }));
  EXPECT_TRUE(differs([](auto& unit) { unit.source += ' '; }));
  EXPECT_TRUE(differs([](auto& unit) { unit.options.max_registers = 32; }));
  EXPECT_TRUE(differs([](auto& unit) { unit.options.fast_math = true; }));
  EXPECT_TRUE(differs([](auto& unit) { unit.headers[0].name += 'x'; }));
  EXPECT_TRUE(differs([](auto& unit) { unit.headers[0].text.insert(0, "x"); }));
}

TEST(Nvrtc, NamesItselfAndItsTargetsWhenAskedForAnother) {
  KILN_NEEDS_NVRTC();
  EXPECT_THAT(Workbench().compile_error("sm_990"),
              mentions("NVRTC 1", "libnvrtc.so", "cannot compile for sm_990", "sm_90"));
}

TEST(Nvrtc, IsNeededOnlyOnAMissAndNamedWhenMissingOrFalse) {
  KILN_NEEDS_NVRTC();
  Workbench bench;
  const std::string binary = bench.compile("sm_80");
  bench.options.nvrtc = "/no/libnvrtc.so";
  EXPECT_EQ(bench.compile("sm_80"), binary);
  EXPECT_THAT(bench.compile_error("sm_90"), mentions("KILN_NVRTC is /no/libnvrtc.so", "cannot be read"));
  // Another compiler does not take this one's entry.
  const std::string other = bench.folder.write("libnvrtc.so", "not a library");
  bench.options.nvrtc = other;
  EXPECT_THAT(bench.compile_error("sm_80"), mentions("cannot load NVRTC", other));
  const std::string stranger = build_dir() / "tests/stand_in/libcuda.so.1";
  bench.options.nvrtc = stranger;
  EXPECT_THAT(bench.compile_error("sm_80"), mentions("has no nvrtcVersion"));
}

TEST(Nvrtc, IsOfAReleaseThatTheDriverCanLoadOrSaysWhichToInstall) {
  Settings settings;
  settings.nvrtc.value.clear();
  try {
    EXPECT_THAT(find_compiler(Backend::kCuda, settings, 12).libraries.front().native(),
                ::testing::EndsWith(".so.12"));
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), mentions("nvidia-cuda-nvrtc-cu12", "driver 580"));
  }
}

// KILN_NVRTC chooses the release that this tries. Those before 12.4 take the second way.
TEST(Nvrtc, MultipliesEightBitFloatsForAdaOrSaysWhichReleaseCan) {
  KILN_NEEDS_NVRTC();
  Runtime runtime(RuntimeOptions{.cache_dir = shared_cache()}.view());
  Operator& op = runtime.open("gemm", {"mma", {}});
  const PlaceholderCall call(op.module(),
                             {{"T", "f8_e4m3"}, {"O", "bf16"}, {"M", "16"}, {"N", "64"}, {"K", "64"}});
  try {
    EXPECT_THAT(runtime.store().precompile(op.request(call.args(), {Target::parse("sm_89")})).entry.binary,
                Not(IsEmpty()));
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), mentions("8-bit floats on sm_89", "12.4 or later", "KILN_NVRTC"));
  }
}

TEST(Hiprtc, NamesItselfAndItsTargetsWhenAskedForAnother) {
  KILN_NEEDS_HIPRTC();
  EXPECT_THAT(Workbench().compile_error("gfx999"),
              AllOf(::testing::ContainsRegex("hipRTC [67]\\."),
                    mentions("libhiprtc.so", "cannot compile for gfx999", "gfx90a, ")));
  EXPECT_THAT(Workbench().compile_error("gfx1100:sramecc+"),
              mentions("knows gfx1100", "not with the features"));
}

TEST(Hiprtc, IsNamedWhenMissingOrFalse) {
  Workbench bench;
  bench.options.hiprtc = "/no/libhiprtc.so";
  EXPECT_THAT(bench.compile_error("gfx942"), mentions("KILN_HIPRTC is /no/libhiprtc.so", "cannot be read"));
  const std::string stranger = build_dir() / "tests/stand_in/libcuda.so.1";
  bench.options.hiprtc = stranger;
  EXPECT_THAT(bench.compile_error("gfx942"), mentions(stranger, "is not hipRTC", "KILN_HIPRTC"));
}

TEST(Hiprtc, IsAnotherCompilerWithAnotherComgr) {
  const TempDir folder;
  const std::string library = folder.write("libhiprtc.so.6", "the same");
  Settings settings;
  settings.hiprtc.value = library;
  std::set<Digest> identities;
  for (const char* comgr : {"one build", "another"}) {
    folder.write("libamd_comgr.so.2", comgr);
    identities.insert(find_compiler(Backend::kHip, settings).identity);
  }
  EXPECT_EQ(identities.size(), 2);
}

class Resources : public Compiling {
 protected:
  // A kernel with 2 KiB of shared memory, and 150 values live at once.
  KernelResources with_options(const std::string& options) {
    bench.options.cache_dir = shared_cache();
    bench.folder.write("scale.json",
                       replaced(kScaleConfig, "\"entry\"", "\"options\": {" + options + "}, \"entry\""));
    bench.folder.write("scale.cu", R"(extern "C" __global__ void scale(const T* x, T* y, float, long long n) {
      __shared__ float staged[512];
      float held[150];
      _Pragma("unroll") for (int i = 0; i < 150; ++i) held[i] = x[i * n + threadIdx.x];
      staged[threadIdx.x] = held[0];
      _Pragma("unroll 1") for (int round = 0; round < n; ++round) {
        __syncthreads();
        _Pragma("unroll") for (int i = 0; i < 150; ++i) held[i] += held[(i + 1) % 150] * staged[round];
      }
      _Pragma("unroll") for (int i = 0; i < 150; ++i) y[i * n + threadIdx.x] = held[i];
    })");
    const Entry entry = bench.entry(GetParam());
    const std::string log = nlohmann::json::parse(entry.metadata)["log"];
    return resources_of(Target::parse(GetParam()).backend, entry.binary, log).at(0);
  }
};

TEST_P(Resources, ShowRegistersSharedMemoryAndTheSpillsThatACapForces) {
  const KernelResources capped = with_options(R"("max_registers": 64)");
  EXPECT_EQ(capped.name, "scale");
  EXPECT_EQ(capped.shared_bytes, 2048);
  EXPECT_THAT(capped.registers, AllOf(::testing::Gt(48), ::testing::Le(64)));
  EXPECT_GT(capped.spill_bytes, 100);
  EXPECT_GT(capped.stack_bytes, 100);
  const KernelResources free = with_options("");
  EXPECT_GT(free.registers, 150);
  EXPECT_EQ(free.spill_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(For, Resources, ::testing::Values("sm_90a", "gfx90a", "gfx942", "gfx1100"),
                         [](const auto& info) { return info.param; });

TEST(CodeObject, IsReadWithinItsBoundsHoweverItIsCut) {
  KILN_NEEDS_HIPRTC();
  const std::string binary = Workbench().compile("gfx942");
  for (std::size_t size = 0; size < binary.size() / 2; size += 37) {
    EXPECT_THAT(error_of([&] { resources_of(Backend::kHip, std::string(binary, 0, size), ""); }),
                mentions("code object"));
  }
}

}  // namespace
}  // namespace kiln::core
