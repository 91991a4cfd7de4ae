// The tile library by itself: each unit's product, the loaders and the schedulers.
#include <cmath>
#include <numeric>

#include "runtime/base/host_floats.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

class TileFixture : public OnDevice {
 protected:
  Rows random_rows(std::size_t rows, std::size_t columns, DType dtype) {
    Rows matrix(rows);
    for (Numbers& row : matrix) row = rounded_to(dtype, normal_numbers(random, columns));
    return matrix;
  }

  // `body` is that of a kernel whose one parameter is the Call.
  Op kernel(const std::string& args, const std::string& threads, const std::string& declarations,
            const std::string& body, int blocks = 1) {
    return module(
        args,
        fmt::format(
            R"("entry": "run", "pass": ["*"], "launch": {{"grid": [{}], "block": ["{}"], "shared": 49152}})",
            blocks, threads),
        R"(#include "kiln/tile/loader.cuh"
                     #include "kiln/tile/mma.cuh"
                     #include "kiln/tile/scheduler.cuh"
                     #include "kiln/tile/store.cuh"
                     #if KILN_SM == 90
                     #include "kiln/tile/wgmma.cuh"
                     #endif
                     using namespace kiln;
                     extern __shared__ SharedTile<u8, 8, 8> memory[];
                  )" +
            declarations + R"(extern "C" __global__ void run(const Call call) {)" + body + "}");
  }

  std::mt19937_64 random{23};
};

Numbers flattened(const Rows& rows) {
  Numbers all;
  for (const Numbers& row : rows) all.insert(all.end(), row.begin(), row.end());
  return all;
}

Rows transposed(const Rows& matrix) {
  Rows result(matrix.front().size(), Numbers(matrix.size()));
  for (std::size_t i = 0; i < matrix.size(); ++i) {
    for (std::size_t j = 0; j < result.size(); ++j) result[j][i] = matrix[i][j];
  }
  return result;
}

Rows times_transposed(const Rows& a, const Rows& b) {
  Rows product(a.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (const Numbers& row : b)
      product[i].push_back(std::inner_product(row.begin(), row.end(), a[i].begin(), 0.0));
  }
  return product;
}

// A place's variant names the unit, and one unit is the whole block.
class TileProduct : public TileFixture {
 protected:
  void SetUp() override {
    TileFixture::SetUp();
    if (IsSkipped()) return;
    if (is("Warpgroup") && !has_hopper()) GTEST_SKIP() << "it needs a Hopper GPU";
    const std::string target = device.info().target;
    if (is("Wave") && (target == "sm_75" || target.starts_with("gfx1")))
      GTEST_SKIP() << "it needs a GPU of sm_80 or CDNA";
  }

  static bool is(std::string_view unit) { return GetParam().variant == unit; }

  Op on_unit(const std::string& args, const std::string& type, const std::string& body) {
    return kernel(args,
                  is("Warpgroup") ? "128"
                  : is("Wave")    ? "device.wave_size"
                                  : "64",
                  fmt::format("using T = {}; using Unit = Mma<T, {}>;", type,
                              is("Scalars") ? "Scalars<GridLayout<8, 8>>" : GetParam().variant) +
                      R"(
                     constexpr int kThreads = Unit::kThreads;
                     constexpr Copy kCopy = Unit::Layout::kLanesARow == 8 ? Copy::kPlain : kBlockCopy;
                     template <class Tile>
                     __device__ void load(GlobalTile<const T> from, Tile& to) {
                       Loader<T, Tile, kThreads, kCopy> loader;
                       Pipeline<2, kCopy> pipeline;
                       loader.start(from, to), pipeline.commit(), loader.finish(to);
                       pipeline.wait<Unit::kIsAsync>();
                     })",
                  body);
  }
};

constexpr const char* kProductArgs = R"(
    {{"name": "a", "in": "{0}[M, K]", "strides": ["a_row"]}}, {{"name": "b", "in": "{0}[R, C]", "strides": ["b_row"]}},
    {{"name": "y", "out": "{1}[M, N]", "strides": ["y_row"]}})";

