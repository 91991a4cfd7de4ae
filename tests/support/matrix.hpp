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

// Of floats, i32, i64 or u8. Its gaps hold the largest value there is.
class Matrix : public Tensor {
 public:
  Matrix(Device device, DType dtype, const Rows& rows, Gaps gaps = {});

  // An output, with every byte 0xff: a NaN, or -1.
  Matrix(Device device, DType dtype, std::size_t rows, std::size_t columns, Gaps gaps = {});

  // Each fails the test if a gap has changed.
  std::vector<std::string> row_bytes() const;
  Rows rows() const;

 private:
  Matrix(Buffer memory, DType dtype, std::size_t rows, std::size_t columns, Gaps gaps);

  void upload(const std::vector<std::string>& rows);
  std::string image_of(const std::vector<std::string>& rows) const;

  Buffer memory_;
  Gaps gaps_;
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
