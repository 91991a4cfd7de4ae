// pack_w4 only moves bits, so its results are exact.
#include "tests/kernels/experts/quantized.hpp"

namespace kiln::test {
namespace {

class PackW4 : public OnDevice {
 protected:
  // Decodes every packed weight as docs/formats.md says, and the padding too.
  static void expect_decodes(const Quantized& matrix) {
    const Numbers bytes = matrix.packed_codes->read(), scales = matrix.packed_scales->read();
    const Numbers zeros = matrix.packed_zeros ? matrix.packed_zeros->read() : Numbers(scales.size(), 8);
    const std::int64_t rows = (matrix.n + 63) / 64 * 64, columns = (matrix.k + 63) / 64 * 64;
    const std::int64_t length = matrix.how.group_size == 0 ? columns : matrix.group_length();
    const std::int64_t groups = (columns + length - 1) / length;
    ASSERT_EQ(std::ssize(bytes), matrix.experts * rows * columns / 2);
    ASSERT_EQ(std::ssize(scales), matrix.experts * groups * rows);
    for (std::int64_t i = 0; i < matrix.experts * rows * columns; ++i) {
      const std::int64_t expert = i / columns / rows, n = i / columns % rows, column = i % columns;
      const std::int64_t nibble = (i / 32 * 32) + (column % 8 / 2 * 8) + (column % 32 / 8) + (column % 2 * 4);
      const int code = (static_cast<int>(bytes[nibble / 2]) >> (nibble % 2 * 4)) % 16;
      const std::int64_t group = (((expert * groups) + (column / length)) * rows) + n;
      const std::int64_t source =
          matrix.order && column < matrix.k ? std::llround(matrix.order->values()[column]) : column;
      const bool is_padding = n >= matrix.n || source < 0 || source >= matrix.k;
      ASSERT_EQ(matrix.decode(code, zeros[group], scales[group]),
                is_padding ? 0 : matrix.weight((expert * matrix.n) + n, source))
          << "at " << expert << ", " << n << ", " << column;
    }
  }

  void check(const Dims& shape, const Quantization& how, std::int64_t gap = 0) const {
    SCOPED_TRACE(fmt::format("format {}, groups of {}, rank {}", static_cast<int>(how.format), how.group_size,
                             shape.size()));
    expect_decodes(Quantized(runtime, device, shape, how, gap));
  }

