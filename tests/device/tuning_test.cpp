// The tuner on this machine's own devices, where a kernel can really fault or hang.
#include "tests/support/tuning.hpp"

#include "tests/support/on_device.hpp"

namespace kiln::core {
namespace {

class TuningOn : public CliTuning, public ::testing::WithParamInterface<Place> {
 protected:
  void SetUp() override {
    device = GetParam().device;
    try {
      if (!can_compile_for(kiln::Device::find(device).info().target))
        GTEST_SKIP() << "its compiler is not installed";
    } catch (const kiln::Error& error) {
      if (error.status() != KILN_UNAVAILABLE) throw;
      GTEST_SKIP() << error.what();
    }
  }
};

TEST_P(TuningOn, NeverChoosesAFastCandidateThatIsWrong) {
  offer_flaws("0, 1, 2, 3, 4, 5");
  const json result = report(tuning())["results"].at(0);
  EXPECT_EQ(result["params"], json({{"FLAW", 0}, {"SLOW", 0}}));
  EXPECT_THAT(fate_of(result, 1), mentions("wrong: y[0] is", "64 of 64 are past the tolerance"));
  EXPECT_THAT(fate_of(result, 2), mentions("wrong: y[63] is nan"));
  EXPECT_THAT(fate_of(result, 3), mentions("wrong: with T=f32 N=63, y[32] is nan"));
  EXPECT_THAT(fate_of(result, 4), mentions("wrong: it writes outside 'y'"));
  EXPECT_THAT(fate_of(result, 5), mentions("wrong: it writes to the input 'x'"));
}

TEST_P(TuningOn, GoesOnAfterACandidateFaultsOrHangs) {
  offer_flaws("0, 6, 7, 8, 9");
  const Outcome outcome = run(tuning({"--timeout", "3s", "--json"}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const json result = json::parse(outcome.out)["results"].at(0);
  EXPECT_THAT(fate_of(result, 6), mentions("faulted"));
  EXPECT_THAT(fate_of(result, 7), mentions("hung", "after 3 s"));
  EXPECT_THAT(fate_of(result, 8), mentions("failed", "broken"));
  EXPECT_THAT(fate_of(result, 9), mentions("unfit", "2048"));
  EXPECT_THAT(outcome.err, mentions("dropped", "and 2 more"));
  EXPECT_EQ(rows_in(table).at(0).choice.describe_params(), "FLAW=0 SLOW=0");
}

INSTANTIATE_TEST_SUITE_P(, TuningOn, ::testing::Values(Place{"cpu"}, Place{"cuda:0"}, Place{"hip:0"}),
                         test::name_of);

}  // namespace
}  // namespace kiln::core
