// Tensors as engines hold them give the bits that packed matrices and 32-bit indices do. Other tests hold
// those to f64.
#include <kiln/ops/gemm.hpp>
#include <kiln/ops/moe.hpp>
#include <kiln/ops/quantize.hpp>
#include <kiln/ops/rmsnorm.hpp>
#include <kiln/ops/sample_probs.hpp>
#include <kiln/ops/topk.hpp>

#include "runtime/base/host_floats.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

constexpr std::int64_t kTokens = 12;
constexpr std::int64_t kWidth = 64;

// The same twelve rows, laid out in some way. Strides count rows.
struct Leading {
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;

  std::int64_t place_of(std::int64_t row) const {
    std::int64_t place = 0;
    for (std::size_t axis = shape.size(); axis-- > 0; row /= shape[axis])
      place += row % shape[axis] * strides[axis];
    return place;
  }

  // With one stride, as most tensors need.
  Leading evenly() const {
    Leading even = *this;
    for (std::int64_t stride = 2, axis = std::ssize(shape); axis-- > 0; stride *= shape[axis])
      even.strides[axis] = stride;
    return even;
  }
};

// A view into memory that is otherwise poisoned.
class Spread : public Tensor {
 public:
  // A width of 0 leaves the last axis out. Without values, it is an output.
  Spread(Device device, DType dtype, const Leading& leading, std::int64_t width, const Numbers& values = {})
      : Spread(Buffer(device, dtype, {kRoom * std::max<std::int64_t>(width, 1)}), leading, width) {
    std::string image(memory_.bytes(), '\xff');
    const std::string rows = encoded(values);
    for (std::int64_t row = 0; row < kTokens && !rows.empty(); ++row)
      image.replace(leading.place_of(row) * row_bytes(), row_bytes(), rows, row * row_bytes(), row_bytes());
    memory_.upload(image);
  }

  // It fails the test if anything between the rows has changed.
  Numbers read() const {
    std::string image(memory_.bytes(), '\0'), rows;
    EXPECT_EQ(kiln_device_copy(device(), image.data(), data(), image.size(), nullptr), KILN_OK);
    for (std::int64_t row = 0; row < kTokens; ++row) {
      rows += image.substr(leading_.place_of(row) * row_bytes(), row_bytes());
      image.replace(leading_.place_of(row) * row_bytes(), row_bytes(), row_bytes(), '\xff');
    }
    EXPECT_EQ(image.find_first_not_of('\xff'), std::string::npos);
    if (type().is_float()) return core::decode_floats(rows, type());
    Numbers values;
    for (std::size_t at = 0; at < rows.size(); at += type().bytes(1)) {
      std::uint64_t word = 0;
      rows.copy(reinterpret_cast<char*>(&word), type().bytes(1), at);
      const int unused = 64 - dtype().bits;
      values.push_back(static_cast<double>(static_cast<std::int64_t>(word << unused) >> unused));
    }
    return values;
  }

 private:
  static constexpr std::int64_t kRoom = 40;

  Spread(Buffer memory, const Leading& leading, std::int64_t width)
      : Tensor(view_of(memory, leading, width)), memory_(std::move(memory)), leading_(leading) {}

  static Tensor view_of(const Buffer& memory, Leading leading, std::int64_t width) {
    if (width > 0) {
      for (std::int64_t& stride : leading.strides) stride *= width;
      leading.shape.push_back(width);
      leading.strides.push_back(1);
    }
    return {memory.data(), memory.device(), memory.dtype(), leading.shape, leading.strides};
  }

  const core::DType& type() const { return core::dtype_with_id(core::DType::id_of(dtype())); }
  std::size_t row_bytes() const { return memory_.bytes() / kRoom; }

  std::string encoded(const Numbers& values) const {
    if (type().is_float()) return core::encode_floats(values, type());
    std::string bytes;
    for (const double value : values) {
      const auto word = static_cast<std::int64_t>(value);
      bytes.append(reinterpret_cast<const char*>(&word), type().bytes(1));
    }
    return bytes;
  }

  Buffer memory_;
  Leading leading_;
};

class EngineTensors : public OnDevice {
 protected:
  // Calls `run` on packed rows and i32, and then on other layouts and i64, from the same random numbers.
  void expect_alike(const std::function<Rows()>& run) {
    Rows wanted;
    const std::vector<Leading> layouts{
        {{12}, {1}},
        {{3, 4}, {4, 1}},                 // [batch, sequence]
        {{4, 3}, {7, 1}},                 // the heads of a slice of a fused tensor
        {{2, 3, 1, 2}, {16, 1, 99, 8}}};  // that, with its heads before its tokens
    for (const Leading& each : layouts) {
      const bool is_plain = wanted.empty();
      leading_ = each, even_ = is_plain ? each : each.evenly(), index = is_plain ? i32 : i64;
      random_.seed(5);
      const Rows got = run();
      if (is_plain) wanted = got;
      for (std::size_t i = 0; i < got.size(); ++i)
        EXPECT_TRUE(are_near(got[i], wanted[i], 0))
            << "output " << i << " of " << ::testing::PrintToString(each.shape);
    }
  }

