#include "tests/support/matrix.hpp"

#include <cmath>
#include <cstring>

#include "runtime/base/host_floats.hpp"

namespace kiln::test {
namespace {

std::string encode(const Numbers& values, DType dtype) {
  if (core::dtype_of(dtype).is_float()) return core::encode_floats(values, core::dtype_of(dtype));
  std::string bytes;
  for (const double value : values) {
    const auto integer = static_cast<std::int64_t>(std::min<double>(value, INT32_MAX));
    bytes.append(reinterpret_cast<const char*>(&integer), dtype.bits / 8);
  }
  return bytes;
}

Numbers decode(const std::string& bytes, DType dtype) {
  if (core::dtype_of(dtype).is_float()) return core::decode_floats(bytes, core::dtype_of(dtype));
  Numbers values;
  for (std::size_t i = 0; i < bytes.size(); i += dtype.bits / 8) {
    std::int64_t integer = 0;
    std::memcpy(&integer, &bytes[i], dtype.bits / 8);
    values.push_back(static_cast<double>(dtype.bits == 32 ? static_cast<std::int32_t>(integer) : integer));
  }
  return values;
}

Buffer memory_for(Device device, DType dtype, std::size_t rows, std::size_t columns, Gaps gaps) {
  const std::size_t elements = gaps.before_first + (rows * (columns + gaps.after_row));
  return {device, u8, {static_cast<std::int64_t>(elements * dtype.bits / 8)}};
}

}  // namespace

Matrix::Matrix(Buffer memory, DType dtype, std::size_t rows, std::size_t columns, Gaps gaps)
    : Tensor(static_cast<char*>(memory.data()) + (gaps.before_first * dtype.bits / 8), memory.device(), dtype,
             {static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns)},
             {static_cast<std::int64_t>(columns) + gaps.after_row, 1}),
      memory_(std::move(memory)),
      gaps_(gaps) {}

Matrix::Matrix(Device device, DType dtype, std::size_t rows, std::size_t columns, Gaps gaps)
    : Matrix(memory_for(device, dtype, rows, columns, gaps), dtype, rows, columns, gaps) {
  upload(std::vector(rows, std::string(columns * dtype.bits / 8, '\xff')));
}

Matrix::Matrix(Device device, DType dtype, const Rows& rows, Gaps gaps)
    : Matrix(device, dtype, rows.size(), rows.front().size(), gaps) {
  std::vector<std::string> bytes(rows.size());
  std::ranges::transform(rows, bytes.begin(), [&](const Numbers& row) { return encode(row, dtype); });
  upload(bytes);
}

std::string Matrix::image_of(const std::vector<std::string>& rows) const {
  std::string image = encode(Numbers(gaps_.before_first, HUGE_VAL), dtype());
  const std::string gap = encode(Numbers(gaps_.after_row, HUGE_VAL), dtype());
  for (const std::string& row : rows) image.append(row).append(gap);
  return image;
}

void Matrix::upload(const std::vector<std::string>& rows) { memory_.upload(image_of(rows)); }

std::vector<std::string> Matrix::row_bytes() const {
  const std::vector<char> all = memory_.download<char>();
  const std::int64_t size = dtype().bits / 8;
  std::vector<std::string> rows;
  rows.reserve(shape()[0]);
  for (std::int64_t row = 0; row < shape()[0]; ++row)
    rows.emplace_back(all.data() + ((gaps_.before_first + (row * view().strides[0])) * size),
                      shape()[1] * size);
  EXPECT_TRUE(std::ranges::equal(all, image_of(rows))) << "something was written between the rows";
  return rows;
}

Rows Matrix::rows() const {
  Rows rows;
  for (const std::string& bytes : row_bytes()) rows.push_back(decode(bytes, dtype()));
  return rows;
}

Numbers rounded_to(DType dtype, const Numbers& values) { return decode(encode(values, dtype), dtype); }

Numbers normal_numbers(std::mt19937_64& random, std::size_t count, double deviation) {
  std::normal_distribution<double> distribution(0, deviation);
  Numbers values(count);
  for (double& value : values) value = distribution(random);
  return values;
}

Numbers arbitrary_numbers(std::mt19937_64& random, std::size_t count, DType dtype) {
  std::string bytes(count * dtype.bits / 8, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  Numbers values = decode(bytes, dtype);
  if (!core::dtype_of(dtype).is_float()) return values;
  for (const double odd : {HUGE_VAL, -HUGE_VAL, std::nan(""), 0.0, -0.0}) {
    if (random() % 2 == 0) values[random() % count] = odd;
  }
  return values;
}

double precision_of(DType dtype) {
  if (dtype.bits == 8) return dtype.code == KILN_F8_E5M2 ? 0x1.001p-3 : 0x1.001p-4;
  return dtype.bits == 32 ? 2e-6 : std::ldexp(1.01, dtype.code == KILN_BFLOAT ? -8 : -11);
}

::testing::AssertionResult are_near(const Numbers& got, const Numbers& wanted, double relative,
                                    double absolute) {
  if (got.size() != wanted.size()) return ::testing::AssertionFailure() << "the sizes differ";
  for (std::size_t i = 0; i < got.size(); ++i) {
    const bool is_near = std::isfinite(wanted[i]) &&
                         std::abs(got[i] - wanted[i]) <= (relative * std::abs(wanted[i])) + absolute;
    if (got[i] != wanted[i] && !is_near)
      return ::testing::AssertionFailure()
             << "element " << i << " is " << got[i] << ", and should be " << wanted[i];
  }
  return ::testing::AssertionSuccess();
}

double relative_error(const Numbers& got, const Numbers& wanted) {
  if (got.size() != wanted.size()) return HUGE_VAL;
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    errors += (got[i] - wanted[i]) * (got[i] - wanted[i]);
    squares += wanted[i] * wanted[i];
  }
  return errors == 0 ? 0 : std::sqrt(errors / squares);
}

}  // namespace kiln::test
