// A name means one module, in one version.
#include "runtime/module/registry.hpp"

#include <kiln/kiln.hpp>

#include "runtime/module/includes.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

TEST(OneVersion, ServesEveryTypeAfterAnEdit) {
  KILN_NEEDS_CPU_COMPILER();
  const TempDir folder;
  write_scale_module(folder);
  const RuntimeOptions options{.cache_dir = folder / "cache", .module_path = folder.path()};
  const auto of_zero = [](const kiln::Runtime& runtime, kiln::DType dtype) {
    std::uint32_t x = 0, y = 0;
    runtime.op("scale")(
        {Tensor(&x, kiln::Device::cpu(), dtype, {1}), Tensor(&y, kiln::Device::cpu(), dtype, {1})});
    return y;
  };
  constexpr std::uint32_t kOneAsF32 = 0x3f800000, kOneAsF16 = 0x3c00, kTwoAsF16 = 0x4000;
  const kiln::Runtime running(options);
  EXPECT_EQ(of_zero(running, f32), kOneAsF32);
  folder.write("offset.h", replaced(kScaleHeader, "1.0f", "2.0f"));
  EXPECT_EQ(of_zero(running, f16), kOneAsF16);
  EXPECT_EQ(of_zero(kiln::Runtime(options), f16), kTwoAsF16);
}

TEST(OneVersion, IsThatOfTheMomentTheConfigWasRead) {
  const TempDir folder;
  write_scale_module(folder);
  const std::string source = "#include \"offset.h\"\n#if __has_include(\"later.h\")\n#endif\n";
  folder.write("scale.cu", source);
  Registry registry(folder.path().native());
  const Module& module = registry.find("scale");
  folder.write("scale.cu", "edited");
  folder.write("later.h", "");
  fs::remove(folder / "offset.h");
  const ResolvedSources resolved = resolve_includes(module.sources, "scale.cu", {});
  EXPECT_EQ(resolved.text, source);
  EXPECT_EQ(find_named(resolved.headers, "later.h"), nullptr);
  EXPECT_EQ(find_named(resolved.headers, "offset.h")->text, kScaleHeader);
}

TEST(OneVersion, GivesWayToTheNextAtAReloadUnlessThatIsBroken) {
  KILN_NEEDS_CPU_COMPILER();
  const TempDir folder;
  write_scale_module(folder);
  const kiln::Runtime runtime({.cache_dir = folder / "cache", .module_path = folder.path()});
  const Op opened_before = runtime.op("scale");
  const auto of_zero = [&](const Op& op) {
    float x = 0, y = -1;
    op({Tensor(&x, kiln::Device::cpu(), f32, {1}), Tensor(&y, kiln::Device::cpu(), f32, {1})});
    return y;
  };
  EXPECT_EQ(of_zero(opened_before), 1);
  folder.write("offset.h", replaced(kScaleHeader, "1.0f", "2.0f"));
  runtime.reload();
  EXPECT_EQ(of_zero(opened_before), 2);
  folder.write("scale.json", replaced(kScaleConfig, "\"pass\"", "\"pas\""));
  EXPECT_THAT(error_of([&] { runtime.reload(); }), mentions("scale.json", "pas"));
  EXPECT_EQ(of_zero(runtime.op("scale")), 2);
}

