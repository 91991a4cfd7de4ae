#include "tests/kernels/experts/quantized.hpp"

namespace kiln::test {
namespace {

// The row, of its word's eight, that each of AWQ's nibbles holds.
constexpr std::array kAwqRows{0, 2, 4, 6, 1, 3, 5, 7};

// The tensor's elements, where `nibble(expert, row, column, i)` gives nibble i of each.
template <class Nibble>
Numbers words_for(const Operand& tensor, const Nibble& nibble) {
  const Dims& shape = tensor.shape();
  const std::int64_t rows = shape[shape.size() - 2], columns = shape[shape.size() - 1];
  Numbers words(tensor.size());
  for (std::int64_t at = 0; at < tensor.size(); ++at) {
    std::uint32_t word = 0;
    for (int i = 0; i < tensor.dtype().bits / 4; ++i)
      word |= static_cast<std::uint32_t>(nibble(at / columns / rows, at / columns % rows, at % columns, i))
              << (4 * i);
    words[at] = word;
  }
  return words;
}

}  // namespace

Quantized::Quantized(const Runtime& runtime, Device device, const Dims& shape, const Quantization& how,
                     std::int64_t gap)
    : how(how),
      experts(shape.size() == 3 ? shape[0] : 1),
      n(shape[shape.size() - 2]),
      k(shape[shape.size() - 1]),
      groups((k + group_length() - 1) / group_length()),
      runtime_(runtime) {
  const bool is_float = kind() != W4Kind::kInt4;
  const DType scale_type = kind() == W4Kind::kMxfp4 ? u8 : is_float ? f8_e4m3 : how.scale_type;
  draw(scale_type);
  const auto stack = [&](std::int64_t rows, std::int64_t columns) {
    return shape.size() == 3 ? Dims{experts, rows, columns} : Dims{rows, columns};
  };
  const auto by_group = [&](std::int64_t rows) {
    return has_n_last() ? stack(groups, rows) : stack(rows, groups);
  };
  const Dims of_codes = how.format == W4Format::kAwq ? stack(k, n / 8)
                        : has_n_last()               ? stack(k / 8, n)
                                                     : stack(n, k / (is_float ? 2 : 8));
  create(stored_codes, device, is_float ? u8 : i32, of_codes, gap);
  create(stored_scales, device, scale_type, by_group(n), gap);
  const PackedW4Sizes sizes(n, k, kind(), how.group_size);
  create(packed_codes, device, u8, stack(sizes.rows, sizes.row_bytes));
  create(packed_scales, device, scale_type, stack(sizes.groups, sizes.rows));
  if (!is_float && !how.is_symmetric) {
    create(stored_zeros, device, i32, by_group((n + 7) / 8), gap);
    create(packed_zeros, device, u8, packed_scales->shape());
  }
  if (how.is_shuffled) create(order, device, i32, Dims{k});
  store_and_pack();
}

std::int64_t Quantized::group_length() const {
  if (kind() != W4Kind::kInt4) return kind() == W4Kind::kMxfp4 ? 32 : 16;
  return how.group_size != 0 ? how.group_size : k;
}

void Quantized::draw(DType scale_type) {
  std::mt19937_64 random(n + k);
  codes.resize(experts * n * k);
  for (std::uint8_t& code : codes) code = random() % 16;
  zeros.resize(experts * n * groups);
  for (std::uint8_t& zero : zeros) zero = how.is_symmetric ? 8 : random() % 16;
  const double typical = (kind() == W4Kind::kInt4    ? 0.15
                          : kind() == W4Kind::kMxfp4 ? 0.3
                                                     : 80) /
                         std::sqrt(k);
  scales = uniform_numbers(random, zeros.size(), 0.3 * typical, 1.7 * typical);
  if (kind() == W4Kind::kMxfp4) {
    for (double& scale : scales) scale = 127 + std::round(std::log2(scale));
  }
  scales = rounded_to(scale_type, scales);
  for (std::int64_t column = 0; column < k; ++column)
    g_idx.push_back(static_cast<std::int32_t>(column / group_length()));
  if (how.is_shuffled) std::ranges::shuffle(g_idx, random);
}

double Quantized::decode(double code, double zero, double scale) const {
  if (kind() == W4Kind::kInt4) return (code - zero) * scale;
  constexpr std::array kSizes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  const double value = (code < 8 ? 1 : -1) * kSizes[static_cast<int>(code) % 8];
  if (kind() == W4Kind::kNvfp4) return value * scale;
  return scale == 255 ? kNan : std::ldexp(value, static_cast<int>(scale) - 127);
}

double Quantized::weight(std::int64_t row, std::int64_t column) const {
  const std::int64_t group = (row * groups) + g_idx[column];
  return decode(codes[(row * k) + column], zeros[group], scales[group]);
}

Numbers Quantized::dense() const {
  Numbers all(codes.size());
  for (std::int64_t i = 0; i < std::ssize(all); ++i) all[i] = weight(i / k, i % k);
  return all;
}

void Quantized::store_and_pack() {
  using Index = std::int64_t;
  const auto row_in_word = [&](int i) { return how.format == W4Format::kAwq ? kAwqRows[i] : i; };
  stored_codes->write(words_for(*stored_codes, [&](Index expert, Index row, Index column, int i) {
    const auto code = [&](Index of_n, Index of_k) { return codes[(((expert * n) + of_n) * k) + of_k]; };
    if (how.format == W4Format::kAwq) return code((8 * column) + row_in_word(i), row);
    if (has_n_last()) return code(column, (8 * row) + i);
    return code(row, ((kind() == W4Kind::kInt4 ? 8 : 2) * column) + i);
  }));
  if (stored_zeros) {
    stored_zeros->write(words_for(*stored_zeros, [&](Index expert, Index row, Index column, int i) {
      const Index of_n = (8 * (has_n_last() ? column : row)) + row_in_word(i);
      const int zero = of_n < n ? zeros[(((expert * n) + of_n) * groups) + (has_n_last() ? row : column)] : 3;
      return how.format == W4Format::kGptq ? (zero + 15) % 16 : zero;
    }));
  }
  Numbers laid_out = scales;
  for (Index i = 0; has_n_last() && i < std::ssize(scales); ++i)
    laid_out[(((i / groups / n * groups) + (i % groups)) * n) + (i / groups % n)] = scales[i];
  stored_scales->write(laid_out);
  if (order) {
    const Indices columns = order_of_groups(g_idx, how.group_size);
    order->write({columns.begin(), columns.end()});
  }
  pack();
}

}  // namespace kiln::test
