// Every strategy of topk against a stable sort on the host, bit for bit.
#include <cmath>
#include <kiln/ops/topk.hpp>
#include <numeric>

#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

struct Question {
  int k;
  DType dtype = f32;
  bool largest = true;
  bool sorted = true;
  Indices starts{};
  Indices ends{};
  Gaps gaps{};
  int threads = 0;  // 0 for the default
};

Numbers reference(const Numbers& row, const Question& question, std::size_t number) {
  const auto size = static_cast<int>(row.size());
  const int start = question.starts.empty() ? 0 : std::clamp(question.starts[number], 0, size);
  const int end = question.ends.empty() ? size : std::clamp(question.ends[number], start, size);
  Numbers columns(end - start);
  std::iota(columns.begin(), columns.end(), start);
  std::ranges::sort(columns, {}, [&](double column) {
    const double value = row[static_cast<std::size_t>(column)];
    return std::tuple(std::isnan(value), std::isnan(value) ? 0 : value * (question.largest ? -1 : 1), column);
  });
  columns.resize(std::min<std::size_t>(columns.size(), question.k));
  if (!question.sorted) std::ranges::sort(columns);
  columns.resize(question.k, -1);
  return columns;
}

class Topk : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (!IsSkipped() && GetParam().variant == "cluster" && !has_hopper()) GTEST_SKIP() << "not a Hopper GPU";
  }

  Op open(int threads) const {
    return threads != 0 ? op_for("topk", {{"THREADS", threads}}) : op_for("topk");
  }

  // Returns the indices.
  Rows check(const Rows& rows, const Question& question) const {
    SCOPED_TRACE(fmt::format("N = {}, k = {}, {} bits, largest {}, sorted {}", rows[0].size(), question.k,
                             question.dtype.bits, question.largest, question.sorted));
    const Matrix x(device, question.dtype, rows, question.gaps);
    const Matrix values(device, question.dtype, rows.size(), question.k, {3, 1});
    const Matrix indices(device, i32, Rows(rows.size(), Numbers(question.k, -7)), {1, 0});
    const Buffer starts = upload(i32, question.starts);
    const Buffer ends = upload(i32, question.ends);
    const std::size_t size = question.dtype.bits / 8;
    const Buffer workspace = poisoned(u8, {static_cast<std::int64_t>(rows.size() * rows[0].size() * size)});
    topk(open(question.threads), x, question.k, &values, indices,
         {.largest = question.largest,
          .sorted = question.sorted,
          .starts = question.starts.empty() ? nullptr : &starts,
          .ends = question.ends.empty() ? nullptr : &ends,
          .workspace = workspace.as_workspace()});

    Rows got = indices.rows();
    const std::vector<std::string> got_values = values.row_bytes();
    const std::vector<std::string> given = x.row_bytes();
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const Numbers wanted = reference(rounded_to(question.dtype, rows[i]), question, i);
      EXPECT_TRUE(are_near(got[i], wanted, 0)) << "row " << i;
      std::string copies;
      for (const double column : wanted)
        copies += column < 0 ? std::string(size, '\0')
                             : given[i].substr(static_cast<std::size_t>(column) * size, size);
      EXPECT_TRUE(got_values[i] == copies) << "the values of row " << i;
    }
    return got;
  }

  // Between them these make a guessed floor too high, too low, and right.
  Rows hard_rows(std::size_t size, DType dtype) {
    const auto made = [&](const auto& value) {
      Numbers row(size);
      for (std::size_t i = 0; i < size; ++i) row[i] = value(static_cast<double>(i));
      return row;
    };
    const auto chance = [&](int one_in) { return random() % one_in == 0; };
    const double lowest = dtype.code == KILN_INT ? INT32_MIN : std::nan("");
    return {
        normal_numbers(random, size, 100),
        arbitrary_numbers(random, size, dtype),
        made([](double) { return 3; }),
        made([](double i) { return i; }),
        made([&](double) { return chance(2) ? 0.0 : -0.0; }),
        made([&](double) { return chance(200) ? 1 : lowest; }),
        made([&](double i) { return std::fmod(i, 160) < 16 ? 1000 + std::fmod(i, 97) : std::fmod(i, 5); }),
        made([&](double i) { return std::fmod(i, 160) < 16 ? 0 : std::fmod(i * 7, 1009); })};
  }

  std::mt19937_64 random{7};
};

TEST_P(Topk, AgreesWithASortOnRandomQuestions) {
  for (int i = 0; i < (on_gpu() ? 60 : 12); ++i) {
    const std::size_t size = 1 + (random() % std::array{40, 700, 2600}[i % 3]);
    const DType dtype = std::array{f32, bf16, i32, f16}[i % 4];
    // With 64 threads a row is long from 513, and k is sliced from 257.
    check(hard_rows(size, dtype), {.k = 1 + static_cast<int>(random() % std::array{60, 256, 600}[i / 3 % 3]),
                                   .dtype = dtype,
                                   .largest = random() % 2 == 0,
                                   .sorted = random() % 2 == 0,
                                   .gaps = {static_cast<int>(random() % 4), static_cast<int>(random() % 8)},
                                   .threads = 64});
  }
}

TEST_P(Topk, TakesEveryKUpToNAndBeyond) {
  const Rows rows{normal_numbers(random, 700), Numbers(700, 1)};
  for (const int k : {1, 255, 256, 257, 699, 700, 701, 1100}) {
    for (const bool sorted : {true, false}) check(rows, {.k = k, .sorted = sorted, .threads = 64});
  }
}

TEST_P(Topk, SeparatesNeighbouringFloatsThatOverflowAnyBucket) {
  Numbers row(32768);
  for (std::size_t i = 0; i < row.size(); ++i) row[i] = 1 + std::ldexp(i, -23);
  const Numbers got = check({row, Numbers(row.size(), 1)}, {.k = 2048, .sorted = false})[0];
  EXPECT_EQ(got.front(), 30720);
  EXPECT_EQ(got.back(), 32767);
}

