// Tuned tables: reading them as people save them, and which row a call gets.
#include <kiln/kiln.hpp>

#include "runtime/base/csv.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "runtime/tables/shape_cells.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

constexpr const char* kTunedConfig = R"json({
  "schema": 1, "name": "op", "types": {"T": ["f32", "bf16"]}, "args": [{"name": "x", "in": "T[N, M]"}], "bucket": "M",
  "variants": [
    {"name": "plain", "source": "k.cu", "entry": "k", "pass": [], "tune": {"TILE": {"values": [1, 2, 3, 4]}}, "launch": {"grid": [1], "block": [1]}},
    {"name": "even", "when": "M % 2 == 0", "source": "k.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [1]}}]})json";
constexpr std::string_view kHeader = "module,target,multiprocessors,T,N,M,variant,params\n";

class Tuned : public ::testing::Test {
 protected:
  void use(const std::vector<std::string>& tables, const std::string& config = kTunedConfig) {
    std::string paths;
    for (const std::string& rows : tables)
      paths += folder.write(fmt::format("{}.csv", paths.size()), std::string(kHeader) + rows) + ':';
    runtime = std::make_unique<Runtime>(RuntimeOptions{.tuned = paths}.view());
    runtime->modules().add(config, SourceTree(std::vector<SourceFile>{{"k.cu", ""}}));
  }

  // The tile, or 0 for the other variant.
  std::int64_t tile(std::int64_t m, const char* type = "f32", int multiprocessors = 132,
                    const Overrides& overrides = {}) const {
    Operator& op = runtime->open("op", overrides);
    const PlaceholderCall call(op.module(), {{"T", type}, {"N", "8"}, {"M", std::to_string(m)}});
    const Plan& plan = op.choose(call.args(), {Target::parse("sm_90a"), multiprocessors}).plan;
    return plan.variant.tune.empty() ? 0 : plan.compiled_in[plan.variant.tune[0].slot];
  }

  TempDir folder;
  std::unique_ptr<Runtime> runtime;
};

TEST_F(Tuned, TheExactShapeComesFirstThenItsBucketsThenTheDefault) {
  use(
      {"op,sm_90a,132,f32,8,100,plain,TILE=2\nop,sm_90,,f32,8,112,plain,TILE=3\nop,sm_90a,132,f32,8,128,"
       "plain,TILE=4\n"
       "op,sm_90a,132,f32,8,16,even,\nop,sm_90a,132,f32,9,300,plain,TILE=2\n"});
  for (const auto& [m, expected] :
       {std::pair(100, 2), {97, 3}, {113, 4}, {65, 4}, {129, 1}, {300, 1}, {14, 0}, {15, 1}})
    EXPECT_EQ(tile(m), expected) << m;
  EXPECT_EQ(tile(100, "bf16"), 1);
  EXPECT_EQ(tile(100, "f32", 114), 3);
  EXPECT_EQ(tile(100, "f32", 132, {"plain", {}}), 1);
}

TEST_F(Tuned, OneRowServesEverySizeOfTheDimensionsItIsTunedForAnyOf) {
  const auto with = [](const std::string& names) {
    return replaced(kTunedConfig, R"("bucket")", R"("tuned_for_any": [)" + names + R"(], "bucket")");
  };
  const std::string rows = "op,sm_90a,132,f32,9,100,plain,TILE=2\nop,sm_90a,132,f32,8,128,plain,TILE=3\n";
  use({rows}, with(R"("M")"));
  EXPECT_THAT((std::array{tile(1), tile(100), tile(5000), tile(100, "bf16")}), ElementsAre(3, 3, 3, 1));
  use({rows}, with(R"("N")"));
  EXPECT_THAT((std::array{tile(1), tile(100), tile(120)}), ElementsAre(1, 2, 3));
  use({rows}, with(R"("N", "M")"));
  EXPECT_THAT((std::array{tile(1), tile(128), tile(5000)}), Each(2));
  EXPECT_THAT(error_of([&] { use({}, with(R"("K")")); }), mentions("/tuned_for_any/0", "no dimension"));
}

TEST_F(Tuned, TheEarlierTableWinsAndStaleRowsCostOneWarning) {
  use(
      {"op,sm_90a,132,f32,8,1,plain,TILE=2\nop,sm_90a,132,f32,8,2,gone,\nop,sm_90a,132,f32,8,3,plain,TILE="
       "9\n",
       "op,sm_90a,132,f32,8,1,plain,TILE=3\nop,sm_90a,132,f32,8,2,plain,TILE=3\n"});
  ::testing::internal::CaptureStderr();
  EXPECT_THAT(
      (std::array{tile(1), tile(2), tile(3), tile(3, "bf16"), tile(1, "f32", 78), tile(2, "f32", 78)}),
      ElementsAre(2, 3, 1, 1, 1, 1));
  const std::string warnings = without_slow_calls(::testing::internal::GetCapturedStderr());
  EXPECT_THAT(warnings, mentions("0.csv:3", "no variant 'gone'", "and 1 more",
                                 "no tuned row for op is for this sm_90a with 78"));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 2);
}

TEST_F(Tuned, AModuleThatIsNearlyTheOneCalledIsNamedAndAnotherMayYetBeAdded) {
  use({"Op,sm_90a,132,f32,8,1,plain,TILE=2\nlater,sm_90a,132,f32,8,1,plain,TILE=2\n"});
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(tile(1), 1);
  EXPECT_THAT(
      ::testing::internal::GetCapturedStderr(),
      AllOf(mentions("0.csv:2", "unknown module 'Op'", "did you mean 'op'"), Not(HasSubstr("later"))));
}

TEST_F(Tuned, ATypeThatARowLeavesOutIsItsDefaultAndCostsNoWarning) {
  const std::string types =
      replaced(kTunedConfig, R"("bf16"]})", R"("bf16"], "W": {"choices": ["f32", "bf16"], "like": "T"}})");
  use({"op,sm_90a,132,bf16,8,1,plain,TILE=2\n"},
      replaced(types, R"(], "bucket")", R"(, {"name": "w", "in": "W[N]"}], "bucket")"));
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(tile(1, "bf16"), 2);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
}

TEST(TunedRows, ThatDifferInAScalarOrAnOptionalTensorEachServeTheirOwnCalls) {
  const TempDir folder;
  Runtime runtime(RuntimeOptions{.tuned = folder.write("t.csv",
                                                       "module,target,N,M,bias,k,variant,params\n"
                                                       "op,sm_90a,8,2,true,1,plain,TILE=2\n"
                                                       "op,sm_90a,8,2,false,1,plain,TILE=3\n"
                                                       "op,sm_90a,8,2,,2,plain,TILE=4\n")}
                      .view());
  const std::string more =
      R"(, {"name": "bias", "in": "T[N]", "optional": true}, {"name": "k", "scalar": "i32"}],)";
  runtime.modules().add(
      replaced(replaced(kTunedConfig, R"(], "bucket")", more + R"("bucket")"), "M % 2", "k % 2"),
      SourceTree(std::vector<SourceFile>{{"k.cu", ""}}));
  const auto tile = [&op = runtime.open("op")](const char* bias, const char* k) {
    const PlaceholderCall call(op.module(), {{"N", "8"}, {"M", "2"}, {"bias", bias}, {"k", k}});
    return choice_of(op.choose(call.args(), {Target::parse("sm_90a"), 132}).plan).params.at("TILE");
  };
  EXPECT_THAT((std::array{tile("true", "1"), tile("false", "1"), tile("true", "2"), tile("true", "3")}),
              ElementsAre(2, 3, 4, 1));
}

// Tables that users already have must keep opening, so this text never changes.
constexpr std::string_view kVersionOne =
    "kiln_table,module,target,multiprocessors,model,T,N,variant,params,us,gb_per_s,tflops,default_us\n"
    "1,op,gfx942:xnack-,304,\"'=A \"\"b\"\", c\",f32,4096,plain,A=1 B=-2,1.5,20,,3\n";

std::vector<TunedRow> rows_in(const std::string& text) {
  return parse_tuned_table(text, "t.csv",
                           [](const std::string& problem) { throw std::runtime_error(problem); });
}

TEST(TunedTable, ReadsTheSameHoweverItWasSaved) {
  EXPECT_EQ(rows_in(std::string(kVersionOne)).at(0).model, "=A \"b\", c");
  for (const std::string& text :
       {std::string(kVersionOne), as_utf16(kVersionOne),
        "\xef\xbb\xbfTuned, by me\r\n\r\n" + replaced(std::string(kVersionOne), "\n", "\r\n,,\r\n"),
        std::string("PARAMS; Module;Target;T;N;Variant;us;gb_per_s;default_us;multiprocessors;model\r\"B=-2 "
                    "A=1\"; op ;GFX942:xnack-;f32;4096;plain;1,5;20;3;304.0;\"'=A \"\"b\"\", c\"")}) {
    EXPECT_EQ(format_tuned_table(rows_in(text)), kVersionOne);
  }
}

TEST(TunedTable, NamesTheLineAndColumnOfABadRowAndANewerFormat) {
  const auto problem = [](const std::string& from, const std::string& to) {
    return error_of([&] { rows_in(replaced(std::string(kVersionOne), from, to)); });
  };
  EXPECT_THAT(problem("A=1", "A"), mentions("t.csv:2, column 9 (params)", "NAME=VALUE"));
  EXPECT_THAT(problem("B=-2", "A=2"), mentions("t.csv:2", "a parameter twice"));
  EXPECT_THAT(problem("tflops", "US"), mentions("one column 'us', and has 2"));
  EXPECT_THAT(problem("\n1,", "\n2,"), mentions("format version 2"));
  EXPECT_THAT(problem("c\",", "c,"), mentions("t.csv:2", "never closed"));
  EXPECT_THAT(problem("variant", "kernel"), mentions("not a tuned table", "'variant'"));
  std::string many(kHeader);
  for (std::size_t i = 0; i <= kMaxCsvRows; ++i) many += "x\n";
  const auto read_all = [&] {
    CsvReader csv(many, "t.csv", [](const Cells& cells) { return cells.size() > 1 ? 0U : 1U; });
    for (Cells cells; csv.next(cells);) {
    }
  };
  EXPECT_THAT(error_of(read_all), mentions("limit is 250000 rows"));
}

TEST(TunedTable, TakesOnlyTimesThatAreCertainAndKeepsTheirRows) {
  const auto table = [](const std::string& time, const std::string& rate) {
    return TunedTable::parse("module;target;variant;params;us;gb_per_s\nop;cpu;v;;" + time + ';' + rate,
                             "t.csv");
  };
  for (const auto& [time, rate, us] : {std::tuple("1.234", "9.5", 1.234),
                                       {"1,234", "9,5", 1.234},
                                       {"1,234.5", "", 1234.5},
                                       {"1.234,5", "", 1234.5},
                                       {"n/a", "-1", 0}}) {
    EXPECT_EQ(table(time, rate).rows.at(0).us, us) << time;
    EXPECT_THAT(table(time, rate).unclear_measurements, IsEmpty()) << time;
  }
  for (const auto& [time, rate] : {std::pair("1,234", "900"), {"1.234", "9,5"}, {"2 ms", ""}, {"４", ""}}) {
    EXPECT_EQ(table(time, rate).rows.at(0).us, 0) << time;
    EXPECT_THAT(table(time, rate).unclear_measurements, ElementsAre(mentions("t.csv:2, column 5", time)));
  }
}

TEST(ShapeCells, TakeOnlyIntegersThatAreCertain) {
  for (const char* text : {"4096", "+4096", "4096.0", "4096,00", "4,096", "4 096", "4'096", "4,096.00",
                           "4.096E+03", "4.096000e+03"})
    EXPECT_EQ(whole_number_in(text), 4096) << text;
  for (const char* text :
       {"", ".", "4.096", "1.000", "4096.5", "40,96", "4,096 000", "1e30", "4.0965e3", "0,001", "1.28E+05"})
    EXPECT_EQ(whole_number_in(text), std::nullopt) << text;
}

}  // namespace
}  // namespace kiln::core
