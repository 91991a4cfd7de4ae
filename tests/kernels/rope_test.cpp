// rope, kv_append and rope_kv_append against f64, and against each other.
#include <cmath>
#include <kiln/ops/rope.hpp>

#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

struct RopeCase {
  std::int64_t size = 128, rotated = 128, value_size = size;
  int offset = 0;
  RopeStyle style = RopeStyle::kNeox;
  bool has_norm = false;
  DType type = bf16, cache_type = type, table_type = f32;
  Gaps gaps{};
};

// q, k and v are slices of one tensor, and the two caches lie side by side in another.
class RopeTensors {
 public:
  static constexpr std::int64_t kTokens = 5, kHeads = 3, kKvHeads = 2, kPositions = 9, kPages = 3,
                                kPageRows = 2;
  static constexpr std::array<std::int64_t, kTokens> kGivenPositions{8, 0, -4, 3, 1L << 40},
      kSlots{5, -1, 0, 6, 2};
  static constexpr std::array<float, kKvHeads> kScales{0.003F, 3};

  RopeTensors(Device device, const RopeCase& of)
      : of_(of),
        width_(((kHeads + kKvHeads) * of.size) + (kKvHeads * of.value_size)),
        qkv_(device, of.type, drawn(kTokens, width_, of.type), of.gaps),
        table_(device, of.table_type, drawn(kPositions, of.rotated, of.table_type), of.gaps),
        weights_(device, of.type, drawn(1, 2 * of.size, of.type)),
        cache_(device, of.cache_type, kPages * kPageRows * kKvHeads, of.size + of.value_size, of.gaps),
        positions_(device, i64, {kTokens}),
        slots_(device, i64, {kTokens}),
        scales_(device, f32, {kKvHeads}) {
    positions_.upload(kGivenPositions), slots_.upload(kSlots), scales_.upload(kScales);
  }

  void run(const Runtime& runtime, bool is_fused, bool is_generic) const {
    const std::int64_t size = of_.size, token = width_ + of_.gaps.after_row, head = cache_.view().strides[0];
    const Tensor q = view(qkv_, 0, {kTokens, kHeads, size}, {token, size, 1});
    const Tensor k = view(qkv_, kHeads * size, {kTokens, kKvHeads, size}, {token, size, 1});
    const Tensor v = view(qkv_, (kHeads + kKvHeads) * size, {kTokens, kKvHeads, of_.value_size},
                          {token, of_.value_size, 1});
    const Dims strides{kPageRows * kKvHeads * head, head, kPageRows * head, 1};
    const Tensor k_cache = view(cache_, 0, {kPages, kPageRows, kKvHeads, size}, strides);
    const Tensor v_cache = view(cache_, size, {kPages, kPageRows, kKvHeads, of_.value_size}, strides);
    const Tensor q_weight = view(weights_, 0, {size}, {1}), k_weight = view(weights_, size, {size}, {1});
    Rotation by{positions_, table_, of_.style, of_.offset};
    if (of_.has_norm)
      by.q_weight = &q_weight, by.k_weight = &k_weight, by.epsilon = 0.25F, by.weight_offset = 1;
    const CacheSlots to{slots_, k_cache, v_cache, scales_, 0.5F};
    if (is_generic && is_fused)
      return runtime.op("rope_kv_append.generic")(rope_kv_append_args(q, k, v, by, to));
    if (is_generic) {
      runtime.op("rope.generic")({q, k, by.positions, by.cos_sin, static_cast<int>(by.style), of_.offset,
                                  detail::if_given(by.q_weight), detail::if_given(by.k_weight), by.epsilon,
                                  by.weight_offset});
      return runtime.op("kv_append.generic")(
          {k, v, to.slots, to.k_cache, to.v_cache, to.k_scale, to.v_scale});
    }
    if (is_fused) return rope_kv_append(runtime, q, k, v, by, to);
    rope(runtime, q, &k, by);
    kv_append(runtime, k, v, to);
  }