TEST_P(TileProduct, MultipliesRaggedTilesByRowsOrByColumns) {
  for (const bool by_rows : {true, false}) {
    const DType dtype = by_rows ? bf16 : f16;
    const std::string type = by_rows ? "bf16" : "f16";
    const Op op = on_unit(fmt::format(kProductArgs, type, "f32"), type,
                          fmt::format("constexpr bool kByRows = {};", by_rows) + R"(
        struct Tiles { Unit::Tile<64, 32> a; Unit::Tile<kByRows ? 64 : 32, kByRows ? 32 : 64, kByRows> b; };
        Tiles& tiles = *reinterpret_cast<Tiles*>(memory);
        load({call.a, call.a_row, int(call.M), int(call.K)}, tiles.a);
        load({call.b, call.b_row, int(call.R), int(call.C)}, tiles.b);
        const auto b = [](const auto& tile) { if constexpr (kByRows) return rows_of(tile); else return columns_of(tile); }(tiles.b);
        Unit::Accumulator<64, 64> sums;
        Unit::multiply(sums, rows_of(tiles.a), b);
        Unit::multiply_add(sums, rows_of(tiles.a), b);
        Unit::wait(sums);
        store_tile<decltype(sums)>(GlobalTile<float>{call.y, call.y_row, int(call.M), int(call.N)}, [&](int i) { return sums[i] / 2; });)");
    const Rows a = random_rows(53, 27, dtype), b = random_rows(59, 27, dtype);
    const Matrix y(device, f32, 53, 59, {3});
    op({Matrix(device, dtype, a, {5}), Matrix(device, dtype, by_rows ? b : transposed(b), {5}), y});
    EXPECT_TRUE(are_near(flattened(y.rows()), flattened(times_transposed(a, b)), 0, 1e-4)) << by_rows;
  }
}

TEST_P(TileProduct, MakesASoftmaxOfOneProductTheOperandOfAnother) {
  const Op op = on_unit(fmt::format(kProductArgs, "f16", "f16"), "f16", R"(
      struct Tiles { Unit::Tile<64, 64> a; Unit::Tile<32, 64> b; PaddedTile<float, 64, 32> weights; };
      Tiles& tiles = *reinterpret_cast<Tiles*>(memory);
      load({call.a, call.a_row, int(call.M), 64}, tiles.a);
      load({call.b, call.b_row, 32, 64}, tiles.b);
      using Scores = Unit::Accumulator<64, 32>;
      Scores scores;
      Unit::multiply(scores, rows_of(tiles.a), rows_of(tiles.b));
      Unit::wait(scores);
      float largest[Scores::kSlots], totals[Scores::kSlots];
      scores.reduce_rows(Max{}, largest);
      for (int i = 0; i < Scores::kCount; ++i) scores[i] = exp2f(scores[i] - largest[Scores::slot(i)]);
      scores.reduce_rows(Sum{}, totals);
      Unit::Accumulator<64, 64> sums = {};
      Unit::fence(sums);
      [&](const auto& weights) {
        if constexpr (Unit::Layout::kLanesARow == 8) {
          for (int i = 0; i < Scores::kCount; ++i) tiles.weights.set(Scores::row(i), Scores::column(i), weights[i]);
          __syncthreads();
          Mma<float, Scalars<Unit::Layout>>::multiply_add(sums, rows_of(tiles.weights), columns_of(tiles.b));
        } else {
          Unit::multiply_add(sums, as_operand<T>(weights), columns_of(tiles.b));
        }
      }(scores);
      Unit::wait(sums);
      store_aligned_tile<decltype(sums)>(GlobalTile<T>{call.y, call.y_row, int(call.M), int(call.N)},
                                         [&](int i) { return sums[i] / totals[sums.slot(i)]; });)");
  const Rows a = random_rows(61, 64, f16), b = random_rows(32, 64, f16);
  Rows weights = times_transposed(a, b);
  for (Numbers& row : weights) {
    for (double& weight : row) weight = std::exp2(weight);
    const double total = std::accumulate(row.begin(), row.end(), 0.0);
    for (double& weight : row) weight /= total;
  }
  const Matrix y(device, f16, 61, 64, {8});
  op({Matrix(device, f16, a), Matrix(device, f16, b), y});
  EXPECT_TRUE(are_near(flattened(y.rows()), flattened(times_transposed(weights, transposed(b))), 0, 4e-3));
}

