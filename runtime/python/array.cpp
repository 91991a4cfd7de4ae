#include "runtime/python/array.hpp"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>
#include <vector>

namespace kiln::python {
namespace {

const DLPackExchangeAPI* exchange_api_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* header =
      static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api != nullptr && api->dltensor_from_py_object_no_sync != nullptr ? api : nullptr;
}

}  // namespace

struct Framework {
  explicit Framework(nb::handle type)
      : api(exchange_api_of(type)),
        adapter(nb::module_::import_("kiln._frameworks").attr("adapter_for")(type)),
        has_memory(nb::cast<bool>(adapter.attr("has_memory")(type))),
        is_known(nb::cast<bool>(adapter.attr("is_known"))),
        is_negated(nb::getattr(type, "is_neg", nb::none())),
        is_recording(adapter.attr("is_recording")),
        note_write(adapter.attr("note_write")),
        draw_seed(adapter.attr("draw_seed")) {
    for (const nb::handle sign : adapter.attr("signs_of_tracing"))
      signs_of_tracing.push_back(nb::borrow(sign));
  }

  void refuse_tracers() const {
    const auto shows = [](const nb::object& sign) {
      const nb::object answer = nb::steal(PyObject_CallNoArgs(sign.ptr()));
      if (!answer.is_valid()) throw nb::python_error();
      return !answer.is(Py_False) && PyObject_IsTrue(answer.ptr()) != 0;
    };
    if (std::ranges::any_of(signs_of_tracing, shows)) adapter.attr("refuse_tracers")();
  }

  // Null for a type that is no array. Both it and the type are kept for good.
  static const Framework* of(nb::handle object) {
    static auto* const known = new std::vector<std::pair<PyObject*, const Framework*>>;
    const nb::handle type = object.type();
    // A program has few such types, so this is quicker than hashing.
    for (const auto& [each, framework] : *known) {
      if (each == type.ptr()) return framework;
    }
    const Framework* framework = nullptr;
    if (nb::hasattr(type, "__dlpack__")) framework = new Framework(type);
    return known->emplace_back(type.inc_ref().ptr(), framework).second;
  }

  const DLPackExchangeAPI* api;  // which is several times as quick as asking in Python
  nb::object adapter;
  bool has_memory;
  bool is_known;
  std::vector<nb::object> signs_of_tracing;
  // These are None where the framework has no such thing.
  nb::object is_negated;
  nb::object is_recording;
  nb::object note_write;
  nb::object draw_seed;
  nb::object requires_grad = nb::steal(PyUnicode_InternFromString("requires_grad"));
};

bool Array::can_view(nb::handle object) { return Framework::of(object) != nullptr; }

void Array::refuse(const std::string& why) const {
  raise(KILN_INVALID_ARGUMENT, std::string("'") + name_ + "' " + why);
}

void Array::open(nb::handle object, const char* name, bool is_written) {
  name_ = name;
  is_written_ = is_written;
  framework_ = Framework::of(object);
  if (framework_ == nullptr) {
    const std::string kind = nb::inst_name(object).c_str();
    refuse("is a " + kind +
           (kind.starts_with("torch.fx.") ? "; to be traced, call kiln.torch's function"
                                          : "; it must be an array that has __dlpack__"));
  }
  object_ = nb::borrow(object);
  check_what_dlpack_leaves_out();
  if (DLTensor viewed; framework_->api != nullptr &&
                       framework_->api->dltensor_from_py_object_no_sync(object.ptr(), &viewed) == 0) {
    tensor_ = std::bit_cast<kiln_tensor>(viewed);
    has_current_stream_ = true;
    return keep_extents();
  }
  // The slower way says what is wrong.
  PyErr_Clear();
  has_current_stream_ = framework_->is_known;
  if (framework_->is_known || !nb::hasattr(object, "__dlpack_device__")) return take_export();
  const nb::object device = object.attr("__dlpack_device__")();
  tensor_.device = {nb::cast<std::int32_t>(nb::int_(device[0])), nb::cast<std::int32_t>(nb::int_(device[1]))};
}

void Array::view(nb::handle object, const char* name, bool is_written) {
  open(object, name, is_written);
  if (!is_viewed_) take_export();
}

// They belong to the array, which another thread may reshape.
void Array::keep_extents() {
  if (tensor_.ndim > KILN_MAX_RANK) refuse("has more than 8 dimensions");
  std::copy_n(std::exchange(tensor_.shape, shape_.data()), tensor_.ndim, shape_.begin());
  if (tensor_.strides != nullptr)
    std::copy_n(std::exchange(tensor_.strides, strides_.data()), tensor_.ndim, strides_.begin());
  is_viewed_ = true;
}

// A tracer's tensors fail these checks, and the tracer is the better thing to name.
void Array::check_what_dlpack_leaves_out() const {
  const Framework& framework = *framework_;
  if (!framework.has_memory) {
    framework.refuse_tracers();
    refuse(std::string("is a ") + nb::inst_name(object_).c_str() +
           ", which has no memory of its own; give the tensor in it");
  }
  if (!framework.is_negated.is_none() && framework.is_negated(object_).ptr() == Py_True)
    refuse("is a negated view; call resolve_neg() on it");
  if (!framework.is_recording.is_none() && nb::getattr(object_, framework.requires_grad).ptr() == Py_True &&
      framework.is_recording().ptr() == Py_True)
    refuse("requires a gradient, which this call would lose; use torch.no_grad(), detach() or kiln.torch");
}

