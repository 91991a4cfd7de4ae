// All-reduce, lossless and lossy, alone and with RMSNorm; and reduce-scatter.
#include <cmath>
#include <numeric>

#include "tests/collectives/ranks.hpp"

namespace kiln::test {
namespace {

using Sums = OnRanks;

void check_all_reduce(const Rank& rank, Communicator& comm, DType dtype, std::int64_t count, int skew = 0) {
  const Numbers wanted = rank.sums(dtype, count), own = Rank::numbers_of(rank.index, dtype, count);
  for (const kiln_path path : Rank::paths_of(comm)) {
    SCOPED_TRACE(fmt::format("{} of {} bits, path {}", count, dtype.bits, static_cast<int>(path)));
    const Array x = rank.input(dtype, own, {count}, skew), y = rank.output(dtype, {count}, skew);
    rank.finish(comm, [&] {
      comm.all_reduce(x, y, {rank.stream, path});
      comm.all_reduce(x, x, {rank.stream, path});
    });
    EXPECT_TRUE(are_sums(y.values(), wanted, path));
    EXPECT_TRUE(are_sums(x.values(), wanted, path));
  }
}

TEST_P(Sums, HaveTheSameBitsInOneShotAndInTwo) {
  on_each_rank([&](const Rank& rank) {
    Communicator comm = rank.connect({.timeout_seconds = 20});
    for (const DType dtype : {bf16, f16, f32}) {
      for (const std::int64_t count : {0, 1, 7, 4099}) check_all_reduce(rank, comm, dtype, count);
    }
    check_all_reduce(rank, comm, bf16, 3000, rank.index);
    if (!is_cpu()) check_all_reduce(rank, comm, bf16, 300'001);
    comm.close();
  });
}

TEST_P(Sums, GoInRoundsThroughAHeapSmallerThanTheMessage) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect(rank.small_heap());
    EXPECT_EQ(comm.heap().shape()[0], rank.small_heap().heap_bytes);
    check_all_reduce(rank, comm, f32, 25'003);
  });
}

TEST_P(Sums, AreScatteredBySlices) {
  on_each_rank([](const Rank& rank) {
    for (const CommunicatorOptions& options : {rank.small_heap(), {.timeout_seconds = 20}}) {
      Communicator comm = rank.connect(options);
      for (const auto& [dtype, count] : {std::pair{bf16, 2048}, {f16, 0}, {f16, 5}, {f32, 1001}}) {
        const Numbers all = rank.sums(dtype, std::int64_t{rank.world} * count);
        const Numbers wanted(all.begin() + (std::int64_t{rank.index} * count),
                             all.begin() + (std::int64_t{rank.index + 1} * count));
        for (const kiln_path path : Rank::paths_of(comm)) {
          const Array x = rank.input(dtype, Rank::numbers_of(rank.index, dtype, std::ssize(all)));
          const Array y = rank.output(dtype, {count});
          rank.finish(comm, [&] { comm.reduce_scatter(x, y, {rank.stream, path}); });
          EXPECT_TRUE(are_sums(y.values(), wanted, path)) << count;
        }
      }
    }
  });
}

// Groups of very different sizes.
Numbers uneven_numbers_of(int rank, DType dtype, std::int64_t count) {
  Numbers values = Rank::numbers_of(rank, dtype, count);
  for (std::int64_t i = 0; i < count; ++i)
    values[i] *= i / 32 == 3 ? 0 : std::ldexp(1, static_cast<int>(i / 32 % 15) - 7);
  return rounded_to(dtype, values);
}

void check_lossy(const Rank& rank, Communicator& comm, DType dtype, std::int64_t count) {
  Numbers exact(count), largest_sizes((count + 31) / 32);
  for (int peer = 0; peer < rank.world; ++peer) {
    const Numbers terms = uneven_numbers_of(peer, dtype, count);
    Numbers largest(largest_sizes.size());
    for (std::int64_t i = 0; i < count; ++i) {
      exact[i] += terms[i];
      largest[i / 32] = std::max(largest[i / 32], std::abs(terms[i]));
    }
    std::ranges::transform(largest, largest_sizes, largest_sizes.begin(), std::plus());
  }
  for (const auto& [path, bound] :
       {std::pair{KILN_PATH_FP8, 0.078}, {KILN_PATH_INT6, 0.037}, {KILN_PATH_INT4, 0.154}}) {
    const Array x = rank.input(dtype, uneven_numbers_of(rank.index, dtype, count));
    const Array y = rank.output(dtype, {count}), every_y = rank.output(dtype, {rank.world, count});
    rank.finish(comm, [&] {
      comm.all_reduce(x, y, {rank.stream, path});
      comm.all_gather(y, every_y, rank.stream);
    });
    const Numbers got = y.values(), of_all = every_y.values();
    double worst = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      ASSERT_LE(std::abs(got[i] - exact[i]), bound * largest_sizes[i / 32]) << i << " by path " << path;
      worst = std::max(worst, std::abs(got[i] - exact[i]) / (largest_sizes[i / 32] + 1e-30));
    }
    EXPECT_GT(worst, bound / 16) << "path " << path << " is not as coarse as its name says";
    EXPECT_EQ(got, Numbers(of_all.begin(), of_all.begin() + count));
  }
}