INSTANTIATE_TEST_SUITE_P(On, TileProduct,
                         ::testing::Values(Place{"cpu", "Scalars"}, Place{"cpu:wave64", "Wave"},
                                           Place{"cpu:sm_90a", "Wave"}, Place{"cpu:sm_90a", "Warpgroup"},
                                           Place{"cuda", "Scalars"}, Place{"cuda", "Wave"},
                                           Place{"cuda", "Warpgroup"}, Place{"hip", "Scalars"},
                                           Place{"hip", "Wave"}),
                         name_of);

class Tiles : public TileFixture {
 protected:
  // What a tile of 16 x 96 holds once `source` is loaded into it. Its rows are then a panel and a half.
  Rows loaded(const std::string& source, const Rows& x, const Indices& numbers) {
    const Op op = kernel(
        R"({"name": "x", "in": "f16[M, N]", "strides": ["row"]}, {"name": "numbers", "in": "i32[C]"}, {"name": "y", "out": "f32[16, 96]"})",
        "64", "",
        R"(
        auto& tile = *reinterpret_cast<SharedTile<f16, 16, 96>*>(memory);
        const GlobalTile<const f16> x{call.x, call.row, int(call.M), int(call.N)};
        Loader<f16, SharedTile<f16, 16, 96>, 64> loader;
        Pipeline<2> pipeline;
        loader.start()" +
            source + R"(, tile), pipeline.commit(), loader.finish(tile), pipeline.wait();
        for (int i = threadIdx.x; i < 16 * 96; i += 64) call.y[i] = tile.get(i / 96, i % 96);)");
    const Matrix y(device, f32, 16, 96);
    op({Matrix(device, f16, x, {5}), upload(i32, numbers), y});
    return y.rows();
  }

  static Rows padded(Rows rows) {
    rows.resize(16);
    for (Numbers& row : rows) row.resize(96);
    return rows;
  }

  // How often `body` has counted each of so many places, in five blocks.
  Indices counts(const std::string& body, std::size_t places, const Indices& given = {0}) {
    const Op op = kernel(
        R"({"name": "counts", "inout": "i32[N]"}, {"name": "given", "inout": "i32[G]"})", "64", "",
        "const auto count = [&](int place) { if (threadIdx.x == 1) atomicAdd(call.counts + place, 1); };" +
            body,
        5);
    const Buffer counted = upload(i32, Indices(places));
    op({counted, upload(i32, given)});
    return counted.download<std::int32_t>();
  }
};

TEST_P(Tiles, LoadGatheredRowsWithZerosForThoseThatAreMissing) {
  const Rows x = random_rows(9, 83, f16);
  EXPECT_EQ(loaded("GatheredTile(x, call.numbers, int(call.C))", x, {8, -1, 0, 9, 8, 3}),
            padded({x[8], {}, x[0], {}, x[8], x[3]}));
}

TEST_P(Tiles, LoadASequenceFromItsPages) {
  const Rows pool = random_rows(15, 83, f16);
  const std::string pages =
      "PagedTile(GlobalTile<const f16>{x.data, x.stride, 3, x.columns}, 3 * x.stride, call.numbers, 2, 8)";
  EXPECT_EQ(loaded(pages, pool, {4, 0, 2}), padded({pool[14], pool[0], pool[1], pool[2], pool[6], pool[7]}));
}

