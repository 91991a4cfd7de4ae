// Every variant of HSTU attention against f64, and against the results of Meta's generative-recommenders.
#include <cmath>
#include <cstring>

#include "runtime/base/host_floats.hpp"
#include "tests/kernels/hstu_fixture.hpp"
#include "tools/common/safetensors.hpp"

namespace kiln::test {
namespace {

class GoldenFile {
 public:
  explicit GoldenFile(const fs::path& path) : file_(path) {}

  HstuProblem problem() const {
    const auto number = [&](const char* key) { return std::stof(file_.metadata().at(key)); };
    const auto integer = [&](const char* key) { return std::stoi(file_.metadata().at(key)); };
    return {integer("heads"),
            integer("dim_qk"),
            integer("dim_v"),
            integer("max_seq_len"),
            integer("max_attn_len"),
            integer("contextual_seq_len"),
            number("alpha"),
            {file_.metadata().at("bucket_fn") == "log", number("time_bucket_incr"), number("time_bucket_div"),
             number("time_delta")},
            integers("seq_offsets"),
            integers("num_targets"),
            integers("timestamps"),
            floats("q"),
            floats("k"),
            floats("v"),
            floats("dout"),
            floats("ts_weights"),
            floats("pos_weights")};
  }

  HstuResults results() const {
    HstuResults results;
    for (const char* name : {"out", "dq", "dk", "dv", "d_ts_weights", "d_pos_weights"}) {
      if (file_.contains(name)) results[name] = floats(name);
    }
    return results;
  }

 private:
  Numbers floats(const std::string& name) const {
    if (!file_.contains(name)) return {};
    const core::HostTensor tensor = file_.read(name);
    return core::decode_floats(tensor.bytes, *tensor.layout.dtype);
  }

