// moe_sort against a search for each expert's pairs in turn.
#include <kiln/ops/moe.hpp>

#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

struct Batch {
  int tokens;
  int k;
  int experts;
  int block_size;
  SortLayout layout;
  Rows ids{};
  Indices mask{};
  std::optional<int> live{};

  int entry(int token, int slot) const {
    return layout == SortLayout::kPacked ? (slot << 24) + token : (token * k) + slot;
  }
  int padding() const { return layout == SortLayout::kPacked ? (k << 24) + tokens : tokens * k; }
  MoeSortSizes sizes() const { return {tokens, k, experts, block_size}; }
};

struct Sorted {
  Indices entries;
  std::vector<float> weights;
  Indices block_experts;
  Indices block_remaining;
  Indices totals;
};

float weight_of(int token, int slot) { return static_cast<float>((100 * token) + slot + 1); }

Sorted reference(const Batch& batch) {
  Sorted sorted;
  const int live = std::clamp(batch.live.value_or(batch.tokens), 0, batch.tokens);
  for (int expert = 0, number = 0; expert < batch.experts; ++expert) {
    if (!batch.mask.empty() && batch.mask[expert] == 0) continue;
    int count = 0;
    for (int pair = 0; pair < live * batch.k; ++pair) {
      const auto [token, slot] = std::div(pair, batch.k);
      if (batch.ids[token][slot] != expert) continue;
      sorted.entries.push_back(batch.entry(token, slot));
      sorted.weights.push_back(weight_of(token, slot));
      ++count;
    }
    for (; count > 0; count -= batch.block_size)
      sorted.block_experts.push_back(number), sorted.block_remaining.push_back(count);
    sorted.entries.resize(sorted.block_experts.size() * batch.block_size, batch.padding());
    sorted.weights.resize(sorted.entries.size());
    ++number;
  }
  sorted.totals = {static_cast<int>(sorted.entries.size()), live};
  sorted.entries.resize(batch.sizes().entries, batch.padding());
  sorted.weights.resize(batch.sizes().entries);
  sorted.block_experts.resize(batch.sizes().blocks, -1);
  sorted.block_remaining.resize(batch.sizes().blocks);
  return sorted;
}

class MoeSort : public OnDevice {
 protected:
  Sorted check(const Batch& batch, Gaps gaps = {}) const {
    SCOPED_TRACE(fmt::format("T = {}, k = {}, {} experts, blocks of {}", batch.tokens, batch.k, batch.experts,
                             batch.block_size));
    Rows given(batch.tokens, Numbers(batch.k));
    for (int pair = 0; pair < batch.tokens * batch.k; ++pair)
      given[pair / batch.k][pair % batch.k] = weight_of(pair / batch.k, pair % batch.k);
    const auto input = [&](DType dtype, const Rows& rows) {
      return rows.empty() ? Matrix(device, dtype, 0, batch.k) : Matrix(device, dtype, rows, gaps);
    };
    const Matrix weights = input(f32, given);
    const Buffer mask = upload(i32, batch.mask);
    const Buffer live = upload(i32, Indices{batch.live.value_or(0)});
    const Buffer entries = poisoned(i32, {batch.sizes().entries});
    const Buffer sorted_weights = poisoned(f32, entries.shape());
    const Buffer block_experts = upload(i32, Indices(batch.sizes().blocks, -7));
    const Buffer block_remaining = poisoned(i32, block_experts.shape());
    const Buffer totals = poisoned(i32, {2});
    moe_sort(runtime, input(i32, batch.ids), batch.experts, entries, block_experts, totals,
             {batch.block_size, batch.layout, &weights, &sorted_weights, &block_remaining,
              batch.mask.empty() ? nullptr : &mask, batch.live ? &live : nullptr});
    Sorted wanted = reference(batch);
    EXPECT_EQ(entries.download<int>(), wanted.entries);
    EXPECT_EQ(sorted_weights.download<float>(), wanted.weights);
    EXPECT_EQ(block_experts.download<int>(), wanted.block_experts);
    EXPECT_EQ(block_remaining.download<int>(), wanted.block_remaining);
    EXPECT_EQ(totals.download<int>(), wanted.totals);
    return wanted;
  }
};

