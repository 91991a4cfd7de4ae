// Frameworks' arrays as Kiln's tensors, through DLPack.
#pragma once

#include <array>
#include <span>

#include "runtime/python/errors.hpp"

namespace kiln::python {

struct Framework;

// A view of an array's memory, which it keeps alive. It points into itself, so it stays where it is made.
class Array {
 public:
  Array() = default;
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() = default;

  static bool can_view(nb::handle object);

  // `name` is the argument's, for errors.
  void view(nb::handle object, const std::string& name, bool is_written);

  explicit operator bool() const { return framework_ != nullptr; }
  const kiln_tensor& tensor() const { return tensor_; }
  nb::handle object() const { return object_; }
  bool is_on_a_gpu() const {
    return tensor_.device.type != KILN_DEVICE_CPU && tensor_.device.type != KILN_DEVICE_CUDA_HOST &&
           tensor_.device.type != KILN_DEVICE_HIP_HOST;
  }

  // Its framework's, on its device.
  void* current_stream() const;

  bool shares_streams_with(const Array& other) const;

  // Tells autograd, which may have saved the old values.
  void note_write() const;

  // A new array of its framework, on its device. `dtype` is the framework's own, or a name of Kiln's.
  nb::object make_like(std::span<const std::int64_t> shape, nb::handle dtype) const;

 private:
  void view_exported(const std::string& name, bool is_written);
  void check_what_dlpack_leaves_out(const std::string& name) const;

  const Framework* framework_ = nullptr;
  nb::object object_;
  nb::object capsule_;
  kiln_tensor tensor_;
  std::array<std::int64_t, KILN_MAX_RANK> shape_, strides_;
};

// The stream that the caller named, or else the current one for `like`.
void* stream_for(nb::handle named, const Array& like);

// A framework may hand freed memory out again at once, to work that follows on its current stream. So what it
// allocates for a call is safe on no other.
void require_current(void* stream, const Array& like, const char* allocated);

// Makes `workspace` an array of like's framework, and returns an address in it that is aligned as calls ask.
void* allocate_workspace(Array& workspace, const Array& like, std::size_t bytes, void* stream);

}  // namespace kiln::python
