#include "tests/support/matrix.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "runtime/base/host_floats.hpp"

namespace kiln::test {
namespace {

// Integers stop at the largest i32, so that infinity stands for the largest value of any type.
std::string saturated(Numbers values, DType dtype) {
  if (!core::dtype_of(dtype).is_float()) {
    for (double& value : values) value = std::min<double>(value, INT32_MAX);
  }
  return encoded(values, dtype);
}

std::string poisoned_rows(DType dtype, std::size_t rows, std::size_t columns, Gaps gaps) {
  std::string image = saturated(Numbers(gaps.before_first, HUGE_VAL), dtype);
  const std::string gap = saturated(Numbers(gaps.after_row, HUGE_VAL), dtype);
  for (std::size_t row = 0; row < rows; ++row) image.append(columns * dtype.bits / 8, '\xff').append(gap);
  return image;
}

}  // namespace

std::string encoded(const Numbers& values, DType dtype) {
  if (core::dtype_of(dtype).is_float()) return core::encode_floats(values, core::dtype_of(dtype));
  std::string bytes;
  for (const double value : values) {
    const auto integer = static_cast<std::int64_t>(value);
    bytes.append(reinterpret_cast<const char*>(&integer), dtype.bits / 8);
  }
  return bytes;
}

Numbers decoded(const std::string& bytes, DType dtype) {
  if (core::dtype_of(dtype).is_float()) return core::decode_floats(bytes, core::dtype_of(dtype));
  const int unused_bits = dtype.code == KILN_INT ? 64 - dtype.bits : 0;
  Numbers values;
  for (std::size_t i = 0; i < bytes.size(); i += dtype.bits / 8) {
    std::int64_t integer = 0;
    std::memcpy(&integer, &bytes[i], dtype.bits / 8);
    values.push_back(static_cast<double>(integer << unused_bits >> unused_bits));
  }
  return values;
}

GuardedTensor::GuardedTensor(Buffer memory, DType dtype, const Dims& shape, const Dims& strides,
                             std::size_t first_byte, std::string surroundings)
    : Tensor(static_cast<char*>(memory.data()) + first_byte, memory.device(), dtype, shape, strides),
      memory_(std::move(memory)),
      first_byte_(first_byte),
      surroundings_(std::move(surroundings)) {
  memory_.upload(surroundings_);
}

GuardedTensor::GuardedTensor(Device device, DType dtype, const Dims& shape, const Dims& strides,
                             std::size_t first_byte, const std::string& surroundings)
    : GuardedTensor(Buffer(device, u8, {std::ssize(surroundings)}), dtype, shape, strides, first_byte,
                    surroundings) {}

std::int64_t GuardedTensor::row_count() const {
  return std::accumulate(shape().begin(), shape().end() - 1, std::int64_t{1}, std::multiplies());
}

std::size_t GuardedTensor::place_of_row(std::int64_t row) const {
  std::int64_t place = 0;
  for (std::size_t axis = shape().size() - 1; axis-- > 0; row /= shape()[axis])
    place += row % shape()[axis] * view().strides[axis];
  return first_byte_ + (place * dtype().bits / 8);
}

std::string GuardedTensor::image_of(const std::string& elements) const {
  std::string image = surroundings_;
  for (std::int64_t row = 0, rows = row_count(); row < rows; ++row)
    std::copy_n(&elements[row * row_size()], row_size(), &image[place_of_row(row)]);
  return image;
}

std::string GuardedTensor::read_bytes() const {
  const std::vector<char> image = memory_.download<char>();
  std::string elements;
  for (std::int64_t row = 0, rows = row_count(); row < rows; ++row)
    elements.append(image.data() + place_of_row(row), row_size());
  EXPECT_TRUE(std::string_view(image.data(), image.size()) == image_of(elements))
      << "something was written around the rows";
  return elements;
}

Matrix::Matrix(Device device, DType dtype, std::size_t rows, std::size_t columns, Gaps gaps)
    : GuardedTensor(device, dtype, {static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns)},
                    {static_cast<std::int64_t>(columns) + gaps.after_row, 1},
                    gaps.before_first * dtype.bits / 8, poisoned_rows(dtype, rows, columns, gaps)) {}

Matrix::Matrix(Device device, DType dtype, const Rows& rows, Gaps gaps)
    : Matrix(device, dtype, rows.size(), rows.front().size(), gaps) {
  std::string elements;
  for (const Numbers& row : rows) elements += saturated(row, dtype);
  write_bytes(elements);
}

std::vector<std::string> Matrix::row_bytes() const {
  const std::string elements = read_bytes();
  const std::size_t size = shape()[1] * dtype().bits / 8;
  std::vector<std::string> rows(shape()[0]);
  for (std::size_t row = 0; row < rows.size(); ++row) rows[row] = elements.substr(row * size, size);
  return rows;
}

Rows Matrix::rows() const {
  Rows rows;
  for (const std::string& bytes : row_bytes()) rows.push_back(decoded(bytes, dtype()));
  return rows;
}

Numbers rounded_to(DType dtype, const Numbers& values) { return decoded(saturated(values, dtype), dtype); }

Numbers normal_numbers(std::mt19937_64& random, std::size_t count, double deviation) {
  std::normal_distribution<double> distribution(0, deviation);
  Numbers values(count);
  for (double& value : values) value = distribution(random);
  return values;
}

Numbers arbitrary_numbers(std::mt19937_64& random, std::size_t count, DType dtype) {
  std::string bytes(count * dtype.bits / 8, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  Numbers values = decoded(bytes, dtype);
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