TEST(OneVersion, HoldsForTheHeadersThatTheCompilerFinds) {
  KILN_NEEDS_CPU_COMPILER();
  const TempDir folder;
  write_scale_module(folder);
  fs::remove(folder / "offset.h");
  fs::create_directory(folder / "first");
  folder.write("second/offset.h", kScaleHeader);
  folder.write("scale.json",
               replaced(kScaleConfig, "\"entry\"", R"("include_dirs": ["first", "second"], "entry")"));
  const kiln::Runtime runtime({.cache_dir = folder / "cache", .module_path = folder.path()});
  const auto of_zero = [&] {
    float x = 0, y = -1;
    runtime.op("scale")(
        {Tensor(&x, kiln::Device::cpu(), f32, {1}), Tensor(&y, kiln::Device::cpu(), f32, {1})});
    return y;
  };
  EXPECT_EQ(of_zero(), 1);
  folder.write("first/offset.h", replaced(kScaleHeader, "1.0f", "2.0f"));
  const Buffer x(kiln::Device::cpu(), bf16, {1}), y(kiln::Device::cpu(), bf16, {1});
  EXPECT_THAT(error_of([&] { runtime.op("scale")({x, y}); }), mentions("offset.h has changed", "Reload"));
  EXPECT_EQ(of_zero(), 1);
  runtime.reload();
  EXPECT_EQ(of_zero(), 2);
  fs::remove(folder / "first/offset.h");
  runtime.reload();
  EXPECT_EQ(of_zero(), 1);
}

TEST(OneVersion, ThatDoesNotCompileSaysIfItHasBeenEditedSince) {
  KILN_NEEDS_CPU_COMPILER();
  const TempDir folder;
  write_scale_module(folder);
  const std::string header = folder.write("offset.h", "nonsense");
  const kiln::Runtime runtime({.cache_dir = folder / "cache", .module_path = folder.path()});
  const Buffer x(kiln::Device::cpu(), f32, {1}), y(kiln::Device::cpu(), f32, {1});
  const auto error = [&] { return error_of([&] { runtime.op("scale")({x, y}); }); };
  EXPECT_THAT(error(), Not(HasSubstr("new runtime")));
  write_scale_module(folder);
  EXPECT_THAT(error(), mentions("before the last change to " + header, "new runtime"));
}

TEST(OneName, IsRefusedToTwoConfigsInAFolder) {
  for (const char* name : {"scale.json", "a.json"}) {
    const TempDir folder;
    const std::string first = folder.write(name, kScaleConfig),
                      second = folder.write("scale copy.json", kScaleConfig);
    Registry registry(folder.path().native());
    EXPECT_THAT(error_of([&] { registry.find("scale"); }), mentions(first, second, "'scale'"));
    EXPECT_THAT(registry.survey().problems, ElementsAre(mentions(first, second)));
    EXPECT_EQ(registry.find("rmsnorm").origin, kBuiltIn);
    fs::remove(second);
    EXPECT_EQ(registry.find("scale").origin, first);
  }
}

TEST(OneName, IsNotClaimedByALinkOrByOtherJson) {
  const TempDir folder;
  write_scale_module(folder);
  fs::create_symlink("scale.json", folder / "latest.json");
  folder.write("package.json", R"({"name": "scale"})");
  EXPECT_EQ(Registry(folder.path().native()).find("scale").origin, folder / "scale.json");
}

TEST(OneName, IsRefusedToAConfigThatABuiltInModuleWouldHide) {
  const TempDir folder;
  const std::string own = folder.write("mine.json", replaced(kScaleConfig, "\"scale\"", "\"topk\""));
  EXPECT_THAT(error_of([&] { Registry(folder.path().native()).find("topk"); }),
              mentions(own, "built-in", "topk.json"));
}

TEST(OneName, IsRefusedToTwoSourcesOrTwoParameters) {
  const kiln::Runtime runtime;
  const std::array<kiln_source, 2> sources{{{"scale.cu", "one"}, {"./scale.cu", "another"}}};
  EXPECT_EQ(kiln_runtime_add_module(runtime.handle(), kScaleConfig, sources.data(), sources.size()),
            KILN_INVALID_ARGUMENT);
  EXPECT_THAT(kiln_last_error(), mentions("two sources", "scale.cu"));
  EXPECT_THAT(error_of([&] { runtime.op("rmsnorm", {.params = {{"MOST_HELD", 1}, {"MOST_HELD", 2}}}); }),
              mentions("'MOST_HELD' is given twice"));
}

}  // namespace
}  // namespace kiln::core
