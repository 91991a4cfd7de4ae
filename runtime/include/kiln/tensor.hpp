// Devices, borrowed tensors, and a tensor that owns its memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "kiln/error.hpp"

namespace kiln {

using DType = kiln_dtype;

// NOLINTBEGIN(readability-identifier-naming): spelled as in module configs.
inline constexpr DType f8_e4m3{KILN_F8_E4M3, 8, 1}, f8_e4m3fnuz{KILN_F8_E4M3FNUZ, 8, 1};
inline constexpr DType f8_e5m2{KILN_F8_E5M2, 8, 1}, f8_e5m2fnuz{KILN_F8_E5M2FNUZ, 8, 1};
inline constexpr DType f16{KILN_FLOAT, 16, 1}, bf16{KILN_BFLOAT, 16, 1};
inline constexpr DType f32{KILN_FLOAT, 32, 1}, f64{KILN_FLOAT, 64, 1};
inline constexpr DType i8{KILN_INT, 8, 1}, i16{KILN_INT, 16, 1}, i32{KILN_INT, 32, 1}, i64{KILN_INT, 64, 1};
inline constexpr DType u8{KILN_UINT, 8, 1}, u16{KILN_UINT, 16, 1}, u32{KILN_UINT, 32, 1},
    u64{KILN_UINT, 64, 1};
inline constexpr DType boolean{KILN_BOOL, 8, 1};
// NOLINTEND(readability-identifier-naming)

/// A CUstream, cudaStream_t or hipStream_t. Null is the legacy default stream.
using Stream = void*;

struct Device : kiln_device {
  static constexpr Device cpu() noexcept { return {{KILN_DEVICE_CPU, 0}}; }
  static constexpr Device cuda(int index = 0) noexcept { return {{KILN_DEVICE_CUDA, index}}; }
  static constexpr Device hip(int index = 0) noexcept { return {{KILN_DEVICE_HIP, index}}; }

  /// "cuda:N", "hip:N", "cpu", "cpu:wave64" or "cpu:sm_90a"; without a name, the first GPU, else the CPU.
  static Device find(const std::string& name = {}) {
    Device device{};
    detail::check(kiln_device_find(name.c_str(), &device));
    return device;
  }

  kiln_device_info info() const {
    auto info = detail::sized<kiln_device_info>();
    detail::check(kiln_device_describe(*this, &info));
    return info;
  }

  void synchronize(Stream stream = nullptr) const { detail::check(kiln_device_synchronize(*this, stream)); }
};

/// A shape or its strides.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  Dims(const std::vector<std::int64_t>& values) : Dims(std::span(values)) {}
  Dims(std::span<const std::int64_t> values) : size_(values.size()) {
    if (size_ > values_.size()) throw Error(KILN_INVALID_ARGUMENT, "a tensor has at most 8 dimensions");
    std::ranges::copy(values, values_.begin());
  }

  std::size_t size() const noexcept { return size_; }
  const std::int64_t* begin() const noexcept { return values_.data(); }
  const std::int64_t* end() const noexcept { return values_.data() + size_; }
  std::int64_t operator[](std::size_t axis) const noexcept { return values_[axis]; }

 private:
  std::array<std::int64_t, KILN_MAX_RANK> values_{};
  std::size_t size_ = 0;
};

/// A view of memory that the caller owns.
class Tensor {
 public:
  /// Strides count elements. Without them the tensor is packed, row-major.
  Tensor(const void* data, Device device, DType dtype, const Dims& shape, const Dims& strides = {})
      : shape_(shape), strides_(strides) {
    if (strides.size() != 0 && strides.size() != shape.size()) {
      throw Error(KILN_INVALID_ARGUMENT, "a tensor needs one stride for each dimension, or none");
    }
    view_.data = const_cast<void*>(data);
    view_.device = device;
    view_.dtype = dtype;
    point_at_own_dims();
  }

  Tensor(const Tensor& other) noexcept : shape_(other.shape_), strides_(other.strides_), view_(other.view_) {
    point_at_own_dims();
  }

  Tensor& operator=(const Tensor& other) noexcept {
    if (this == &other) return *this;
    shape_ = other.shape_;
    strides_ = other.strides_;
    view_ = other.view_;
    point_at_own_dims();
    return *this;
  }

  void* data() const noexcept { return view_.data; }
  Device device() const noexcept { return {view_.device}; }
  DType dtype() const noexcept { return view_.dtype; }
  const Dims& shape() const noexcept { return shape_; }
  const kiln_tensor& view() const noexcept { return view_; }

 private:
  void point_at_own_dims() noexcept {
    view_.ndim = static_cast<std::int32_t>(shape_.size());
    view_.shape = shape_.begin();
    view_.strides = strides_.size() != 0 ? strides_.begin() : nullptr;
  }

  Dims shape_;
  Dims strides_;
  kiln_tensor view_{};
};

namespace detail {

inline std::size_t bytes_of(DType dtype, const Dims& shape) {
  std::size_t bits = dtype.bits;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bits, extent, &bits)) {
      throw Error(KILN_INVALID_ARGUMENT, "a buffer's shape is negative or too large");
    }
  }
  return (bits / 8) + (bits % 8 != 0 ? 1 : 0);
}

}  // namespace detail

/// A packed tensor that owns its memory, for programs that have no allocator of their own.
class Buffer : public Tensor {
 public:
  Buffer(Device device, DType dtype, const Dims& shape)
      : Buffer(allocate(device, detail::bytes_of(dtype, shape)), device, dtype, shape) {}

  std::size_t bytes() const { return detail::bytes_of(dtype(), shape()); }

  /// Fills the whole buffer, after earlier work on `stream`. Complete on return.
  template <std::ranges::contiguous_range Values>
  void upload(const Values& values, Stream stream = nullptr) {
    if (std::span(values).size_bytes() != bytes()) {
      throw Error(KILN_INVALID_ARGUMENT, "upload: the values and the buffer differ in size");
    }
    detail::check(kiln_device_copy(device(), data(), std::ranges::data(values), bytes(), stream));
  }

  /// All of it, as calls take a workspace.
  std::span<std::byte> as_workspace() const { return {static_cast<std::byte*>(data()), bytes()}; }

  /// Waits for earlier work on `stream`, and reads the whole buffer.
  template <class Element>
  std::vector<Element> download(Stream stream = nullptr) const {
    if (sizeof(Element) * 8 != dtype().bits) {
      throw Error(KILN_INVALID_ARGUMENT, "download: the element type differs in size from the buffer's");
    }
    std::vector<Element> values(bytes() / sizeof(Element));
    detail::check(kiln_device_copy(device(), values.data(), data(), bytes(), stream));
    return values;
  }

 private:
  struct Free {
    Device device;
    void operator()(void* memory) const noexcept { kiln_device_free(device, memory); }
  };
  using Memory = std::unique_ptr<void, Free>;

  Buffer(Memory memory, Device device, DType dtype, const Dims& shape)
      : Tensor(memory.get(), device, dtype, shape), memory_(std::move(memory)) {}

  static Memory allocate(Device device, std::size_t bytes) {
    void* memory = nullptr;
    detail::check(kiln_device_allocate(device, bytes, &memory));
    return {memory, Free{device}};
  }

  Memory memory_;
};

}  // namespace kiln