// The capsule is never consumed, so it frees its own tensor.
void Array::take_export(std::optional<void*> stream) {
  try {
    const nb::object& adapter = framework_->adapter;
    capsule_ = stream ? adapter.attr("export_for")(object_, reinterpret_cast<std::uintptr_t>(*stream),
                                                   tensor_.device.type == KILN_DEVICE_HIP)
                      : adapter.attr("export")(object_);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    framework_->refuse_tracers();
    refuse(std::string("cannot be shared through DLPack: ") + nb::str(error.value()).c_str());
  }
  if (PyCapsule_IsValid(capsule_.ptr(), "dltensor") != 0) {
    tensor_ = *static_cast<const kiln_tensor*>(PyCapsule_GetPointer(capsule_.ptr(), "dltensor"));
    return keep_extents();
  }
  const auto* exported = static_cast<const DLManagedTensorVersioned*>(
      PyCapsule_GetPointer(capsule_.ptr(), "dltensor_versioned"));
  if (exported == nullptr) throw nb::python_error();
  if (exported->version.major != DLPACK_MAJOR_VERSION ||
      (exported->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0)
    refuse("was exported as a copy, or in a DLPack other than version 1");
  if (is_written_ && (exported->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0)
    refuse("is written to, but is read-only");
  tensor_ = std::bit_cast<kiln_tensor>(exported->dl_tensor);
  keep_extents();
}

void* Array::current_stream() const {
  if (!is_on_a_gpu() || !has_current_stream_) return nullptr;
  if (framework_->api == nullptr)
    return PyLong_AsVoidPtr(nb::int_(framework_->adapter.attr("current_stream")(object_)).ptr());
  void* stream = nullptr;
  if (framework_->api->current_work_stream(static_cast<DLDeviceType>(tensor_.device.type),
                                           tensor_.device.index, &stream) != 0)
    throw nb::python_error();
  return stream;
}

bool Array::shares_streams_with(const Array& other) const {
  return framework_ == other.framework_ ||
         (framework_->api != nullptr && framework_->api == other.framework_->api);
}

// Work on a framework's current stream is in order already, so the usual call tells it nothing.
void Array::hand_over(const Place& place, bool is_named) {
  if (!is_on_a_gpu()) {
    if (!is_viewed_) take_export();
    return;
  }
  if (has_current_stream_) {
    if ((!is_named && shares_streams_with(*place.like)) || current_stream() == place.stream) return;
    if (!is_named)
      refuse(
          "is of a framework that is on another stream; make one stream current in both, or give 'stream'");
  }
  take_export(place.stream);
}

Array::Place Array::place(std::span<Array> arrays, nb::handle named_stream, bool will_run) {
  const auto standing = [](const Array& array) {
    return std::pair(array.is_on_a_gpu(), array.has_current_stream_);
  };
  Place place{nullptr, nullptr};
  const Framework* asked = nullptr;
  for (const Array& array : arrays) {
    if (!array) continue;
    if (std::exchange(asked, array.framework_) != array.framework_) asked->refuse_tracers();
    if (place.like == nullptr || standing(array) > standing(*place.like)) place.like = &array;
  }
  if (place.like == nullptr) return place;
  place.stream = named_stream.is_none() ? place.like->current_stream() : handle_of(named_stream);
  for (Array& array : arrays) {
    if (!array) continue;
    array.hand_over(place, !named_stream.is_none());
    // Autograd may have saved the old values.
    if (will_run && array.is_written_ && !array.framework_->note_write.is_none())
      array.framework_->note_write(nb::make_tuple(array.object_));
  }
  return place;
}

nb::object Array::owner() {
  if (!capsule_.is_valid()) take_export();
  return capsule_;
}

nb::object Array::draw_seed(void* stream, bool is_current) const {
  if (framework_->draw_seed.is_none()) return nb::none();
  return framework_->draw_seed(object_, reinterpret_cast<std::uintptr_t>(stream), is_current);
}

nb::object Array::make_like(std::span<const std::int64_t> shape, nb::handle dtype) const {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return framework_->adapter.attr("empty")(object_, extents, dtype);
}

void* handle_of(nb::handle stream) {
  return PyLong_AsVoidPtr(nb::module_::import_("kiln._frameworks").attr("handle_of")(stream).ptr());
}

void require_current(const Array::Place& place, const char* allocated) {
  if (place.like == nullptr)
    raise(KILN_INVALID_ARGUMENT, std::string("there is no array beside which to allocate ") + allocated);
  if (place.like->is_on_a_gpu() && place.stream != place.like->current_stream())
    raise(KILN_INVALID_ARGUMENT, std::string("this call allocates ") + allocated +
                                     ", so 'stream' must be the framework's current one");
}

void* allocate_workspace(Array& workspace, const Array::Place& place, std::size_t bytes) {
  require_current(place, "a workspace");
  std::size_t room = bytes + kWorkspaceAlignment;
  workspace.view(place.like->make_like(std::array{static_cast<std::int64_t>(room)}, nb::str("u8")),
                 "workspace", true);
  void* address = static_cast<char*>(workspace.tensor().data) + workspace.tensor().byte_offset;
  return std::align(kWorkspaceAlignment, bytes, address, room);
}

}  // namespace kiln::python
