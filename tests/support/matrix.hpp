// Operands with gaps around their rows, which show up a kernel that reads or writes past one.
#pragma once

#include <random>

#include "tests/support/on_device.hpp"

namespace kiln::test {

using Numbers = std::vector<double>;
using Indices = std::vector<std::int32_t>;
using Rows = std::vector<Numbers>;

struct Gaps {
  std::int64_t after_row = 0;  // in elements
  std::int64_t before_first = 0;
};

// For floats, i64, i32, i8 and u8. An integer that does not fit wraps around.
std::string encoded(const Numbers& values, DType dtype);
Numbers decoded(const std::string& bytes, DType dtype);

// A tensor whose rows lie within other memory, which nothing may write.
class GuardedTensor : public Tensor {
 public:
  // The elements, packed. The test fails if anything around them has changed.
  std::string read_bytes() const;

 protected:
  // The memory starts as `surroundings`, and the tensor so many bytes into it.
  GuardedTensor(Device device, DType dtype, const Dims& shape, const Dims& strides, std::size_t first_byte,
                const std::string& surroundings);

  void write_bytes(const std::string& elements) { memory_.upload(image_of(elements)); }

 private:
  GuardedTensor(Buffer memory, DType dtype, const Dims& shape, const Dims& strides, std::size_t first_byte,
                std::string surroundings);

  std::string image_of(const std::string& elements) const;
  std::int64_t row_count() const;
  std::size_t row_size() const { return shape()[shape().size() - 1] * dtype().bits / 8; }
  std::size_t place_of_row(std::int64_t row) const;

  Buffer memory_;
  std::size_t first_byte_;
  std::string surroundings_;
};

// Of floats, i32, i64 or u8. Its gaps hold the largest value there is.
class Matrix : public GuardedTensor {
 public:
  Matrix(Device device, DType dtype, const Rows& rows, Gaps gaps = {});

  // An output, with every byte 0xff: a NaN, or -1.
  Matrix(Device device, DType dtype, std::size_t rows, std::size_t columns, Gaps gaps = {});

  // Each fails the test if a gap has changed.
  std::vector<std::string> row_bytes() const;
  Rows rows() const;
};

// As that type holds them.
Numbers rounded_to(DType dtype, const Numbers& values);

// An odd multiple of the step, up to about `most`.
inline int odd_size(std::mt19937_64& random, int most, int step = 1) {
  return static_cast<int>(random() % (most / step) | 1) * step;
}

Numbers normal_numbers(std::mt19937_64& random, std::size_t count, double deviation = 1);

// Any bits of that type, NaNs and infinities among them.
Numbers arbitrary_numbers(std::mt19937_64& random, std::size_t count, DType dtype = f32);

// Half a last place, and f32's own errors.
double precision_of(DType dtype);

// Each within `relative * |wanted| + absolute`.
::testing::AssertionResult are_near(const Numbers& got, const Numbers& wanted, double relative,
                                    double absolute = 0);

// The norm of the difference, as a share of the norm of `wanted`.
double relative_error(const Numbers& got, const Numbers& wanted);

}  // namespace kiln::test
