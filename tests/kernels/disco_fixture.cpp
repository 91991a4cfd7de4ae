#include "tests/kernels/disco_fixture.hpp"

#include <cmath>
#include <numeric>

namespace kiln::test {
namespace {

std::int64_t product_of(std::span<const std::int64_t> extents) {
  return std::reduce(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies());
}

// Calls `visit(place in x, place in y, value)`.
template <class Visit>
void for_each_term(const kiln_disco_psi& psi, std::size_t channels, const Visit& visit) {
  const int stride = psi.nlon_in / psi.nlon_out;
  for (std::size_t channel = 0; channel < channels; ++channel) {
    for (std::size_t i = 0; i < psi.count; ++i) {
      const std::size_t x_row = (channel * psi.nlat_in) + (psi.col[i] / psi.nlon_in);
      const std::size_t y_row = (((channel * psi.kernel_size) + psi.ker[i]) * psi.nlat_out) + psi.row[i];
      for (int p = 0; p < psi.nlon_out; ++p)
        visit((x_row * psi.nlon_in) + ((psi.col[i] + (stride * p)) % psi.nlon_in), (y_row * psi.nlon_out) + p,
              psi.val[i]);
    }
  }
}

Matrix matrix_for(Device device, DType dtype, const Shape& shape, const Numbers& values, Gaps gaps,
                  int packed) {
  const std::int64_t width = product_of(std::span(shape).last(packed));
  if (values.empty())
    return {device, dtype, static_cast<std::size_t>(product_of(shape) / width),
            static_cast<std::size_t>(width), gaps};
  Rows rows;
  for (auto first = values.begin(); first != values.end(); first += width)
    rows.emplace_back(first, first + width);
  return {device, dtype, rows, gaps};
}

Shape strides_for(const Shape& shape, Gaps gaps, int packed) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size() - 1; axis > 0; --axis)
    strides[axis - 1] = (strides[axis] * shape[axis]) + (axis + packed == shape.size() ? gaps.after_row : 0);
  return strides;
}

}  // namespace

Numbers contracted(const kiln_disco_psi& psi, const Numbers& x) {
  const std::size_t channels = x.size() / psi.nlat_in / psi.nlon_in;
  Numbers y(channels * psi.kernel_size * psi.nlat_out * psi.nlon_out);
  for_each_term(psi, channels,
                [&](std::size_t in_x, std::size_t in_y, double value) { y[in_y] += value * x[in_x]; });
  return y;
}

Numbers contracted_by_adjoint(const kiln_disco_psi& psi, const Numbers& grad_y) {
  const std::size_t channels = grad_y.size() / psi.kernel_size / psi.nlat_out / psi.nlon_out;
  Numbers grad_x(channels * psi.nlat_in * psi.nlon_in);
  for_each_term(psi, channels, [&](std::size_t in_x, std::size_t in_y, double value) {
    grad_x[in_x] += value * grad_y[in_y];
  });
  return grad_x;
}

Field::Field(Device device, DType dtype, const Shape& shape, const Numbers& values, Gaps gaps, int packed)
    : matrix_(matrix_for(device, dtype, shape, values, gaps, packed)),
      tensor_(matrix_.data(), device, dtype, shape, strides_for(shape, gaps, packed)) {}

Numbers Field::read() const {
  Numbers values;
  for (const Numbers& row : matrix_.rows()) values.insert(values.end(), row.begin(), row.end());
  return values;
}

void DiscoFixture::SetUp() {
  OnDevice::SetUp();
  if (!IsSkipped()) skip_unless_served("disco_mix");
}

std::vector<DType> DiscoFixture::types() const {
  if (!on_gpu()) return {on_hopper() ? bf16 : f32};
  return on_hopper() ? std::vector{bf16, f16} : std::vector{f32, bf16};
}

Numbers DiscoFixture::numbers_for(const Shape& shape) {
  return rounded_to(f16, rounded_to(bf16, normal_numbers(random, product_of(shape))));
}

void DiscoFixture::expect_close(const Numbers& got, const Numbers& wanted, DType dtype) {
  const double limit = dtype.bits == 32 ? 1e-5 : dtype.code == KILN_BFLOAT ? 1e-2 : 2e-3;
  const double largest = std::abs(std::ranges::max(wanted, {}, [](double value) { return std::abs(value); }));
  EXPECT_TRUE(are_near(got, wanted, 0, limit * largest));
  if (largest > 0) {
    EXPECT_LE(relative_error(got, wanted), limit);
  }
}

std::vector<Place> disco_places() {
  return {{"cpu", "portable"},
          {"cpu:sm_90a", "hopper"},
          {"cuda", "portable"},
          {"cuda", "hopper"},
          {"hip", "portable"}};
}

}  // namespace kiln::test