  Spread floats(DType dtype = f32) {
    return {device, dtype, leading_, kWidth, normal_numbers(random_, kTokens * kWidth, 2)};
  }

  Spread even_floats(DType dtype, std::int64_t width) {
    return {device, dtype, even_, width, normal_numbers(random_, kTokens * width, 2)};
  }

  Spread output(DType dtype = f32) const { return {device, dtype, leading_, kWidth}; }
  Spread by_row(DType dtype, std::int64_t width = 0) const { return {device, dtype, even_, width}; }

  Spread integers(DType dtype, std::int64_t width, std::uint64_t below) {
    Numbers values(kTokens * std::max<std::int64_t>(width, 1));
    for (double& value : values) value = static_cast<double>(random_() % below);
    return {device, dtype, even_, width, values};
  }

  DType index = i32;

 private:
  Leading leading_, even_;
  std::mt19937_64 random_;
};

TEST_P(EngineTensors, InRmsnormAndQuantize) {
  const Buffer weight = upload(f32, std::vector<float>(kWidth, 0.7F));
  expect_alike([&]() -> Rows {
    const Spread x = floats(bf16), residual = floats(f32), y = output(f8_e4m3), scales = by_row(f32);
    rmsnorm(runtime, x, weight, y, {.residual = &residual, .scales = &scales});
    rmsnorm(runtime, x, x);
    const Spread q = output(i8), row_scales = by_row(f32), in_blocks = output(f8_e4m3),
                 block_scales = by_row(f32, 1);
    quantize(runtime, x, q, row_scales);
    quantize(runtime, x, in_blocks, block_scales, {.group = ScaleGroup::kBlock});
    return {x.read(), residual.read(),   y.read(),         scales.read(),
            q.read(), row_scales.read(), in_blocks.read(), block_scales.read()};
  });
}

TEST_P(EngineTensors, InSample) {
  expect_alike([&]() -> Rows {
    const Spread logits = floats(), counts = integers(index, kWidth, 3), bitmask = integers(i32, 2, 1U << 31);
    const Spread top_k = integers(index, 0, 20), seed = integers(index, 0, 1000),
                 prompt = integers(i32, 2, 256);
    const Spread tokens = by_row(index), valid = by_row(u8), logprobs = by_row(f32), greedy = by_row(index);
    const Penalties penalties{counts, &prompt, 1.3F, 0.5F, 0.25F};
    sample(runtime, logits, tokens,
           {.top_k = top_k,
            .seed = seed,
            .valid = &valid,
            .logprobs = &logprobs,
            .bitmask = &bitmask,
            .penalties = &penalties});
    sample_greedy(runtime, logits, greedy);
    return {tokens.read(), valid.read(), logprobs.read(), greedy.read()};
  });
}

TEST_P(EngineTensors, InTheOtherSamplers) {
  expect_alike([&]() -> Rows {
    const Spread logits = floats(), top_k = integers(index, 0, 20);
    const Spread noise = by_row(f32, kWidth), probs = output(), masked = output(), raced = by_row(index),
                 drawn = by_row(index);
    exponential(runtime, noise, {.seed = 1});
    sample_with_noise(runtime, logits, noise, raced);
    mask_logits(runtime, logits, masked, top_k);
    softmax(runtime, logits, probs);
    renorm_probs(runtime, probs, probs, {.top_k = top_k});
    sample_probs(runtime, probs, drawn, {.seed = 2});
    return {noise.read(), raced.read(), masked.read(), probs.read(), drawn.read()};
  });
}

TEST_P(EngineTensors, InTopkAndRouting) {
  expect_alike([&]() -> Rows {
    const Spread x = floats(), starts = integers(index, 0, 20), ends = integers(index, 0, 70);
    const Spread values = by_row(f32, 5), indices = by_row(index, 5);
    topk(runtime, x, 5, values, indices, {.starts = &starts, .ends = &ends});
    const Spread logits = even_floats(f32, kWidth), shared = even_floats(f32, 1), weights = by_row(f32, 4),
                 ids = by_row(index, 3), sources = by_row(index, 3);
    moe_route(runtime, logits, 3, weights, ids, {.shared_logits = &shared, .source_rows = &sources});
    return {values.read(), indices.read(), weights.read(), ids.read(), sources.read()};
  });
}