TEST_P(Sums, StayWithinTheirBoundsWhenLossy) {
  on_each_rank([](const Rank& rank) {
    Communicator small = rank.connect(rank.small_heap());
    check_lossy(rank, small, bf16, 9001);
    Communicator usual = rank.connect({.timeout_seconds = 20});
    check_lossy(rank, usual, f16, 5000);
    check_lossy(rank, usual, f32, 1003);
  });
}

TEST_P(Sums, LoseOnlyTheGroupOfANanOrAnInfinityWhenLossy) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect(rank.small_heap());
    Numbers own(128, 0x1p100);
    if (rank.index == 0) own[40] = NAN, own[70] = -HUGE_VAL;
    for (const kiln_path path : {KILN_PATH_FP8, KILN_PATH_INT6, KILN_PATH_INT4}) {
      const Array x = rank.input(bf16, own);
      rank.finish(comm, [&] { comm.all_reduce(x, x, {rank.stream, path}); });
      for (int i = 0; const double value : x.values()) {
        if (const int group = i++ / 32; group == 1 || group == 2)
          EXPECT_TRUE(std::isnan(value));
        else
          EXPECT_NEAR(value / 0x1p100 / rank.world, 1, 0.03);
      }
    }
  });
}

struct Norm {
  DType dtype;
  std::int64_t rows, width;
  DType output = dtype;
  bool has_residual = true;
  bool fits_scales = false;
};

Numbers normalised(const Numbers& values, const Numbers& weight) {
  Numbers result;
  for (auto row = values.begin(); row != values.end(); row += std::ssize(weight)) {
    const double squares = std::inner_product(row, row + std::ssize(weight), row, 0.0);
    const double rms = std::sqrt((squares / static_cast<double>(weight.size())) + 0.25);
    for (auto value = row; const double each : weight) result.push_back(*value++ * each / rms);
  }
  return result;
}

void check_norm(const Rank& rank, Communicator& comm, const Norm& norm) {
  const auto& [dtype, rows, width, output, has_residual, fits_scales] = norm;
  SCOPED_TRACE(fmt::format("{} x {}, {} bits to {}", rows, width, dtype.bits, output.bits));
  const Numbers weights = Rank::numbers_of(0, dtype, width, 1),
                before = Rank::numbers_of(0, dtype, rows * width, 2);
  Numbers added = rank.sums(dtype, rows * width);
  if (has_residual) std::ranges::transform(added, before, added.begin(), std::plus());
  added = rounded_to(dtype, added);
  const Numbers wanted = normalised(added, weights);
  std::optional<Numbers> first;
  for (const kiln_path path : Rank::paths_of(comm)) {
    const Array x = rank.input(dtype, Rank::numbers_of(rank.index, dtype, rows * width), {rows, width});
    const Array weight = rank.input(dtype, weights), residual = rank.input(dtype, before, {rows, width});
    const Array y = rank.output(output, {rows, width}), scales = rank.output(f32, {rows});
    const RmsnormOptions options{0.25F, has_residual ? &residual : nullptr, fits_scales ? 1 : 0.5F,
                                 fits_scales ? &scales : nullptr};
    rank.runtime.op("rmsnorm").prepare(rmsnorm_args(x, weight, y, options));
    rank.finish(comm, [&] { comm.all_reduce_rmsnorm(x, weight, y, options, {rank.stream, path}); });
    EXPECT_TRUE(are_sums(residual.values(), has_residual ? added : before, path));
    EXPECT_TRUE(x.values() == Rank::numbers_of(rank.index, dtype, rows * width)) << "x was written";
    Numbers got = y.values();
    if (path != KILN_PATH_NCCL) {
      EXPECT_EQ(got, first.value_or(got));
    }
    first = got;
    if (fits_scales) {
      EXPECT_GE(std::max(std::ranges::max(got), -std::ranges::min(got)), 240);
    }
    const Numbers by_row = fits_scales ? scales.values() : Numbers(rows, 0.5);
    for (std::size_t i = 0; i < got.size(); ++i) got[i] *= by_row[i / width];
    const double precision = output.bits == 8 ? 0x1p-4 : output.bits == 16 ? 0x1p-8 : 0;
    const bool is_inexact = path == KILN_PATH_NCCL && rank.world > 1;
    EXPECT_TRUE(are_near(got, wanted, precision + 1e-5, is_inexact ? 0.3 : precision / 64));
  }
}

TEST_P(Sums, AreNormalisedAfterTheResidual) {
  on_each_rank([&](const Rank& rank) {
    Communicator comm = rank.connect({.timeout_seconds = 20, .blocks = 3});
    for (const Norm& norm : {Norm{bf16, 1, 7168}, Norm{bf16, 8, 7168}, Norm{f16, 2, 16384}, Norm{f32, 10, 36},
                             Norm{f32, 4, 4100}, Norm{bf16, 0, 32}, Norm{f16, 4, 1000, f16, false}})
      check_norm(rank, comm, norm);
    if (is_cpu()) return;
    Communicator wide = rank.connect({.timeout_seconds = 20});
    check_norm(rank, wide, {bf16, 131, 7168});
  });
}

