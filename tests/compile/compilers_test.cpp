// Rendering and compiling, with both real compilers. No device is involved.
#include <set>

#include "runtime/base/text.hpp"
#include "tests/support/compiling.hpp"

namespace kiln::core {
namespace {

using namespace test;

class Compiling : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!(GetParam() == "cpu" ? can_compile_for_cpu() : can_compile_for_cuda()))
      GTEST_SKIP() << "its compiler is not installed";
  }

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
  write_source("#include <cstdint>");
  EXPECT_THAT(bench.compile_error(GetParam()), mentions("cstdint", "no standard or vendor headers"));
  fs::remove(bench.folder / "scale.cu");
  EXPECT_THAT(bench.compile_error(GetParam()), mentions("no source file", bench.folder / "scale.cu"));
}

TEST_P(Compiling, ChecksTheEntrysParametersAgainstPass) {
  const auto declared = [&](const std::string& from, const std::string& to) {
    bench.folder.write("scale.cu", replaced(kScaleSource, from, to));
    return bench.compile_error(GetParam());
  };
  EXPECT_THAT(declared("long long n", "int n"),
              mentions("parameter 4 of scale receives `N`: declare it as long long"));
  EXPECT_THAT(declared("const T* x", "T* x"),
              mentions("parameter 1 of scale receives `x`: declare it as const T*"));
  EXPECT_THAT(declared("long long n", "long long n, int extra"), mentions("must take the 4 parameters"));
  bench.folder.write("scale.cu", replaced(replaced(kScaleSource, "long long n", "const long n"), "T* y",
                                          "T* __restrict__ y"));
  EXPECT_TRUE(compiles());
}

TEST_P(Compiling, GivesTheSameBytesFromAnyFolder) {
  EXPECT_EQ(bench.compile(GetParam()), Workbench().compile(GetParam()));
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
  bench.timeout = "0.001";
  EXPECT_THAT(bench.compile_error(GetParam()), mentions("stopped after 0.001 s", "KILN_COMPILE_TIMEOUT"));
}

INSTANTIATE_TEST_SUITE_P(For, Compiling, ::testing::Values("cpu", "sm_90a"),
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
  bench.nvrtc = "/no/libnvrtc.so";
  EXPECT_EQ(bench.compile("sm_80"), binary);
  EXPECT_THAT(bench.compile_error("sm_90"), mentions("KILN_NVRTC is /no/libnvrtc.so", "cannot be read"));
  // Another compiler does not take this one's entry.
  const std::string other = bench.folder.write("libnvrtc.so", "not a library");
  bench.nvrtc = other.c_str();
  EXPECT_THAT(bench.compile_error("sm_80"), mentions("cannot load NVRTC", other));
  const std::string stranger = build_dir() / "tests/stand_in/libcuda.so.1";
  bench.nvrtc = stranger.c_str();
  EXPECT_THAT(bench.compile_error("sm_80"), mentions("has no nvrtcVersion"));
}

TEST(Nvrtc, CompilesSampleForEveryGenerationWithoutSpills) {
  KILN_NEEDS_NVRTC();
  const TempDir cache;
  Runtime runtime({sizeof(kiln_runtime_options), cache.path().c_str(), "", nullptr, nullptr, nullptr});
  const Operator& op = runtime.open("sample");
  for (const auto& [target, type] : {std::pair("sm_75", "f16"),
                                     {"sm_80", "bf16"},
                                     {"sm_89", "f32"},
                                     {"sm_90a", "f32"},
                                     {"sm_90a", "f16"},
                                     {"sm_90a", "bf16"}}) {
    op.compile(
        placeholder_call(op.module(), Problem(op.module(), {{"T", type}, {"B", "1"}, {"V", "9"}}))->args(),
        Target::parse(target));
  }
  const std::vector<DiskCache::File> files = runtime.store().cache().list();
  ASSERT_EQ(files.size(), 6);
  for (const DiskCache::File& file : files) {
    const std::string metadata = DiskCache::read(file.path).value_or(Entry()).metadata;
    EXPECT_THAT(metadata,
                AllOf(HasSubstr(" 0 bytes spill stores"),
                      Not(::testing::ContainsRegex("[1-9][0-9]* bytes spill")), Not(HasSubstr("warning"))));
  }
}

}  // namespace
}  // namespace kiln::core