TEST_P(MoeSort, GivesTheWorkedExample) {
  const Sorted sorted = check({3, 2, 4, 2, SortLayout::kFlat, {{0, 2}, {2, 1}, {2, 0}}});
  EXPECT_THAT(sorted.entries, ElementsAre(0, 5, 3, 6, 1, 2, 4, 6, 6, 6));
  EXPECT_THAT(sorted.block_experts, ElementsAre(0, 1, 2, 2, -1));
  EXPECT_THAT(sorted.totals, ElementsAre(8, 3));
}

TEST_P(MoeSort, IsStableOnRandomBatchesWithMasksAndStrayIds) {
  std::mt19937 random(5);
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  for (int i = 0; i < 24; ++i) {
    const int experts = std::array{1, 7, 257, 2048}[i % 4];
    Batch batch{i == 0 ? 0 : 1 + below(on_gpu() && experts < 300 ? 12000 : 150), 1 + below(9), experts,
                std::array{1, 5, 32}[i % 3], i / 4 % 2 == 0 ? SortLayout::kPacked : SortLayout::kFlat};
    batch.ids.resize(batch.tokens, Numbers(batch.k));
    for (Numbers& row : batch.ids) {
      for (double& id : row)
        id = below(20) == 0 ? std::array{-1, experts, INT32_MIN, INT32_MAX}[below(4)]
                            : below(1 + below(experts));
    }
    if (below(2) == 0) std::generate_n(std::back_inserter(batch.mask), experts, [&] { return below(3); });
    if (below(2) == 0) batch.live = below(batch.tokens + 40) - 20;
    check(batch, {below(3), 0});
  }
}

TEST_P(MoeSort, PadsALongerBufferToItsEnd) {
  const Buffer entries = poisoned(i32, {7});
  const Buffer blocks = upload(i32, Indices(4, -7));
  moe_sort(runtime, Matrix(device, i32, Rows{{1}}), 2, entries, blocks, poisoned(i32, {2}),
           {2, SortLayout::kFlat});
  EXPECT_THAT(entries.download<int>(), ElementsAre(0, 1, 1, 1, 1, 1, 1));
  EXPECT_THAT(blocks.download<int>(), ElementsAre(1, -1, -1, -1));
}

TEST_P(MoeSort, MapsIdsAndSaysWhereEachRunStarts) {
  const Buffer map = upload(i32, Indices{2, -1, 0, 3}), entries = poisoned(i32, {9}),
               offsets = poisoned(i32, {4});
  moe_sort(runtime, Matrix(device, i32, Rows{{0, 1}, {2, 3}, {4, 0}}), 3, entries, poisoned(i32, {5}),
           poisoned(i32, {2}),
           {.block_size = 2, .layout = SortLayout::kFlat, .expert_map = &map, .offsets = &offsets});
  EXPECT_THAT(entries.download<int>(), ElementsAre(2, 6, 0, 5, 6, 6, 6, 6, 6));
  EXPECT_THAT(offsets.download<int>(), ElementsAre(0, 2, 2, 4));
}

TEST_P(MoeSort, NamesWhatIsIllegal) {
  const Buffer one = poisoned(i32, {1});
  const Buffer two = poisoned(i32, {2});
  const auto refusal = [&](const Tensor& ids, int experts, int block_size) {
    return error_of([&] { moe_sort(runtime, ids, experts, one, one, two, {block_size}); });
  };
  const Tensor id(one.data(), device, i32, {1, 1});
  EXPECT_THAT(refusal(id, 0, 1), mentions("'experts'"));
  EXPECT_THAT(refusal(id, 4, 0), mentions("'block_size'"));
  EXPECT_THAT(refusal(id, 4, 2), mentions("entries.shape[0] == capacity"));
  const Tensor too_many(one.data(), device, i32, {1 << 24, 1}, {0, 1});
  const Tensor as_many(one.data(), device, i32, {1 << 24});
  EXPECT_THAT(error_of([&] { runtime.op("moe_sort").query({too_many, 4, as_many, as_many, two, 1}); }),
              mentions("T < 16777216"));
}

INSTANTIATE_TEST_SUITE_P(On, MoeSort, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
