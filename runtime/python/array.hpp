// Frameworks' arrays as Kiln's tensors, through DLPack.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>

#include "runtime/python/errors.hpp"

namespace kiln::python {

struct Framework;

constexpr std::size_t kWorkspaceAlignment = 256;

// A view of an array's memory, which it keeps alive. It points into itself, so it stays where it is made.
class Array {
 public:
  Array() = default;
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() = default;

  static bool can_view(nb::handle object);

  // Learns its framework and its device, which is all that choosing a stream takes. `name` is the argument's,
  // for errors, and must outlive this.
  void open(nb::handle object, const char* name, bool is_written);

  // Both that and `tensor`, for an array whose contents do not matter.
  void view(nb::handle object, const char* name, bool is_written);

  explicit operator bool() const { return framework_ != nullptr; }
  // Whole only after `view` or `place`.
  const kiln_tensor& tensor() const { return tensor_; }
  nb::handle object() const { return object_; }
  bool is_on_a_gpu() const {
    return tensor_.device.type != KILN_DEVICE_CPU && tensor_.device.type != KILN_DEVICE_CUDA_HOST &&
           tensor_.device.type != KILN_DEVICE_HIP_HOST;
  }

  // Its framework's, on its device; the default stream for a framework that does not say.
  void* current_stream() const;

  // A new array of its framework, on its device. `dtype` is the framework's own, or a name of Kiln's.
  nb::object make_like(std::span<const std::int64_t> shape, nb::handle dtype) const;

  // From its framework's generator, as a number or an array on the device; None if that is for the library to
  // draw.
  nb::object draw_seed(void* stream, bool is_current) const;

  // Where a call runs: `like` is the array whose framework allocates for it.
  struct Place {
    const Array* like;
    void* stream;
  };

  // Chooses the stream, unless the caller has named it, and has each array's producer make it wait for the
  // producer's own work. It passes over those that are not open, and `like` is null if none is. Autograd is
  // told of the writes only if the call will run.
  static Place place(std::span<Array> arrays, nb::handle named_stream, bool will_run = true);

  // Something that owns its memory, even once the array itself has been given other memory.
  nb::object owner();

 private:
  void check_what_dlpack_leaves_out() const;
  void take_export(std::optional<void*> stream = std::nullopt);
  void keep_extents();
  bool shares_streams_with(const Array& other) const;
  void hand_over(const Place& place, bool is_named);
  [[noreturn]] void refuse(const std::string& why) const;

  const Framework* framework_ = nullptr;
  const char* name_ = nullptr;
  bool is_written_ = false;
  bool is_viewed_ = false;
  bool has_current_stream_ = false;  // on which all its producer's work is ordered
  nb::object object_;
  nb::object capsule_;
  kiln_tensor tensor_;
  std::array<std::int64_t, KILN_MAX_RANK> shape_, strides_;
};

// Of PyTorch's or CuPy's stream, or of the handle itself.
void* handle_of(nb::handle stream);

// A framework may hand freed memory out again at once, to work that follows on its current stream. So what it
// allocates for a call is safe on no other.
void require_current(const Array::Place& place, const char* allocated);

// Makes `workspace` an array of the call's framework, and returns an address in it that is aligned as calls
// ask.
void* allocate_workspace(Array& workspace, const Array::Place& place, std::size_t bytes);

}  // namespace kiln::python