TEST_P(Sums, AreNormalisedToEightBits) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect(rank.small_heap());
    check_norm(rank, comm, {bf16, 5, 1000, f8_e4m3});
    check_norm(rank, comm, {bf16, 5, 1000, f8_e4m3, true, true});
    check_norm(rank, comm, {f32, 3, 1000, f8_e4m3fnuz, false, true});
  });
}

TEST_P(Sums, AreNormalisedWithLeadingAxesAndAnF32WeightWithAnOffset) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect(rank.small_heap());
    const Numbers weights = Rank::numbers_of(0, bf16, 64, 1);
    Numbers less_one = weights;
    for (double& weight : less_one) weight -= 1;
    const Numbers wanted = normalised(rank.sums(bf16, 384), weights);
    const Array x = rank.input(bf16, Rank::numbers_of(rank.index, bf16, 384), {2, 3, 64});
    const Array plain = rank.input(bf16, weights), shifted = rank.input(f32, less_one);
    for (const auto& [weight, offset] : {std::pair(&plain, 0.0F), std::pair(&shifted, 1.0F)}) {
      const Array y = rank.output(bf16, {2, 3, 64});
      const RmsnormOptions options{.epsilon = 0.25F, .weight_offset = offset};
      rank.runtime.op("rmsnorm").prepare(rmsnorm_args(x, *weight, y, options));
      rank.finish(comm, [&, weight = weight] {
        comm.all_reduce_rmsnorm(x, *weight, y, options, {rank.stream, KILN_PATH_ONE_SHOT});
      });
      EXPECT_TRUE(are_near(y.values(), wanted, 0x1.01p-8, 1e-6));
    }
  });
}

TEST_P(Sums, SpoilTheWholeRowOfANanWhenNormalised) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect(rank.small_heap());
    Numbers own(16, 1);
    if (rank.index == 0) own[3] = std::nan("");
    const Array x = rank.input(f32, own, {2, 8}), weight = rank.input(f32, Numbers(8, 1)),
                y = rank.input(f32, Numbers(16), {2, 8});
    rank.finish(comm, [&] { comm.all_reduce_rmsnorm(x, weight, y, {}, {rank.stream, KILN_PATH_ONE_SHOT}); });
    const Numbers got = y.values();
    EXPECT_THAT(Numbers(got.begin(), got.begin() + 8), Each(::testing::IsNan()));
    EXPECT_TRUE(are_near({got.begin() + 8, got.end()}, Numbers(8, 1), 1e-5));
  });
}

TEST_P(Sums, AreNormalisedApartIfARowIsTooWideOrOddToFuse) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect(rank.small_heap());
    check_norm(rank, comm, {bf16, 2, 2056});
    check_norm(rank, comm, {bf16, 2, 33, f8_e4m3, true, true});
  });
}

using SumsInRounds = OnRanks;

// A small heap's scratch memory holds 31 of these rows.
TEST_P(SumsInRounds, GiveEachRowItsOwnResidualAndScale) {
  on_each_rank([](const Rank& rank) {
    constexpr std::int64_t kRows = 33, kWidth = 8196;
    Communicator comm = rank.connect(rank.small_heap());
    check_norm(rank, comm, {f32, kRows, kWidth, f8_e4m3, true, true});

    // Every other number is a row's scale, and each y is its inverse.
    Numbers numbers, wanted;
    for (int row = 0; row < kRows; ++row) {
      numbers.insert(numbers.end(), {std::ldexp(1, -(row % 7)), NAN});
      wanted.insert(wanted.end(), kWidth, std::ldexp(1, row % 7));
    }
    const Array x = rank.input(f32, Numbers(kRows * kWidth, 1), {kRows, kWidth}),
                both = rank.input(f32, numbers);
    const Array weight = rank.input(f32, Numbers(kWidth, 1)), y = rank.output(f8_e4m3, {kRows, kWidth});
    const Tensor scale(both.data(), rank.device, f32, {1, kRows}, {2 * kRows, 2});
    rank.finish(comm, [&] { comm.all_reduce_rmsnorm(x, weight, y, {.scale = scale}, rank.stream); });
    EXPECT_TRUE(y.values() == wanted);
    EXPECT_THAT(x.values(), Each(1));
  });
}

INSTANTIATE_TEST_SUITE_P(On, SumsInRounds,
                         ::testing::Values(World{"cpu", 2, true}, World{"cuda", 2, false},
                                           World{"cuda", 1, false}),
                         name_of_world);

INSTANTIATE_TEST_SUITE_P(On, Sums, ::testing::ValuesIn(every_world()), name_of_world);

}  // namespace
}  // namespace kiln::test
