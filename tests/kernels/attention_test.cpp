// attention and mla_decode against f64, on every variant.
#include "tests/kernels/attention_fixture.hpp"

namespace kiln::test {
namespace {

class Attention : public AttentionFixture {
 protected:
  int below(int bound) { return static_cast<int>(random() % bound); }

  // Prompts, chunks, drafts, decodes and empty sequences, or else only the last two.
  std::vector<Lengths> any_lengths(bool only_decodes) {
    const int longest = on_gpu() ? 1200 : 300;
    std::vector<Lengths> lengths(1 + below(6));
    for (Lengths& each : lengths) {
      const int prompt = 1 + below(longest / 3), kind = below(only_decodes ? 2 : 6);
      each = std::array<Lengths, 6>{{{1, below(longest)},
                                     {below(2), below(3)},
                                     {prompt, prompt},
                                     {prompt, below(longest)},
                                     {2 + below(7), below(longest)},
                                     {0, below(20)}}}[kind];
    }
    lengths.front().queries += lengths.front().queries == 0 ? 1 : 0;
    return lengths;
  }

  AttentionRules any_rules(const AttentionProblem& problem) {
    const auto window = [&] { return std::array{-1, -1, below(4), below(200), INT32_MAX}[below(5)]; };
    AttentionRules rules{.scale = std::array{0.0F, 0.3F, -0.2F}[below(3)],
                         .causal = below(3) > 0,
                         .window_left = window(),
                         .window_right = window()};
    if (below(2) == 0) rules.sinks = rounded_to(f32, normal_numbers(random, problem.heads, 3));
    if (below(2) == 0)
      rules.k_scale = rounded_to(f32, normal_numbers(random, problem.kv_heads)),
      rules.v_scale = Numbers(problem.kv_heads, 0.75);
    return rules;
  }