  Integers integers(const std::string& name) const {
    if (!file_.contains(name)) return {};
    const std::string bytes = file_.read(name).bytes;
    Integers values(bytes.size() / sizeof(std::int64_t));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  core::SafetensorsFile file_;
};

TEST(HstuReference, AgreesWithMetas) {
  KILN_NEEDS_REFERENCE_DATA();
  for (const fs::path& path : golden_files("hstu")) {
    const GoldenFile file(path);
    const HstuResults ours = hstu_reference(file.problem());
    for (const auto& [name, values] : file.results())
      EXPECT_LE(relative_error(ours.at(name), values), 2e-7) << path << name;
  }
}

using Hstu = HstuFixture;

TEST_P(Hstu, GivesMetasResults) {
  KILN_NEEDS_REFERENCE_DATA();
  for (const fs::path& path : golden_files("hstu")) {
    SCOPED_TRACE(path);
    const GoldenFile file(path);
    expect_results(file.problem(), {.type = on_tensor_cores() ? bf16 : f32}, file.results());
    if (on_gpu() && !on_tensor_cores()) expect_results(file.problem(), {}, file.results());
  }
}

TEST_P(Hstu, MasksByTargetsWindowAndContextInAnyCombination) {
  for (int round = 0; round < 40; ++round) {
    HstuShape shape{
        .lengths = {0, 1}, .positions = 1 + static_cast<int>(random() % 200), .causal = round < 24};
    for (const int longest : {8, 70, 330})
      shape.lengths.push_back(static_cast<std::int64_t>(random() % longest));
    std::ranges::shuffle(shape.lengths, random);
    for (const std::int64_t length : shape.lengths) {
      if ((round & 1) != 0) shape.targets.push_back(static_cast<std::int64_t>(random() % (length + 1)));
    }
    const int reach = round % 24 < 8 ? 4 : 150;
    if ((round & 2) != 0) shape.window = 1 + static_cast<int>(random() % reach);
    if ((round & 4) != 0) shape.context = 1 + static_cast<int>(random() % reach);
    check(shape);
  }
}

TEST(HstuReference, LetsTwoTokensSeeEachOtherUnlessItIsCausal) {
  const Numbers ones{1, 1};
  HstuProblem problem{.heads = 1,
                      .qk_size = 1,
                      .v_size = 1,
                      .max_seq_len = 2,
                      .alpha = 1,
                      .offsets = {0, 2},
                      .q = ones,
                      .k = ones,
                      .v = ones,
                      .dout = ones};
  EXPECT_TRUE(are_near(hstu_reference(problem).at("out"), {0.3655, 0.7311}, 0, 1e-4));
  problem.causal = false;
  EXPECT_TRUE(are_near(hstu_reference(problem).at("out"), {0.7311, 0.7311}, 0, 1e-4));
}

// A NaN may also reach tokens of its own sequence that do not see it, since hidden pairs are multiplied as
// zeros.
TEST_P(Hstu, HidesNoNanThatTheReferenceShows) {
  const HstuProblem clean = random_problem({.lengths = {70, 40}});
  for (const auto tensor :
       {&HstuProblem::q, &HstuProblem::k, &HstuProblem::v, &HstuProblem::dout, &HstuProblem::pos_weights}) {
    HstuProblem problem = clean;
    (problem.*tensor)[90] = std::nan("");
    const HstuResults got = both_ways(problem);
    int spoilt = 0;
    for (const auto& [name, wanted] : hstu_reference(problem)) {
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        if (!std::isnan(wanted[i])) continue;
        ++spoilt;
        ASSERT_TRUE(std::isnan(got.at(name)[i])) << name << ' ' << i;
      }
    }
    EXPECT_GT(spoilt, 0);
  }
}

TEST_P(Hstu, IsRightWhereSequencesEndWithTheirTiles) {
  check({.lengths = {256, 127, 129, 32, 128}, .targets = {128, 127, 1, 0, 64}, .window = 64, .context = 65});
  check({.lengths = {200, 3}, .window = INT32_MAX, .context = INT32_MAX});
}

TEST_P(Hstu, TakesSmallAndUnevenHeads) {
  check({.heads = 4, .qk_size = 8, .v_size = 8, .time = {true, 1, 0.301F}},
        {.table_type = bf16, .index_type = i32});
  check({.heads = 3, .qk_size = 24, .v_size = 72, .buckets = 0, .context = 3},
        {.type = f16, .table_type = f16, .gaps = {8, 8}});
}

TEST_P(Hstu, TakesWideHeads) {
  check({.heads = 2, .qk_size = 128, .v_size = 128, .targets = {0, 1, 20, 0, 20, 20}});
  const HstuShape widest{.heads = 1, .qk_size = 256, .v_size = 256, .positions = 0};
  if (on_gpu() && GetParam().variant == "mfma" &&
      !std::string_view(device.info().target).starts_with("gfx950")) {
    EXPECT_THAT(error_of([&] { check(widest); }), mentions("hstu_attention_backward", "_spare >= 0"));
  } else {
    check(widest);
  }
  check({.heads = 1, .qk_size = 192, .v_size = 16, .buckets = 0, .positions = 0}, {.type = f16});
}

TEST_P(Hstu, TakesAnyAlignmentOrSaysWhyNot) {
  const HstuShape shape{.heads = 3, .qk_size = 9, .v_size = 50};
  if (on_tensor_cores()) {
    EXPECT_THAT(error_of([&] { forward(random_problem(shape)); }), mentions("_FOR_TENSOR_CORES"));
    EXPECT_THAT(error_of([&] { backward(random_problem({}), {.gaps = {0, 4}}); }),
                mentions("_FOR_TENSOR_CORES"));
  } else {
    check(shape, {.type = f32, .gaps = {3, 1}});
  }
}

TEST_P(Hstu, ReadsTablesThatAreTooLargeToPreload) {
  check({.buckets = 300'000, .positions = 100'000, .time = {.incr = 1, .div = 0.001F}});
}

TEST_P(Hstu, GivesTheSameResultsWithOtherParameters) {
  const HstuProblem problem =
      random_problem({.lengths = {300, 0, 70, 200}, .targets = {140, 0, 0, 9}, .context = 2});
  if (GetParam().variant == "hopper") {
    check_problem(
        problem,
        {.params = {{"TILE_M", 192}, {"TILE_N", 32}, {"STAGES", 3}, {"MAX_REGISTERS", 128}, {"FUSED", 0}}});
    check_problem(problem, {.params = {{"TILE_M", 64},
                                       {"TILE_N", 128},
                                       {"HEADS", 1},
                                       {"JOBS_IN_FLIGHT", 1},
                                       {"STAGES", 2},
                                       {"PRELOAD", 0}}});
    // Each head's scores are started a step early, and two stages are then just enough.
    check_problem(random_problem({.lengths = {300, 70}, .heads = 4, .qk_size = 16, .v_size = 16}),
                  {.params = {{"HEADS", 4}, {"TILE_N", 32}, {"STAGES", 2}}});
  } else if (GetParam().variant == "mma") {
    check_problem(
        problem,
        {.params = {
             {"TILE_M", 128}, {"TILE_N", 64}, {"HEADS", 1}, {"STAGES", 4}, {"PRELOAD", 0}, {"FUSED", 0}}});
  } else if (GetParam().variant == "mfma") {
    check_problem(
        problem,
        {.params = {
             {"TILE_M", 64}, {"TILE_N", 64}, {"HEADS", 2}, {"STAGES", 2}, {"PRELOAD", 0}, {"FUSED", 0}}});
  } else {
    check_problem(problem, {.params = {{"TILE_M", 128}, {"HEADS", 2}, {"PRELOAD", 0}, {"FUSED", 0}}});
  }
}

TEST_P(Hstu, ComputesOnlyTheLastQueries) {
  const HstuProblem whole = random_problem(
      {.lengths = {2, 0, 290, 70, 141}, .targets = {1, 0, 135, 3, 0}, .window = 100, .context = 4});
  const Numbers all = hstu_reference(whole).at("out");
  const std::int64_t row = whole.heads * whole.qk_size;
  for (const int queries : {1, 5, 140}) {
    HstuProblem cached = whole;
    cached.q.clear();
    Numbers wanted;
    for (std::int64_t i = 0; i < whole.batch() * queries * row; ++i) {
      const std::int64_t sequence = i / (queries * row);
      const std::int64_t at = ((whole.offsets[sequence + 1] - queries) * row) + (i % (queries * row));
      const bool exists = at >= whole.offsets[sequence] * row;
      cached.q.push_back(exists ? whole.q[at] : std::nan(""));
      wanted.push_back(exists ? all[at] : 0);
    }
    EXPECT_LE(relative_error(forward(cached, {}, queries), wanted), 1e-2) << queries;
  }
}

TEST_P(Hstu, RepeatsBitForBitButForTheTablesGradients) {
  const HstuProblem problem = random_problem({});
  const HstuResults first = both_ways(problem);
  const HstuResults second = both_ways(problem);
  for (const char* name : {"out", "dq", "dk", "dv"})
    EXPECT_TRUE(are_near(second.at(name), first.at(name), 0)) << name;
}

TEST_P(Hstu, CompilesNothingForNewLengthsOrBatchSizes) {
  check(HstuShape{});
  runtime.freeze(KILN_FROZEN_REFUSING);
  check({.lengths = {1}, .buckets = 1, .positions = 1});
  check({.lengths = Integers(300, 2), .buckets = 2048, .positions = 2048});
  check({.lengths = {600}, .targets = {3}, .window = 9, .context = 2});
}

INSTANTIATE_TEST_SUITE_P(On, Hstu, ::testing::ValuesIn(hstu_places()), name_of);

using GenericHstu = HstuFixture;

TEST_P(GenericHstu, IsRightForAnyHeads) {
  for (const int heads : {1, 3})
    check({.lengths = {70, 0, 9},
           .heads = heads,
           .qk_size = odd_size(random, 128, 8),
           .v_size = odd_size(random, 128, 8)});
  check({.lengths = {40, 3}, .qk_size = 141, .v_size = 27, .buckets = 0, .positions = 0});
}

INSTANTIATE_TEST_SUITE_P(On, GenericHstu, generic_places(/*with_hopper=*/true), name_of);

}  // namespace
}  // namespace kiln::test