TEST_P(Tiles, LoadRowsFromAnywhereAndWidenEveryEightBitFloat) {
  const Op op = kernel(R"({"name": "x", "in": "u8[16, 16]"}, {"name": "y", "out": "f32[320, 32]"})",
                       "3 * device.wave_size", R"(
      #include "kiln/tile/row_loader.cuh"
      template <class Byte, class Half, Copy COPY>
      __device__ void widen(const u8* x, float*& y) {
        auto& tile = *reinterpret_cast<SharedTile<Half, 40, 32>*>(memory);
        using Rows = RowLoader<Byte, 16, SharedTile<Half, 40, 32>, 3 * kWaveSize, COPY>;
        const Byte* bytes = reinterpret_cast<const Byte*>(x);
        Rows::copy([&](int i) { return Rows::row(i) % 20 < 16 ? bytes + Rows::row(i) % 20 * 16 : nullptr; }, tile);
        __syncthreads();
        for (int i = threadIdx.x; i < 40 * 32; i += blockDim.x) y[i] = tile.get(i / 32, i % 32);
        __syncthreads();
        y += 40 * 32;
      }
      template <class... Bytes>
      __device__ void widen_each(const u8* x, float* y) {
        ((widen<Bytes, f16, Copy::kPlain>(x, y), widen<Bytes, bf16, kBlockCopy>(x, y)), ...);
      })",
                       "widen_each<f8_e4m3, f8_e5m2, f8_e4m3fnuz, f8_e5m2fnuz>(call.x, call.y);");
  std::string bytes(256, 0);
  std::iota(bytes.begin(), bytes.end(), 0);
  Buffer x(device, u8, {16, 16});
  x.upload(bytes);
  const Matrix y(device, f32, 320, 32);
  op({x, y});
  const Rows got = y.rows();
  const std::array formats{"f8_e4m3", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz"};
  for (std::size_t row = 0; row < got.size(); ++row) {
    Numbers wanted;
    if (row % 20 < 16)
      wanted = core::decode_floats(bytes.substr(row % 20 * 16, 16), core::dtype_named(formats[row / 80]));
    wanted.resize(32);
    EXPECT_THAT(got[row], ::testing::Pointwise(::testing::NanSensitiveDoubleEq(), wanted)) << row;
  }
}

TEST_P(Tiles, HoldFourBitWeightsAndScaleBytesOnTheWayIn) {
  const Op op =
      kernel(R"({"name": "x", "in": "u8[8, 48]"}, {"name": "y", "out": "f32[16, 96]"})", "64", "", R"(
      struct Both { SharedTile<u4, 8, 96> nibbles; SharedTile<float, 8, 48> scaled; };
      Both& tiles = *reinterpret_cast<Both*>(memory);
      for (int i = threadIdx.x; i < 8 * 48; i += 64) tiles.nibbles.as<u8>(i / 48, i % 48 * 2) = call.x[i];
      Loader<u8, SharedTile<float, 8, 48>, 64, Copy::kPlain> loader;
      loader.start(GlobalTile<const u8>{call.x, 48, 8, 48}, tiles.scaled);
      loader.finish(tiles.scaled, [](int row, int column, u8 byte) { return byte * (row + 0.5f) + column; });
      __syncthreads();
      for (int i = threadIdx.x; i < 8 * 96; i += 64)
        call.y[i] = tiles.nibbles.get(i / 96, i % 96).bits, call.y[8 * 96 + i] = tiles.scaled.get(i / 96, i % 48);)");
  Rows bytes(8, Numbers(48)), wanted(16, Numbers(96));
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 48; ++column) {
      const auto byte = static_cast<int>(random() % 256);
      bytes[row][column] = byte;
      wanted[row][2L * column] = byte & 15, wanted[row][(2 * column) + 1] = byte >> 4;
      wanted[8 + row][column] = wanted[8 + row][48 + column] = (byte * (row + 0.5)) + column;
    }
  }
  const Matrix y(device, f32, 16, 96);
  op({Matrix(device, u8, bytes), y});
  EXPECT_EQ(y.rows(), wanted);
}

TEST_P(Tiles, AreEachGivenToOneBlockInBands) {
  EXPECT_THAT(counts("BandedScheduler<4, 1, 2>{{2, 7, 3}}.for_each([&](Tile t) { count((t.batch * 7 + t.row) "
                     "* 3 + t.column); });",
                     42),
              Each(1));
}

TEST_P(Tiles, CoverEachGroupsRowsOnceAndNoOthers) {
  const Indices offsets{0, 0, 19, 20, 20, 44, 52};
  const Indices got = counts(R"(GroupedScheduler<8, 2, 1, 2>{6, 3}.for_each(
      [&](int group) { return RowRange{call.given[group], call.given[group + 1] - call.given[group]}; },
      [&](GroupTile tile) {
        for (int row = 0; row < min(tile.rows.count, 8); ++row) count((tile.group * 52 + tile.rows.first + row) * 3 + tile.column); });)",
                             6UL * 52 * 3, offsets);
  for (int i = 0; i < 6 * 52 * 3; ++i) {
    const int group = i / 3 / 52, row = i / 3 % 52;
    ASSERT_EQ(got[i], offsets[group] <= row && row < offsets[group + 1] ? 1 : 0) << i;
  }
}

