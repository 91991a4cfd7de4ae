// embedding and decode_inputs, against plain loops.
#include <kiln/ops/embedding.hpp>

#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

using Embedding = OnDevice;

TEST_P(Embedding, CopiesRowsOfAnyWidthAndAlignmentAndGivesZerosForOtherIds) {
  const std::vector<std::int64_t> ids{3, 0, 4, 3, -1, 5, INT64_MIN, INT64_MAX, (std::int64_t{1} << 32) + 1};
  const Buffer tokens = upload(i64, ids);
  for (const DType type : {bf16, f32}) {
    for (const std::size_t width : {1, 64, 1031}) {
      for (const Gaps gaps : {Gaps{}, Gaps{3, 1}}) {
        std::mt19937_64 random(width);
        Rows rows(5), wanted;
        for (Numbers& row : rows) row = rounded_to(type, normal_numbers(random, width));
        for (const std::int64_t id : ids) wanted.push_back(id >= 0 && id < 5 ? rows[id] : Numbers(width));
        const Matrix table(device, type, rows, gaps), y(device, type, ids.size(), width, gaps);
        embedding(runtime, tokens, table, y);
        EXPECT_EQ(y.rows(), wanted) << width;
      }
    }
  }
}

TEST_P(Embedding, DecodeInputsMovesOnAllButIdleAndFullSequences) {
  using ::testing::ElementsAre;
  // The sequences cross to a new page, are idle, fill their pages, lack a page, and have a wild length.
  const Buffer tokens = upload(i32, std::vector{1, 0, 2, 9, 1}),
               lengths = upload(i32, std::vector{3, 0, 7, 3, -5});
  const Matrix pages(device, i32, {{6, 2}, {1, 1}, {0, 5}, {3, -1}, {4, 4}}, {1, 1});
  const Matrix table(device, f32, {Numbers(600, 10), Numbers(600, 11), Numbers(600, 12)});
  const Matrix y(device, f32, 5, 600), history(device, i32, 5, 3, {2, 1});
  const Buffer positions = poisoned(i64, {5}), slots = poisoned(i32, {5});
  const DecodeState state{lengths, pages, 4, positions, slots, &history};

  decode_inputs(runtime, tokens, table, y, state);
  EXPECT_THAT(positions.download<std::int64_t>(), ElementsAre(3, 0, 7, 3, -5));
  EXPECT_THAT(slots.download<int>(), ElementsAre(27, -1, 23, 15, -1));
  EXPECT_THAT(lengths.download<int>(), ElementsAre(4, 0, 8, 4, -5));
  EXPECT_EQ(y.rows(),
            (Rows{Numbers(600, 11), Numbers(600, 10), Numbers(600, 12), Numbers(600), Numbers(600, 11)}));

  decode_inputs(runtime, tokens, table, y, state);
  EXPECT_THAT(slots.download<int>(), ElementsAre(8, -1, -1, -1, -1));
  EXPECT_THAT(lengths.download<int>(), ElementsAre(5, 0, 8, 5, -5));
  EXPECT_EQ(history.rows(), (Rows{{1, 1, -1}, {-1, -1, -1}, {-1, 2, -1}, {9, 9, -1}, {-1, -1, -1}}));

  decode_inputs(runtime, tokens, table, y, {lengths, pages, 4, positions, slots});
  EXPECT_THAT(slots.download<int>(), ElementsAre(9, -1, -1, -1, -1));
  EXPECT_THAT(
      error_of([&] { decode_inputs(runtime, tokens, table, y, {lengths, pages, 0, positions, slots}); }),
      mentions("page_size"));
}

INSTANTIATE_TEST_SUITE_P(On, Embedding, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