// With 64 threads, shared memory has a bit for each of 32768 columns.
TEST_P(Topk, OrdersByColumnOnEitherSideOfTheWidestMarkedRow) {
  for (const std::size_t size : {32768, 32769}) {
    Numbers row = normal_numbers(random, size);
    row.front() = row.back() = 9;
    for (const int k : {40, 200}) check({row}, {.k = k, .sorted = false, .threads = 64});
  }
}

TEST_P(Topk, OrdersALongRowsFewWinnersByColumn) {
  check(hard_rows(3000, f32), {.k = 13, .sorted = false, .threads = 64});
}

TEST_P(Topk, TakesLongRowsWithItsDefaultThreads) {
  const Rows rows = hard_rows(on_gpu() ? 128257 : 5000, f32);
  check(rows, {.k = 50});
  if (!on_gpu()) return;
  for (const int k : {50, 2048, 5000}) {
    check(rows, {.k = k, .dtype = bf16});
    check(rows, {.k = k, .largest = false, .sorted = false});
  }
}

TEST_P(Topk, KeepsToEachRowsRange) {
  const Numbers example{9, 8, 1, 5, 3, 7};
  const auto of_example = [&](int k) {
    return check({example}, {.k = k, .sorted = false, .starts = {2}, .ends = {6}, .threads = 64})[0];
  };
  EXPECT_THAT(of_example(2), ElementsAre(3, 5));
  EXPECT_THAT(of_example(6), ElementsAre(2, 3, 4, 5, -1, -1));

  const Rows rows = hard_rows(2000, f32);
  const Indices starts{0, 1001, 7, 1500, INT32_MIN, 1999, 2000, INT32_MAX};
  const Indices ends{2000, 1990, 7, 3, INT32_MAX, 2005, -1, INT32_MAX};
  for (const bool sorted : {true, false})
    check(rows, {.k = 40, .sorted = sorted, .starts = starts, .ends = ends, .threads = 64});
  check(rows, {.k = 300, .dtype = bf16, .starts = starts, .threads = 64});
}

INSTANTIATE_TEST_SUITE_P(On, Topk, ::testing::ValuesIn([] {
                           std::vector<Place> places{{"cpu:sm_90a", "cluster"}, {"cuda", "cluster"}};
                           for (const Place& place : devices_under_test()) {
                             for (const char* strategy : {"sort", "filter", "radix", "split"})
                               places.push_back({place.device, strategy});
                           }
                           return places;
                         }()),
                         name_of);

using TopkCalls = Topk;

TEST_P(TopkCalls, GiveThePrefillAndDecodeForms) {
  const Matrix x(device, f32, Rows(4, {9, 1, 8, 2, 10, 11}));
  const Matrix indices(device, i32, 4, 2);
  topk_decode(runtime, x, 2, upload(i32, Indices{5, 1}), 2, indices);
  EXPECT_EQ(indices.rows(), (Rows{{0, 2}, {0, 4}, {-1, -1}, {0, -1}}));
  topk_prefill(runtime, x, 2, upload(i32, Indices{0, 1, 3, 5}), upload(i32, Indices{6, 4, 4, 2}), indices);
  EXPECT_EQ(indices.rows(), (Rows{{4, 5}, {2, 3}, {3, -1}, {-1, -1}}));
}

TEST_P(TopkCalls, TakeNoRowsAndNoColumns) {
  topk(runtime, Matrix(device, f32, 0, 9), 2, Matrix(device, f32, 0, 2), Matrix(device, i32, 0, 2));
  EXPECT_EQ(check(Rows(2), {.k = 2}), Rows(2, {-1, -1}));
}

TEST_P(TopkCalls, NameWhatIsIllegal) {
  const Matrix x(device, f32, 3, 9);
  const Matrix values(device, f32, 3, 2);
  const Matrix indices(device, i32, 3, 2);
  const Buffer one = upload(i32, Indices{4});
  EXPECT_THAT(error_of([&] { topk(runtime, x, 0, values, indices); }), mentions("'k'", "0"));
  EXPECT_THAT(error_of([&] { topk(runtime, x, 3, values, indices); }), mentions("values.shape[-1] == k"));
  EXPECT_THAT(error_of([&] { topk_decode(runtime, x, 2, one, 2, indices); }), mentions("B % next_n == 0"));
  EXPECT_THAT(error_of([&] { topk_decode(runtime, x, 2, one, 0, indices); }), mentions("'next_n'"));
}

TEST_P(TopkCalls, SpreadALongRowOverSeveralBlocksButNeverAskForAWorkspaceUnbidden) {
  const Matrix x(device, f32, 1, 40000);
  const Matrix indices(device, i32, 1, 2);
  const auto query = [&](bool use_workspace) {
    return runtime.op("topk").query({x, 2, {}, indices, {}, {}, {}, {}, {}, {}, use_workspace});
  };
  EXPECT_EQ(query(false).workspace_bytes, 0);
  EXPECT_THAT(std::string(query(true).variant), ::testing::AnyOf("cluster", "split"));
}

INSTANTIATE_TEST_SUITE_P(On, TopkCalls, every_device(), name_of);

using GenericTopk = Topk;

TEST_P(GenericTopk, TakesAnyLengthAndAnyK) {
  for (const int most : {40, 700, 9000})
    check(hard_rows(odd_size(random, most), f32), {.k = odd_size(random, most / 4), .threads = 0});
}

INSTANTIATE_TEST_SUITE_P(On, GenericTopk, generic_places(), name_of);

}  // namespace
}  // namespace kiln::test