  std::string refusal(const CheckpointW4& from, const PackedW4& to) const {
    return error_of([&] { pack_w4(runtime, from, to); });
  }
};

TEST_P(PackW4, KeepsEveryWeightOfEachIntegerFormatAndPadsWithZeros) {
  for (const std::int32_t group : {32, 64, 128, 0}) {
    check({67, 200}, {W4Format::kGptq, group});
    check({3, 13, 136}, {W4Format::kGptq, group}, 3);
    check({2, 64, 256}, {W4Format::kGptqV2, group, f32});
    check({2, 72, 136}, {W4Format::kAwq, group}, 1);
    check({2, 67, 200}, {W4Format::kPackQuantized, group, bf16}, 5);
    check({1, 8}, {W4Format::kPackQuantized, group, bf16, true});
  }
}

TEST_P(PackW4, KeepsEveryWeightOfEachFloatFormatWhateverTheGroupSize) {
  for (Quantization how : {kMxfp4, kNvfp4}) {
    check({67, 200}, how);
    how.group_size = 16;
    check({3, 13, 160}, how, 3);
  }
}

TEST_P(PackW4, TakesMorePiecesThanItHasThreads) { check({on_gpu() ? 2100 : 300, 4168}, {}); }

// Users store the packed form. If these bytes change, so must kPackedW4Version.
TEST_P(PackW4, WritesTheBytesOfVersion1) {
  static_assert(kPackedW4Version == 1);
  Quantized matrix(runtime, device, {2, 40}, {W4Format::kPackQuantized, 32, bf16});
  matrix.stored_codes->write(
      {0x76543210, 0xfedcba98, 0x01234567, 0x89abcdef, 0x13579bdf, 0, 0, 0, 0, 0x11111111});
  matrix.stored_zeros->write({0x53, 0xa4});
  matrix.stored_scales->write({1, 2, 3, 4});
  matrix.pack();
  Numbers bytes(2048, 0x88), scales(128, 0), zeros(128, 8);
  std::ranges::copy(
      Numbers{0x80, 0xf7, 0x91, 0xe6, 0xa2, 0xd5, 0xb3, 0xc4, 0xc4, 0xb3, 0xd5, 0xa2, 0xe6, 0x91, 0xf7, 0x80,
              0x4f, 0x44, 0x4d, 0x44, 0x4b, 0x44, 0x49, 0x44, 0x47, 0x44, 0x45, 0x44, 0x43, 0x44, 0x41, 0x44},
      bytes.begin());
  for (int i = 0; i < 16; ++i) bytes[32 + i] = 0, bytes[48 + i] = i % 2 == 0 ? 0xa1 : 0xaa;
  scales[0] = 1, scales[64] = 2, scales[1] = 3, scales[65] = 4;
  zeros[0] = 3, zeros[64] = 4, zeros[1] = 5, zeros[65] = 10;
  EXPECT_EQ(matrix.packed_codes->read(), bytes);
  EXPECT_EQ(matrix.packed_scales->read(), scales);
  EXPECT_EQ(matrix.packed_zeros->read(), zeros);
}

TEST_P(PackW4, AddsOneToEachOfGptqsZerosWithNoCarry) {
  Quantized matrix(runtime, device, {8, 8}, {});
  matrix.stored_zeros->write({0xf70fe0ff});
  matrix.pack();
  const Numbers zeros = matrix.packed_zeros->read();
  EXPECT_THAT(row_in(zeros, 0, 8), ElementsAre(0, 0, 1, 15, 0, 1, 8, 0));
}

TEST_P(PackW4, GathersColumnsByTheirOrder) {
  check({67, 200}, {.is_shuffled = true});
  check({2, 72, 200}, {W4Format::kPackQuantized, 128, bf16, true, true});
}

TEST_P(PackW4, TakesAnOrderThatNamesNoColumnAsPadding) {
  Quantized matrix(runtime, device, {16, 72}, {.is_shuffled = true});
  Numbers order = matrix.order->values();
  order[0] = -1, order[9] = 72, order[40] = INT32_MAX, order[71] = INT32_MIN;
  matrix.order->write(order);
  matrix.pack();
  expect_decodes(matrix);
}

TEST_P(PackW4, WritesToAnyAddress) {
  const Quantized matrix(runtime, device, {16, 72}, kSymmetric);
  const Operand memory(device, u8, {matrix.packed_codes->size() + 1});
  const Tensor odd(static_cast<char*>(memory.data()) + 1, device, u8, matrix.packed_codes->shape());
  pack_w4(runtime, matrix.checkpoint(), {odd, *matrix.packed_scales});
  EXPECT_EQ(memory.read_bytes(), '\xff' + matrix.packed_codes->read_bytes());
}

TEST_P(PackW4, NamesWhatDoesNotFitTheFormat) {
  const Quantized matrix(runtime, device, {16, 256}, {}), floats(runtime, device, {16, 256}, kMxfp4);
  const auto changed = [&](const Quantized& of, const std::function<void(CheckpointW4&)>& change) {
    CheckpointW4 from = of.checkpoint();
    change(from);
    return refusal(from, of.packed());
  };
  for (const std::int32_t group : {-1, 16, 48, 256})
    EXPECT_THAT(changed(matrix, [&](auto& from) { from.group_size = group; }),
                mentions(fmt::format("group_size = {}", group)));
  EXPECT_THAT(changed(matrix, [](auto& from) { from.group_size = 64; }),
              mentions("'scales' has 8", "needs 4"));
  EXPECT_THAT(changed(matrix, [](auto& from) { from.format = W4Format{6}; }),
              mentions("'format'", "gptq_v2", "nvfp4"));
  EXPECT_THAT(changed(matrix, [](auto& from) { from.format = W4Format::kAwq; }), mentions("'scales'"));
  EXPECT_THAT(changed(matrix, [](auto& from) { from.format = W4Format::kMxfp4; }), mentions("C == u8"));
  EXPECT_THAT(changed(floats, [](auto& from) { from.format = W4Format::kNvfp4; }), mentions("S == f8_e4m3"));
  const Operand order(device, i32, {256}), short_order(device, i32, {128}), odd(device, u8, {16, 126});
  EXPECT_THAT(changed(floats, [&](auto& from) { from.order = &order; }), mentions("has(order)", "mxfp4"));
  EXPECT_THAT(changed(matrix, [&](auto& from) { from.order = &short_order; }),
              mentions("'order' has 128", "needs 256"));
  EXPECT_THAT(refusal({W4Format::kMxfp4, odd, *floats.stored_scales}, floats.packed()),
              mentions("K % 8 == 0"));
  EXPECT_THAT(refusal(floats.checkpoint(), {odd, *floats.packed_scales}),
              mentions("'packed' has 16", "needs 64"));
}

TEST_P(PackW4, NeverDropsZeros) {
  const Quantized matrix(runtime, device, {16, 256}, {});
  const PackedW4 without{*matrix.packed_codes, *matrix.packed_scales};
  CheckpointW4 from = matrix.checkpoint();
  EXPECT_THAT(refusal(from, without), mentions("has(packed_zeros)"));
  from.zeros = nullptr;
  EXPECT_THAT(refusal(from, without), mentions("has(zeros)", "format_gptq"));
  EXPECT_THAT(refusal(from, matrix.packed()), mentions("has(zeros)"));
}

INSTANTIATE_TEST_SUITE_P(On, PackW4, every_device(), name_of);

TEST(OrderOfGroups, SortsStablyAndLetsTheLastGroupBeShort) {
  Indices g_idx{2, 2}, wanted(66);
  for (int i = 0; i < 64; ++i)
    g_idx.push_back(1 - (i % 2)), wanted[i] = i < 32 ? 3 + (2 * i) : 2 + (2 * (i - 32));
  wanted[64] = 0, wanted[65] = 1;
  EXPECT_EQ(order_of_groups(g_idx, 32), wanted);
  EXPECT_THAT(order_of_groups(Indices(3, 0), 0), ElementsAre(0, 1, 2));
  EXPECT_THAT(order_of_groups({}, 0), IsEmpty());
}

TEST(OrderOfGroups, NamesTheGroupThatIsBroken) {
  const auto refusal = [](std::int32_t column, std::int32_t group, std::int32_t group_size = 32) {
    Indices g_idx(72);
    for (int i = 0; i < 72; ++i) g_idx[i] = i / 32;
    g_idx[column] = group;
    return error_of([&] { order_of_groups(g_idx, group_size); });
  };
  EXPECT_THAT(refusal(0, 1), mentions("'g_idx'", "group 0 31 columns", "must have 32"));
  EXPECT_THAT(refusal(71, 1), mentions("group 1 33 columns"));
  EXPECT_THAT(refusal(71, INT32_MAX), mentions("group 2 7 columns", "must have 8"));
  EXPECT_THAT(refusal(5, -1), mentions("group -1", "must have 0"));
  EXPECT_THAT(refusal(0, 0, 0), mentions("group 0 32 columns", "must have 72"));
  EXPECT_THAT(refusal(0, 0, -1), mentions("'group_size' is -1", "0 for the whole row"));
}

}  // namespace
}  // namespace kiln::test