  // What the tensor should become, if it is called before run().
  Rows rotated() const {
    Rows rows = qkv_.rows();
    const Rows table = table_.rows();
    const Numbers weights = weights_.rows()[0];
    for (std::int64_t i = 0; i < kTokens * (kHeads + kKvHeads); ++i) {
      const std::int64_t token = i % kTokens, head = i / kTokens;
      const std::span x(&rows[token][head * of_.size], of_.size);
      double squares = 0;
      for (const double value : x) squares += value * value;
      for (std::int64_t j = 0; j < of_.size && of_.has_norm; ++j)
        x[j] *= (1 + weights[(head < kHeads ? 0 : of_.size) + j]) /
                std::sqrt((squares / static_cast<double>(of_.size)) + 0.25);
      const Numbers& angles = table[std::clamp<std::int64_t>(kGivenPositions[token], 0, kPositions - 1)];
      for (std::int64_t pair = 0, half = of_.rotated / 2; pair < half; ++pair) {
        const bool is_neox = of_.style == RopeStyle::kNeox;
        double &a = x[of_.offset + (is_neox ? pair : 2 * pair)],
               &b = x[of_.offset + (is_neox ? pair + half : (2 * pair) + 1)];
        std::tie(a, b) = std::pair{(a * angles[pair]) - (b * angles[half + pair]),
                                   (b * angles[pair]) + (a * angles[half + pair])};
      }
    }
    return rows;
  }

  void expect_appended() const {
    const Rows rows = qkv_.rows(), cache = cache_.rows();
    const std::vector<std::string> bytes = cache_.row_bytes();
    const double most = of_.cache_type.bits == 8 ? 448 : HUGE_VAL;
    for (std::int64_t row = 0; row < std::ssize(cache); ++row) {
      const std::int64_t head = row / kPageRows % kKvHeads,
                         slot = (row / (kPageRows * kKvHeads) * kPageRows) + (row % kPageRows);
      const std::int64_t token = std::ranges::find(kSlots, slot) - kSlots.begin();
      if (token == kTokens) {
        EXPECT_THAT(bytes[row], Each('\xff'));
        continue;
      }
      Numbers wanted;
      for (std::int64_t j = 0; j < of_.size; ++j)
        wanted.push_back(static_cast<float>(rows[token][((kHeads + head) * of_.size) + j]) / kScales[head]);
      for (std::int64_t j = 0; j < of_.value_size; ++j)
        wanted.push_back(2 * rows[token][((kHeads + kKvHeads) * of_.size) + (head * of_.value_size) + j]);
      for (double& value : wanted) value = std::clamp(value, -most, most);
      EXPECT_EQ(cache[row], rounded_to(of_.cache_type, wanted)) << row;
    }
  }

  const Matrix& qkv() const { return qkv_; }
  const Matrix& cache() const { return cache_; }

 private:
  static Rows drawn(std::int64_t count, std::int64_t width, DType type) {
    std::mt19937_64 random(count);
    Rows rows(count);
    for (Numbers& row : rows) row = rounded_to(type, normal_numbers(random, width));
    return rows;
  }

  static Tensor view(const Matrix& of, std::int64_t first, const Dims& shape, const Dims& strides) {
    return {static_cast<char*>(of.data()) + (first * of.dtype().bits / 8), of.device(), of.dtype(), shape,
            strides};
  }

  RopeCase of_;
  std::int64_t width_;
  Matrix qkv_, table_, weights_, cache_;
  Buffer positions_, slots_, scales_;
};

class Rope : public OnDevice {
 protected:
  void check(RopeCase of) {
    const RopeTensors apart(device, of);
    const Rows wanted = apart.rotated();
    apart.run(runtime, false, GetParam().is_generic);
    const Rows got = apart.qkv().rows();
    for (std::size_t token = 0; token < got.size(); ++token)
      EXPECT_TRUE(are_near(got[token], wanted[token], precision_of(of.type), 3e-6)) << token;
    apart.expect_appended();

    for (const Gaps gaps : {Gaps{}, Gaps{3, 1}}) {
      of.gaps = gaps;
      const RopeTensors fused(device, of);
      fused.run(runtime, true, GetParam().is_generic);
      EXPECT_EQ(fused.qkv().row_bytes(), apart.qkv().row_bytes());
      EXPECT_EQ(fused.cache().row_bytes(), apart.cache().row_bytes());
    }
  }
};