TEST_P(Tiles, ShareOutStepsAndAQueueOfJobs) {
  EXPECT_THAT(counts("const Steps own = Steps{0, 23}.split<5>(blockIdx.x); for (int i = own.first; i < "
                     "own.end; ++i) count(i);",
                     23),
              Each(1));
  EXPECT_THAT(counts(R"(struct Job { __device__ bool exists() const { return number < 37; } int number; };
                        for_each_job(*reinterpret_cast<Job*>(memory), [&] { return Job{atomicAdd(call.given, 1)}; }, [&](Job job) { count(job.number); });)",
                     37),
              Each(1));
}

INSTANTIATE_TEST_SUITE_P(On, Tiles,
                         ::testing::Values(Place{"cpu:wave64"}, Place{"cpu:sm_90a"}, Place{"cuda"},
                                           Place{"hip"}),
                         name_of);

using TileMistakes = TileFixture;

TEST_P(TileMistakes, AreExplainedInWords) {
  const std::vector<std::pair<const char*, const char*>> mistakes{
      {"sizeof(SharedTile<f16, 12, 64>);", "rows come in eights"},
      {"sizeof(SharedTile<double, 8, 8>);", "from 4 to 32 bits"},
      {"sizeof(Mma<f16, Warpgroup>::Accumulator<32, 64>);", "rows are whole slabs"},
      {"sizeof(Mma<f16, Wave>::Accumulator<16, 12>);", "columns come in eights"},
      {"sizeof(Mma<float, Wave>);", "mma.sync takes f16"},
      {"sizeof(Pipeline<1>);", "needs a stage to fill"},
      {"sizeof(Pipeline<3, Copy::kTma>);", "needs kiln/tile/tma.cuh"},
      {"sizeof(Loader<i8, SharedTile<f16, 8, 64>, 32>);", "cp.async cannot convert"},
      {"Mma<bf16, Wave>::Accumulator<16, 16> s; SharedTile<bf16, 16, 16> a; SharedTile<bf16, 16, 32> b;"
       "Mma<bf16, Wave>::multiply(s, rows_of(a), rows_of(b));",
       "the same number of terms"}};
  std::string all;
  for (const auto& [code, words] : mistakes) all += code;
  const std::string error =
      error_of([&] { kernel(R"({"name": "x", "in": "f32[N]"})", "32", "", all)({poisoned(f32, {1})}); });
  for (const auto& [code, words] : mistakes) EXPECT_THAT(error, HasSubstr(words));
}

INSTANTIATE_TEST_SUITE_P(On, TileMistakes, ::testing::Values(Place{"cpu:sm_90a"}), name_of);

using TileTutorial = TileFixture;

TEST_P(TileTutorial, IsRightOverRaggedTiles) {
  if (!has_hopper()) GTEST_SKIP() << "it needs a Hopper GPU";
  const std::int64_t m = on_gpu() ? 2100 : 300, n = on_gpu() ? 2056 : 264, k = 328;
  const Runtime with_example(
      {.cache_dir = shared_cache(), .module_path = source_dir() / "examples/tile_product"});
  const Rows a = random_rows(m, k, bf16), w = random_rows(n, k, bf16);
  const Matrix left(device, bf16, a), right(device, bf16, w), y(device, bf16, m, n);
  with_example.op("tile_product")({Tensor(left.data(), device, bf16, {1, m, k}),
                                   Tensor(right.data(), device, bf16, {1, n, k}),
                                   Tensor(y.data(), device, bf16, {1, m, n})});
  EXPECT_TRUE(are_near(flattened(y.rows()), flattened(times_transposed(a, w)), 0x1p-8, 1e-3));
}

INSTANTIATE_TEST_SUITE_P(On, TileTutorial, ::testing::Values(Place{"cpu:sm_90a"}, Place{"cuda"}), name_of);

}  // namespace
}  // namespace kiln::test
