#include <thread>

#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

constexpr const char* kConfig = R"json({
  "schema": 1, "name": "pick", "args": [{"name": "x", "in": "f32[M, N]"}],
  "let": {"ROWS": "min(next_pow2(M), 4)"}, "specialize": ["N", "ROWS"],
  "variants": [
    {"name": "hopper", "targets": ["sm_90a"], "source": "k.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [1]}},
    {"name": "tall", "when": "M > 100", "source": "k.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [1]}},
    {"name": "narrow", "source": "k.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [1]},
     "tune": {"TILE": {"values": [8, 16]}}, "let": {"HALF": "WIDE / 2", "WIDE": "TILE * device.wave_size", "late": "M + 1"},
     "require": ["N <= TILE"], "options": {"max_registers": "TILE * 8"}}]})json";

class Dispatch : public ::testing::Test {
 protected:
  Dispatch() { runtime.modules().add(kConfig, SourceTree(std::vector<SourceFile>{{"k.cu", ""}})); }

  TranslationUnit render(int m, int n, const Overrides& overrides = {}, const char* target = "sm_80") {
    Operator& op = runtime.open("pick", overrides);
    const PlaceholderCall call(op.module(), {{"M", std::to_string(m)}, {"N", std::to_string(n)}});
    return op.request(call.args(), {Target::parse(target)}).unit;
  }

  Runtime runtime;
};

TEST_F(Dispatch, TakesTheFirstVariantThatFits) {
  EXPECT_THAT(render(500, 8, {}, "sm_90a").source, HasSubstr("variant hopper"));
  EXPECT_THAT(render(500, 8, {}, "sm_90").source, HasSubstr("variant tall"));
  EXPECT_THAT(render(5, 8).source, HasSubstr("variant narrow"));
  EXPECT_THAT(render(500, 8, {"narrow", {}}, "sm_90a").source, HasSubstr("variant narrow"));
}

TEST_F(Dispatch, GivesEachVariantsReasonWhenNoneFits) {
  EXPECT_THAT(error_of([&] { render(5, 9); }),
              mentions("pick: no variant", "hopper: it is for sm_90a", "tall: `M > 100` does not hold",
                       "narrow: `N <= TILE` does not hold"));
  EXPECT_THAT(error_of([&] { render(5, 9, {"narrow", {{"TILE", 12}}}); }),
              mentions("TILE is 12, and must be one of [8, 16]"));
  EXPECT_THAT(error_of([&] { render(5, 9, {"narow", {}}); }), mentions("did you mean 'narrow'"));
  EXPECT_THAT(error_of([&] { render(5, 9, {"", {{"TILES", 8}}}); }), mentions("did you mean 'TILE'"));
}

TEST_F(Dispatch, CompilesInOnlyWhatIsSpecialised) {
  const TranslationUnit unit = render(3, 9, {"", {{"TILE", 16}}}, "cpu:wave64");
  EXPECT_THAT(unit.source,
              AllOf(mentions("long long N = 9;", "int ROWS = 4;", "int TILE = 16;", "int HALF = 512;"),
                    Not(HasSubstr("late"))));
  EXPECT_EQ(unit.options.max_registers, 128);
  EXPECT_EQ(cache_key(render(3, 8)), cache_key(render(99, 8)));
  EXPECT_NE(cache_key(render(2, 8)), cache_key(render(3, 8)));
}

TEST(HotTable, FindsEverythingWhileItGrows) {
  const std::array<Slot, 2> slots{1, 3};
  HotTable<std::int64_t> table(slots);
  const auto visit_all = [&] {
    for (std::int64_t i = 0; i < 2000; ++i) {
      const kiln_device device{KILN_DEVICE_CUDA, static_cast<std::int32_t>(i % 2)};
      const Frame frame{0, i / 2 % 40, -i, i / 80};
      const std::int64_t* found = table.find(device, frame);
      ASSERT_EQ(found != nullptr ? *found : table.insert(device, frame, std::make_unique<std::int64_t>(i)),
                i);
      ASSERT_NE(table.find(device, frame), nullptr);
    }
  };
  const std::array<std::jthread, 3> threads{std::jthread(visit_all), std::jthread(visit_all),
                                            std::jthread(visit_all)};
}

}  // namespace
}  // namespace kiln::core