TEST_P(Rope, RotatesAndAppendsAlikeInOneCallOrTwo) { check({}); }

TEST_P(Rope, NormalisesWholeHeadsAndSaturatesAnEightBitCache) {
  check({.size = 96,
         .rotated = 24,
         .value_size = 512,
         .offset = 36,
         .has_norm = true,
         .type = f16,
         .cache_type = f8_e4m3,
         .table_type = f16});
}

TEST_P(Rope, RotatesNeighboursAtTheEndOfAHead) {
  check({.size = 192, .rotated = 64, .offset = 128, .style = RopeStyle::kInterleaved});
}

TEST_P(Rope, TakesOddSizes) {
  check({.size = 71, .rotated = 22, .value_size = 3, .offset = 5, .has_norm = true, .type = f32});
}

TEST_P(Rope, RotatesQueriesAlone) {
  const std::vector<float> table = rope_table(std::array{M_PI / 2}, 2, 3);
  const Matrix q(device, f32, {{1, 2}});
  const Buffer cos_sin = upload(f32, table), position = upload(i32, std::vector{1});
  rope(runtime, Tensor(q.data(), device, f32, {1, 1, 2}), nullptr,
       {position, Tensor(cos_sin.data(), device, f32, {2, 2})});
  EXPECT_TRUE(are_near(q.rows()[0], {-6, 3}, 1e-6));
}

TEST_P(Rope, NamesWhatDoesNotFit) {
  const Buffer q(device, bf16, {2, 1, 8}), positions(device, i32, {2}), weight(device, bf16, {8});
  const auto refusal = [&](const Buffer& table, int offset, const Tensor* k_weight = nullptr) {
    return error_of(
        [&] { rope(runtime, q, nullptr, {positions, table, RopeStyle::kNeox, offset, nullptr, k_weight}); });
  };
  EXPECT_THAT(refusal({device, f32, {4, 5}}, 0), mentions("R % 2 == 0"));
  EXPECT_THAT(refusal({device, f32, {4, 6}}, 4), mentions("rotary_offset + R <= D"));
  EXPECT_THAT(refusal({device, f32, {0, 8}}, 0), mentions("M >= 1"));
  EXPECT_THAT(refusal({device, f16, {4, 8}}, 0), mentions("Table == T"));
  EXPECT_THAT(refusal({device, f32, {4, 8}}, 0, &weight), mentions("k_weight", "k"));
}

INSTANTIATE_TEST_SUITE_P(On, Rope, every_device(), name_of);

// In f32 this angle would be wrong by up to 0.004.
TEST(RopeTable, KeepsItsPrecisionAtLatePositions) {
  const std::vector<float> table = rope_table(std::array{1.0, 0.9}, 131072);
  EXPECT_TRUE(are_near({table.end() - 4, table.end()},
                       {std::cos(131071.0), std::cos(117963.9), std::sin(131071.0), std::sin(117963.9)}, 0,
                       1e-7));
}

using GenericRope = Rope;

TEST_P(GenericRope, IsRightAtAnySizesInBothStyles) {
  std::mt19937_64 random(3);
  for (int round = 0; round < 8; ++round) {
    const int offset = round % 3 * 7, rotated = odd_size(random, 400, 2);
    check({.size = offset + rotated + odd_size(random, 500),
           .rotated = rotated,
           .value_size = odd_size(random, 1024),
           .offset = offset,
           .style = static_cast<RopeStyle>(round % 2),
           .has_norm = round % 4 < 2});
  }
  check({.size = 1024, .rotated = 1024});
}

INSTANTIATE_TEST_SUITE_P(On, GenericRope, generic_places(), name_of);

}  // namespace
}  // namespace kiln::test
