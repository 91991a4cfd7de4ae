#pragma once

#include <initializer_list>

#include "runtime/base/args.hpp"
#include "runtime/base/dtype.hpp"
#include "runtime/device/device.hpp"

namespace kiln::core::collectives {

// A packed tensor in another shape. It points into itself, and so cannot be copied.
class Reshaped {
 public:
  Reshaped(void* data, kiln_device device, kiln_dtype dtype, std::initializer_list<std::int64_t> shape);
  Reshaped(const Reshaped&) = delete;
  Reshaped& operator=(const Reshaped&) = delete;

  const kiln_tensor& tensor() const { return tensor_; }
  operator kiln_arg() const { return tensor_arg(tensor_); }

 private:
  std::array<std::int64_t, 3> shape_{};
  kiln_tensor tensor_;
};

// A caller's tensor, which is packed and on the communicator's device. Its checks throw, naming it, and are
// the same whichever path a call takes.
class Operand {
 public:
  Operand(std::string_view name, const kiln_tensor* tensor, const Device& device);

  std::int64_t bytes() const { return dtype.bytes(count); }

  // Both check that it has so many axes.
  std::int64_t extent(int axis) const;
  std::int64_t count_from(int first) const;  // of the elements along the axes from there on

  Reshaped as(std::initializer_list<std::int64_t> shape) const {
    return {data, device_, dtype.dlpack, shape};
  }
  Reshaped as_bytes(std::initializer_list<std::int64_t> shape) const {
    return {data, device_, {KILN_UINT, 8, 1}, shape};
  }

  void expect_summable() const;
  void expect_indices() const;
  void expect_type(std::string_view type) const;
  void expect_count(std::int64_t wanted, std::string_view why) const;
  // It has the other's type, and so many times its elements.
  void expect_like(const Operand& other, std::int64_t times = 1) const;
  // They share no memory, unless the other starts so many bytes into this.
  void expect_apart(const Operand& other, std::int64_t or_at = -1) const;

  std::string_view name;
  const DType& dtype;
  char* data;
  std::int64_t count = 1;

 private:
  std::span<const std::int64_t> shape_;
  kiln_device device_;
};

}  // namespace kiln::core::collectives