  void check_random_batches(int rounds, AttentionProblem problem, AttentionSetup setup) {
    const AttentionRules fixed = problem.rules;
    for (int round = 0; round < (on_gpu() ? 2 * rounds : rounds); ++round) {
      if (!problem.is_mla) problem.rules = any_rules(problem);
      problem.rules.softcap = fixed.softcap, problem.rules.slopes = fixed.slopes;
      problem.rows_before = below(2) * below(5), problem.rows_after = below(2) * below(40);
      setup.heads_first = below(2) == 0, setup.padding = problem.is_mla ? 0 : below(2) * 7;
      // Two rounds in three take the kernel that suits them, and the third is misled.
      setup.max_q_len = round % 3 == 0 ? 1000 : 1;
      check(drawn(problem, any_lengths(round % 3 == 1), setup), setup);
    }
  }
};

TEST_P(Attention, IsRightForRandomBatchesOfPages) { check_random_batches(24, {}, {}); }

TEST_P(Attention, IsRightForPackedAndDenseKeys) {
  check_random_batches(6, {}, {.form = CacheForm::kPacked});
  check_random_batches(6, {}, {.form = CacheForm::kDense});
}

TEST_P(Attention, WidensAnEightBitCacheWithPagesOfAnOddSize) {
  check_random_batches(6, {}, {.type = f16, .cache_type = f8_e4m3, .page_rows = 5});
}

TEST_P(Attention, CapsAndThenSlopesItsLogitsOverPagesOfOneRow) {
  const AttentionProblem problem{
      .heads = 2, .size = 96, .value_size = 24, .rules = {.softcap = 2.5, .slopes = {0.5, 0x1p-7}}};
  check_random_batches(6, problem, {.type = f16, .page_rows = 1});
}

TEST_P(Attention, SharesWideValuesAmongItsUnits) {
  const AttentionProblem problem{.heads = 4, .kv_heads = 1, .size = 192, .value_size = 264};
  check(drawn(problem, {{20, 70}, {1, 40}}));
  check(drawn(problem, {{1, 150}, {1, 3}}));
}

TEST_P(Attention, IsRightAtTheUsualSizesOfModels) {
  for (const auto& [size, value_size] :
       {std::pair{128, 128}, {64, 64}, {256, 256}, {192, 128}, {96, 96}, {512, 512}}) {
    if (!on_gpu() && size != 128) continue;
    for (const DType cache : {bf16, f8_e4m3}) {
      if (!on_gpu() && cache.bits == 8) continue;
      if (size == 512 && device.type == KILN_DEVICE_HIP && on_tensor_cores())
        continue;  // Its tiles do not fit there.
      check_random_batches(on_gpu() ? 1 : 2, {.heads = 4, .size = size, .value_size = value_size},
                           {.cache_type = cache});
    }
  }
}

TEST_P(Attention, GoesThroughMoreSequencesThanAWaveHasLanes) {
  std::vector<Lengths> lengths(150);
  for (Lengths& each : lengths) each = {below(2), below(40)};
  check(drawn({}, lengths), {.max_q_len = 1});
  lengths[70] = lengths[149] = {60, 60};
  check(drawn({}, lengths));
}

TEST_P(Attention, DecodesMoreSequencesThanALaneCanRememberTurnsOf) {
  std::vector<Lengths> lengths(1100, {0, 0});
  for (int i = 0; i < 40; ++i) lengths[1099 - (i * i * 2 / 3)] = {1, below(100)};
  check(drawn({}, lengths), {.max_q_len = 1});
}

TEST_P(Attention, GivesTheSameKeysToTwoBlocksWhereOneQueryFillsBoth) {
  const AttentionProblem problem{
      .heads = 128, .kv_heads = 1, .size = 64, .value_size = 64, .is_mla = true, .rules = {.scale = 0.1F}};
  check(drawn(problem, {{1, 1500}, {2, 70}}));
  check(drawn(problem, {{1, 40}}));
}

TEST_P(Attention, MergesManyPartsOfOneRow) {
  const AttentionSetup setup{.max_q_len = 1000, .params = {{"RUNS_A_BLOCK", 32}}};
  check(drawn({.heads = 3, .kv_heads = 1, .rules = {.sinks = {8, 9, -HUGE_VAL}}}, {{2, 9000}}), setup);
}

TEST_P(Attention, RepeatsBitForBit) {
  const AttentionProblem problem = drawn({}, {{1, 700}, {130, 130}, {3, 300}, {90, 100}});
  const AttentionResults first = run(problem), second = run(problem);
  EXPECT_EQ(first.out, second.out);
  EXPECT_EQ(first.lse, second.lse);
}

TEST_P(Attention, GivesARowTheSameBitsHoweverItComesIfAskedTo) {
  for (const int window : {-1, 37}) {
    const AttentionProblem alone =
        drawn({.rules = {.window_left = window, .sinks = {0, 1, 2, 3, 4, 5}}}, {{200, 200}});
    const AttentionResults whole = run(alone, {.form = CacheForm::kDense, .batch_invariant = true});
    expect_near(whole, attention_reference(alone), bf16);
    for (const auto& [first, end] : {std::pair{199, 200}, {128, 129}, {45, 170}}) {
      AttentionProblem among = drawn({.rules = alone.rules}, {{5, 300}});
      const AttentionSequence& all = alone.sequences[0];
      among.sequences.push_back({{all.q.begin() + first, all.q.begin() + end},
                                 {all.k.begin(), all.k.begin() + end},
                                 {all.v.begin(), all.v.begin() + end}});
      const AttentionResults some =
          run(among, {.padding = 3, .max_q_len = end - first, .batch_invariant = true});
      EXPECT_EQ(Rows(some.out.begin() + 5, some.out.end()),
                Rows(whole.out.begin() + first, whole.out.begin() + end));
      EXPECT_EQ(Rows(some.lse.begin() + 5, some.lse.end()),
                Rows(whole.lse.begin() + first, whole.lse.begin() + end));
    }
  }
}

TEST_P(Attention, DecodesWithDeepSeeksLatents) {
  const AttentionProblem problem{
      .heads = 16, .kv_heads = 1, .size = 64, .value_size = 512, .is_mla = true, .rules = {.scale = 0.05F}};
  check(drawn(problem, {{1, 100}, {1, 0}, {1, 33}}), {.page_rows = 64});
  check(drawn(problem, {{5, 110}, {1, 9}}), {.page_rows = 64});
}

TEST_P(Attention, DecodesWithLatentsOfEightBits) {
  const AttentionProblem problem{.heads = 5,
                                 .kv_heads = 1,
                                 .size = 16,
                                 .value_size = 80,
                                 .is_mla = true,
                                 .rules = {.scale = 0.2F, .k_scale = {0.5}, .v_scale = {0.5}}};
  check_random_batches(3, problem, {.cache_type = f8_e5m2, .page_rows = 3});
}

INSTANTIATE_TEST_SUITE_P(On, Attention, ::testing::ValuesIn(attention_places()), name_of);

class PortableAttention : public Attention {};

TEST_P(PortableAttention, TakesAnyTypeSizeAndAlignment) {
  check_random_batches(3, {.heads = 3, .kv_heads = 3, .size = 1, .value_size = 511},
                       {.type = f32, .form = CacheForm::kDense});
  check_random_batches(3, {.heads = 7, .kv_heads = 1, .size = 37, .value_size = 3, .rules = {.softcap = 30}},
                       {.cache_type = f8_e4m3fnuz, .gaps = {3, 1}});
}

TEST_P(PortableAttention, IsWhatATensorThatIsNotAlignedGets) {
  check(drawn({}, {{40, 50}, {1, 90}}), {.gaps = {1, 1}});
}

INSTANTIATE_TEST_SUITE_P(On, PortableAttention,
                         ::testing::Values(Place{"cpu:wave64"}, Place{"cuda"}, Place{"hip"}), name_of);

using GenericAttention = Attention;

TEST_P(GenericAttention, IsRightForAnyHeadsAndPages) {
  for (int round = 0; round < 8; ++round) {
    const int kv_heads = 1 + below(3), most = round < 6 ? 64 : 128;
    const AttentionProblem problem{.heads = kv_heads * (1 + below(7)),
                                   .kv_heads = kv_heads,
                                   .size = odd_size(random, most, 8),
                                   .value_size = odd_size(random, most, 8)};
    check_random_batches(2, problem, {.form = static_cast<CacheForm>(round % 3), .page_rows = 1 + below(40)});
  }
}

TEST_P(GenericAttention, TakesWideHeadsAndHeadsOfAnyAlignment) {
  for (const auto& [size, value_size] : {std::pair{136, 200}, {264, 72}, {37, 301}}) {
    const AttentionProblem problem{.heads = 3, .kv_heads = 1, .size = size, .value_size = value_size};
    check(drawn(problem, {{25, 70}, {1, 40}}), {.page_rows = 7});
    check(drawn(problem, {{1, 150}, {1, 3}}), {.page_rows = 7});
  }
}

TEST_P(GenericAttention, WidensAnEightBitCache) {
  check_random_batches(2, {.size = 80, .value_size = 48}, {.cache_type = f8_e4m3, .page_rows = 5});
}

TEST_P(GenericAttention, DecodesWithLatents) {
  for (const auto& [size, value_size] : {std::pair{24, 328}, {72, 40}}) {
    const AttentionProblem problem{.heads = 5,
                                   .kv_heads = 1,
                                   .size = size,
                                   .value_size = value_size,
                                   .is_mla = true,
                                   .rules = {.scale = 0.05F}};
    check(drawn(problem, {{1, 100}, {3, 33}}), {.page_rows = 11});
  }
}

INSTANTIATE_TEST_SUITE_P(On, GenericAttention, generic_places(/*with_hopper=*/true), name_of);

}  // namespace
}  // namespace kiln::test
