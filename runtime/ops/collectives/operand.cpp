#include "runtime/ops/collectives/operand.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "runtime/base/error.hpp"

namespace kiln::core::collectives {
namespace {

constexpr std::int64_t kMostElements = std::int64_t{1} << 44;

const DType& dtype_given(std::string_view name, const kiln_tensor* tensor) try {
  if (tensor == nullptr) fail(KILN_INVALID_ARGUMENT, "it is missing");
  return dtype_of(tensor->dtype);
} catch (const Error& error) {
  fail_in(fmt::format("'{}'", name), error);
}

}  // namespace

Reshaped::Reshaped(void* data, kiln_device device, kiln_dtype dtype,
                   std::initializer_list<std::int64_t> shape)
    : tensor_{data, device, static_cast<std::int32_t>(shape.size()), dtype, shape_.data(), nullptr, 0} {
  std::ranges::copy(shape, shape_.begin());
}

Operand::Operand(std::string_view name, const kiln_tensor* tensor, const Device& device)
    : name(name),
      dtype(dtype_given(name, tensor)),
      data(static_cast<char*>(tensor->data)),
      device_(device.facts().id) {
  if (!device.holds(*tensor)) {
    fail(KILN_INVALID_ARGUMENT, "'{}' is on {}, but the communicator is on {}", name,
         describe_device(tensor->device), device.facts().name);
  }
  if (tensor->ndim < 0 || tensor->ndim > KILN_MAX_RANK || (tensor->shape == nullptr && tensor->ndim > 0))
    fail(KILN_INVALID_ARGUMENT, "'{}' has {} dimensions or a null shape", name, tensor->ndim);
  shape_ = {tensor->shape, static_cast<std::size_t>(tensor->ndim)};
  bool is_packed = true;
  for (std::int64_t axis = tensor->ndim, bound = 1; axis-- > 0; count *= shape_[axis]) {
    if (shape_[axis] < 0 || shape_[axis] > kMostElements / bound)
      fail(KILN_INVALID_ARGUMENT, "'{}' has shape {}, which is negative or too large", name, shape_);
    bound *= std::max<std::int64_t>(shape_[axis], 1);
    is_packed &= tensor->strides == nullptr || tensor->strides[axis] == count || shape_[axis] == 1;
  }
  if (count == 0) return;
  if (!is_packed) {
    fail(KILN_INVALID_ARGUMENT,
         "'{}' has shape {} and strides {}, but must be packed; pass a contiguous copy", name, shape_,
         std::span(tensor->strides, shape_.size()));
  }
  if (data == nullptr) fail(KILN_INVALID_ARGUMENT, "'{}' has elements, but its data pointer is null", name);
  data += tensor->byte_offset;
  if (reinterpret_cast<std::uintptr_t>(data) % dtype.bytes(1) != 0)
    fail(KILN_INVALID_ARGUMENT, "'{}' is not aligned to its {}-byte elements", name, dtype.bytes(1));
}

std::int64_t Operand::extent(int axis) const {
  if (axis >= std::ssize(shape_))
    fail(KILN_INVALID_ARGUMENT, "'{}' has shape {}, but needs at least {} dimensions", name, shape_,
         axis + 1);
  return shape_[axis];
}

std::int64_t Operand::count_from(int first) const {
  extent(first - 1);
  return std::reduce(shape_.begin() + first, shape_.end(), std::int64_t{1}, std::multiplies());
}

void Operand::expect_summable() const {
  if (dtype.name != "bf16" && dtype.name != "f16" && dtype.name != "f32")
    fail(KILN_INVALID_ARGUMENT, "'{}' has type {}; it must be one of bf16, f16, f32", name, dtype.name);
}

void Operand::expect_indices() const {
  if (dtype.name != "i32" && dtype.name != "i64")
    fail(KILN_INVALID_ARGUMENT, "'{}' has type {}; it must be one of i32, i64", name, dtype.name);
}

void Operand::expect_type(std::string_view type) const {
  if (dtype.name != type)
    fail(KILN_INVALID_ARGUMENT, "'{}' has type {}; it must be {}", name, dtype.name, type);
}

void Operand::expect_count(std::int64_t wanted, std::string_view why) const {
  if (count != wanted)
    fail(KILN_INVALID_ARGUMENT, "'{}' has shape {}; it must have {} elements, {}", name, shape_, wanted, why);
}

void Operand::expect_like(const Operand& other, std::int64_t times) const {
  expect_type(other.dtype.name);
  if (count != times * other.count) {
    expect_count(times * other.count,
                 times == 1 ? fmt::format("as '{}' has", other.name)
                            : fmt::format("those of '{}' for each of {} ranks", other.name, times));
  }
}

void Operand::expect_apart(const Operand& other, std::int64_t or_at) const {
  const auto distance = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(other.data) -
                                                  reinterpret_cast<std::uintptr_t>(data));
  if (count == 0 || other.count == 0 || distance >= bytes() || distance <= -other.bytes()) return;
  if (or_at < 0 || distance != or_at) fail(KILN_INVALID_ARGUMENT, "'{}' and '{}' overlap", name, other.name);
}

}  // namespace kiln::core::collectives