TEST_P(EngineTensors, InSortingByExpert) {
  const Leading flat{{kTokens}, {3}};
  expect_alike([&]() -> Rows {
    const Spread ids = integers(index, 1, 5), weights = even_floats(bf16, 1);
    const Spread entries(device, index, flat, 0), blocks(device, index, flat, 0),
        remaining(device, index, flat, 0);
    const Spread sorted(device, f32, {{kTokens}, {1}}, 0);
    const Buffer totals = poisoned(i64, {2}), live = upload(i64, std::vector<std::int64_t>{1LL << 40});
    const Tensor one_number(live.data(), device, i64, {});
    moe_sort(runtime, ids, 5, entries, blocks, totals,
             {.block_size = 1,
              .weights = &weights,
              .sorted_weights = &sorted,
              .block_remaining = &remaining,
              .live_tokens = &one_number});
    EXPECT_THAT(totals.download<std::int64_t>(), ElementsAre(kTokens, kTokens));
    return {entries.read(), blocks.read(), remaining.read(), sorted.read()};
  });
}

// Each would be a small, legal number if it were cut to 32 bits.
TEST_P(EngineTensors, AreNotCutTo32Bits) {
  constexpr std::int64_t kWraps = (1LL << 32) + 1;
  const Buffer large = upload(i64, std::vector{kWraps});
  const Matrix x(device, f32, {{1, 3, 2}}), masked(device, f32, 1, 3);
  mask_logits(runtime, x, masked, large);
  EXPECT_THAT(masked.rows()[0], ElementsAre(1, 3, 2));

  const Buffer values = poisoned(f32, {1, 1}), indices = poisoned(i64, {1, 1});
  topk(runtime, x, 1, values, indices, {.ends = &large});
  EXPECT_THAT(indices.download<std::int64_t>(), ElementsAre(1));

  const Tensor as_matrix(large.data(), device, i64, {1, 1});
  const Buffer entries = poisoned(i32, {1}), blocks = poisoned(i32, {1}), totals = poisoned(i32, {2});
  moe_sort(runtime, as_matrix, 2, entries, blocks, totals, {.block_size = 1});
  EXPECT_THAT(totals.download<int>(), ElementsAre(0, 1));

  const Buffer draft = upload(f32, std::vector{0.0F, 1.0F}),
               target = upload(f32, std::vector{0.0F, 1.0F, 1.0F, 0.0F});
  const Buffer tokens = poisoned(i64, {1, 2}), emitted = upload(i64, std::vector{kWraps});
  sample_chain(runtime, Tensor(draft.data(), device, f32, {1, 1, 2}), as_matrix,
               Tensor(target.data(), device, f32, {1, 2, 2}), tokens, {.emitted = &emitted});
  EXPECT_THAT(tokens.download<std::int64_t>(), ElementsAre(1, -1));
  EXPECT_THAT(emitted.download<std::int64_t>(), ElementsAre(kWraps));
}

TEST_P(EngineTensors, OfOneElementServeEveryRow) {
  const Matrix x(device, f32, {Numbers(64, 127), Numbers(64, 2), Numbers(64, -3)});
  const Buffer q(device, i8, {3, 64}), scale = poisoned(f32, {1, 1}), y = poisoned(f32, {3, 3});
  const Buffer workspace(device, u8, {kQuantizeWorkspaceBytes});
  quantize(runtime, x, q, scale, {ScaleGroup::kWhole, workspace.as_workspace()});
  const Buffer half = upload(f32, std::vector{0.5F});
  gemm(runtime, q, q, y, {.a_scale = scale, .w_scale = half});
  EXPECT_THAT(y.download<float>(), ElementsAre(516128, 8128, -12192, 8128, 128, -192, -12192, -192, 288));
}

TEST_P(EngineTensors, HaveBiasesInTheModelsTypeOrF32) {
  const Matrix ones(device, bf16, Rows(2, Numbers(8, 1)));
  const Matrix y(device, bf16, 2, 2), wide(device, f32, 2, 2),
      narrow(device, bf16, {{0.5, -2, 0, 0, 0, 0, 0, 9}});
  // In bf16 this bias would be -8.
  const Buffer bias = upload(f32, std::vector{-8.0078125F, 1.0F});
  gemm(runtime, ones, ones, y, {.bias = &bias});
  EXPECT_THAT(y.rows(), Each(ElementsAre(-0.0078125, 9)));
  const Tensor two(narrow.data(), device, bf16, {2}), eight(narrow.data(), device, bf16, {8});
  gemm(runtime, ones, ones, wide, {.bias = &two});
  EXPECT_THAT(wide.rows(), Each(ElementsAre(8.5, 6)));

  const Matrix weights(device, f32, 2, 2), ids(device, i32, 2, 2);
  moe_route(runtime, ones, 2, weights, ids, {.bias = &eight});
  EXPECT_THAT(ids.rows(), Each(ElementsAre(7, 0)));
}

INSTANTIATE_TEST_SUITE_P(On, EngineTensors, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
