#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>

#include "kiln/kiln.h"
#include "runtime/base/args.hpp"
#include "runtime/base/dtype.hpp"

namespace kiln::core::disco {

// A part of a tensor, with other axes. It points into itself, and so cannot be copied.
class View {
 public:
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;
  };

  // `offset` and the strides count elements.
  View(const kiln_tensor& whole, std::int64_t offset, std::initializer_list<Axis> axes) : tensor_(whole) {
    std::ranges::transform(axes, shape_.begin(), &Axis::extent);
    std::ranges::transform(axes, strides_.begin(), &Axis::stride);
    tensor_.ndim = static_cast<std::int32_t>(axes.size());
    tensor_.shape = shape_.data();
    tensor_.strides = strides_.data();
    tensor_.byte_offset += bytes_of(offset, whole.dtype);
  }

  View(const View&) = delete;
  View& operator=(const View&) = delete;

  kiln_arg arg() const { return tensor_arg(tensor_); }

 private:
  std::array<std::int64_t, KILN_MAX_RANK> shape_{};
  std::array<std::int64_t, KILN_MAX_RANK> strides_{};
  kiln_tensor tensor_;
};

inline std::int64_t stride_of(const kiln_tensor& tensor, int axis) {
  if (tensor.strides != nullptr) return tensor.strides[axis];
  std::int64_t stride = 1;
  while (++axis < tensor.ndim) stride *= tensor.shape[axis];
  return stride;
}

}  // namespace kiln::core::disco
