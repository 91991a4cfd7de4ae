#include "runtime/base/target.hpp"

#include <fmt/format.h>

#include "runtime/base/text.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

TEST(Target, FollowsFromItsName) {
  EXPECT_EQ(Target::of_cuda_device(9, 0).name, "sm_90a");
  EXPECT_EQ(Target::of_cuda_device(8, 6).name, "sm_86");
  EXPECT_EQ(Target::of_cuda_device(12, 0).name, "sm_120a");
  EXPECT_EQ(Target::parse("sm_90a").shared_limit, 232448);
  EXPECT_EQ(Target::parse("sm_100f").sm, 100);
  EXPECT_EQ(Target::parse("cpu:wave64").wave_size, 64);
  for (const char* bad :
       {"", "a", "sm_", "sm_9", "sm_090", "sm_+90", "sm_90 ", "sm_90f", "sm_80a", "SM_90", "cpu:wave16"}) {
    EXPECT_THAT(error_of([&] { Target::parse(bad); }), mentions("target", bad));
  }
}

TEST(Target, OfAmdHasItsFeaturesInOrderAndItsWaveWidth) {
  EXPECT_EQ(Target::parse("gfx90a:xnack-:sramecc+").name, "gfx90a:sramecc+:xnack-");
  EXPECT_EQ(Target::of_hip_device("gfx1300:later+:xnack+:odd").name, "gfx1300:xnack+");
  for (const auto& [name, wave, kib] : {std::tuple("gfx90a", 64, 64),
                                        {"gfx942", 64, 64},
                                        {"gfx950", 64, 160},
                                        {"gfx1100", 32, 64},
                                        {"gfx1201", 32, 64}}) {
    EXPECT_EQ(Target::parse(name).wave_size, wave) << name;
    EXPECT_EQ(Target::parse(name).shared_limit, kib * 1024) << name;
  }
  for (const char* bad :
       {"gfx", "gfx94", "gfx0942", "gfxa42", "gfx942 ", "gfx90A", "gfx942:", "gfx942::xnack+", "gfx942:xnack",
        "gfx942:xnack+:xnack-", "gfx942:xnack+:xnack+", "gfx942:tgsplit+", "gfx942+"}) {
    EXPECT_THAT(error_of([&] { Target::parse(bad); }), mentions("target", bad));
  }
}

TEST(Target, OfNvidiaRunsWhereTheCompatibilityRulesSay) {
  const auto devices_for = [](const char* code) {
    std::vector<std::string> devices;
    for (const int sm : {75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121}) {
      if (Target::parse(code).runs_on(Target::of_cuda_device(sm / 10, sm % 10)))
        devices.push_back(std::to_string(sm));
    }
    return join(devices, " ");
  };
  for (const auto& [code, devices] : {std::pair("sm_80", "80 86 89"),
                                      {"sm_86", "86 89"},
                                      {"sm_87", "87"},
                                      {"sm_90", "90"},
                                      {"sm_90a", "90"},
                                      {"sm_100", "100 103"},
                                      {"sm_100f", "100 103"},
                                      {"sm_100a", "100"},
                                      {"sm_103f", "103"},
                                      {"sm_110f", "110"},
                                      {"sm_120f", "120 121"},
                                      {"gfx942", ""},
                                      {"cpu", ""}}) {
    EXPECT_EQ(devices_for(code), devices) << code;
  }
}

TEST(Target, OfAmdRunsWhereEachFeatureIsOpenOrTheSame) {
  const auto id = [](const char* first, char first_mode, const char* second, char second_mode) {
    const auto feature = [](const char* name, char mode) {
      return mode == ' ' ? "" : fmt::format(":{}{}", name, mode);
    };
    return Target::parse("gfx942" + feature(first, first_mode) + feature(second, second_mode));
  };
  const std::string modes = " +-";
  for (std::size_t i = 0; i < 81; ++i) {
    const std::array mode{modes[i % 3], modes[i / 3 % 3], modes[i / 9 % 3], modes[i / 27]};
    const Target code = id("xnack", mode[0], "sramecc", mode[1]);
    const Target device = id("sramecc", mode[3], "xnack", mode[2]);
    EXPECT_EQ(code.runs_on(device),
              (mode[0] == ' ' || mode[0] == mode[2]) && (mode[1] == ' ' || mode[1] == mode[3]))
        << code.name << " on " << device.name;
    EXPECT_FALSE(Target::parse("gfx90a").runs_on(device));
  }
}

TEST(Target, ListsItsSubstitutesBestFirst) {
  const auto substitutes = [](const char* name) {
    return join(names_of(Target::parse(name).substitutes()), " ");
  };
  EXPECT_EQ(substitutes("gfx942:sramecc+:xnack-"), "gfx942:xnack- gfx942:sramecc+ gfx942");
  EXPECT_EQ(substitutes("gfx1100"), "");
  EXPECT_EQ(substitutes("sm_90a"), "sm_90");
  EXPECT_EQ(substitutes("sm_89"), "sm_86 sm_80");
  EXPECT_EQ(substitutes("sm_103a"), "sm_103f sm_103 sm_100f sm_100");
  EXPECT_EQ(substitutes("cpu:wave64"), "");
}

TEST(TargetPattern, MatchesByBackendArchitectureAndFeatures) {
  const auto matching = [](const char* pattern) {
    std::vector<std::string> names;
    for (const char* name : {"cpu", "cpu:wave64", "sm_75", "sm_90", "sm_90a", "sm_100f", "sm_100a", "sm_103a",
                             "gfx942", "gfx942:xnack+", "gfx1100"}) {
      if (TargetPattern(pattern).matches(Target::parse(name))) names.emplace_back(name);
    }
    return join(names, " ");
  };
  EXPECT_EQ(matching("cpu"), "cpu cpu:wave64");
  EXPECT_EQ(matching("cpu:wave64"), "cpu:wave64");
  EXPECT_EQ(matching("cuda"), "sm_75 sm_90 sm_90a sm_100f sm_100a sm_103a");
  EXPECT_EQ(matching("sm_90"), "sm_90 sm_90a");
  EXPECT_EQ(matching("sm_90a"), "sm_90a");
  EXPECT_EQ(matching("sm_100a"), "sm_100a");
  EXPECT_EQ(matching("sm_100+"), "sm_100f sm_100a sm_103a");
  EXPECT_EQ(matching("sm_100f"), "sm_100f sm_100a sm_103a");
  EXPECT_EQ(matching("hip"), "gfx942 gfx942:xnack+ gfx1100");
  EXPECT_EQ(matching("gfx942"), "gfx942 gfx942:xnack+");
  EXPECT_EQ(matching("gfx942:xnack+"), "gfx942:xnack+");
  EXPECT_THAT(error_of([] { TargetPattern("gfx942+"); }), mentions("no later targets"));
  EXPECT_THAT(error_of([] { TargetPattern("sm_90a+"); }), mentions("no later targets"));
}

}  // namespace
}  // namespace kiln::core
