#include "runtime/python/array.hpp"

#include <algorithm>
#include <memory>
#include <unordered_map>

namespace kiln::python {
namespace {

// DLPack's declarations, of major version 1, as far as they are read here.
struct Version {
  std::uint32_t major, minor;
};

struct VersionedTensor {
  Version version;
  void* manager;
  void* deleter;
  std::uint64_t flags;
  kiln_tensor tensor;
};
constexpr std::uint64_t kReadOnly = 1, kCopied = 2;

struct ExchangeApi {
  Version version;
  const ExchangeApi* older;
  std::array<void*, 3> for_managed_tensors;
  int (*view)(void* object, kiln_tensor* tensor);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_index, void** stream);
};

const ExchangeApi* exchange_api_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (api != nullptr && api->version.major != 1) api = api->older;
  return api != nullptr && api->view != nullptr ? api : nullptr;
}

}  // namespace

struct Framework {
  explicit Framework(nb::handle type)
      : api(exchange_api_of(type)),
        adapter(nb::module_::import_("kiln._frameworks").attr("adapter_for")(type)),
        has_memory(nb::cast<bool>(adapter.attr("has_memory")(type))),
        is_negated(nb::getattr(type, "is_neg", nb::none())),
        is_recording(adapter.attr("is_recording")),
        note_write(adapter.attr("note_write")) {}

  // Null for a type that is no array. Both it and the type are kept for good.
  static const Framework* of(nb::handle object) {
    static auto* const known = new std::unordered_map<PyObject*, const Framework*>;
    const nb::handle type = object.type();
    if (const auto found = known->find(type.ptr()); found != known->end()) return found->second;
    const Framework* framework = nullptr;
    if (nb::hasattr(type, "__dlpack__")) framework = new Framework(type);
    return known->emplace(type.inc_ref().ptr(), framework).first->second;
  }

  const ExchangeApi* api;  // which is several times as quick as asking in Python
  nb::object adapter;
  bool has_memory;
  // These are None where the framework has no such thing.
  nb::object is_negated;
  nb::object is_recording;
  nb::object note_write;
  nb::object requires_grad = nb::steal(PyUnicode_InternFromString("requires_grad"));
};

bool Array::can_view(nb::handle object) { return Framework::of(object) != nullptr; }

void Array::view(nb::handle object, const std::string& name, bool is_written) {
  framework_ = Framework::of(object);
  if (framework_ == nullptr)
    raise(KILN_INVALID_ARGUMENT, "'" + name + "' is a " + nb::inst_name(object).c_str() +
                                     "; it must be an array that has __dlpack__");
  object_ = nb::borrow(object);
  check_what_dlpack_leaves_out(name);
  // The slower way says what is wrong.
  if (framework_->api == nullptr || framework_->api->view(object.ptr(), &tensor_) != 0) {
    PyErr_Clear();
    view_exported(name, is_written);
  }
  if (tensor_.ndim > KILN_MAX_RANK) raise(KILN_INVALID_ARGUMENT, "'" + name + "' has more than 8 dimensions");
  // These belong to the array, which another thread may reshape.
  std::copy_n(std::exchange(tensor_.shape, shape_.data()), tensor_.ndim, shape_.begin());
  if (tensor_.strides != nullptr)
    std::copy_n(std::exchange(tensor_.strides, strides_.data()), tensor_.ndim, strides_.begin());
}

void Array::check_what_dlpack_leaves_out(const std::string& name) const {
  const Framework& framework = *framework_;
  if (!framework.has_memory)
    raise(KILN_INVALID_ARGUMENT, "'" + name + "' is a " + nb::inst_name(object_).c_str() +
                                     ", which has no memory of its own; give the tensor in it");
  if (!framework.is_negated.is_none() && framework.is_negated(object_).ptr() == Py_True)
    raise(KILN_INVALID_ARGUMENT, "'" + name + "' is a negated view; call resolve_neg() on it");
  if (!framework.is_recording.is_none() && nb::getattr(object_, framework.requires_grad).ptr() == Py_True &&
      framework.is_recording().ptr() == Py_True)
    raise(
        KILN_INVALID_ARGUMENT,
        "'" + name +
            "' requires a gradient, which this call would lose; use torch.no_grad(), detach() or kiln.torch");
}

// The capsule is never consumed, so it frees its own tensor.
void Array::view_exported(const std::string& name, bool is_written) {
  try {
    capsule_ = framework_->adapter.attr("export")(object_);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    raise(KILN_INVALID_ARGUMENT,
          "'" + name + "' cannot be shared through DLPack: " + nb::str(error.value()).c_str());
  }
  if (PyCapsule_IsValid(capsule_.ptr(), "dltensor") != 0) {
    tensor_ = *static_cast<const kiln_tensor*>(PyCapsule_GetPointer(capsule_.ptr(), "dltensor"));
    return;
  }
  const auto* exported =
      static_cast<const VersionedTensor*>(PyCapsule_GetPointer(capsule_.ptr(), "dltensor_versioned"));
  if (exported == nullptr) throw nb::python_error();
  if (exported->version.major != 1 || (exported->flags & kCopied) != 0)
    raise(KILN_INVALID_ARGUMENT,
          "'" + name + "' was exported as a copy, or in a DLPack other than version 1");
  if (is_written && (exported->flags & kReadOnly) != 0)
    raise(KILN_INVALID_ARGUMENT, "'" + name + "' is written to, but is read-only");
  tensor_ = exported->tensor;
}

void* Array::current_stream() const {
  if (!is_on_a_gpu()) return nullptr;
  if (framework_->api == nullptr)
    return PyLong_AsVoidPtr(nb::int_(framework_->adapter.attr("current_stream")(object_)).ptr());
  void* stream = nullptr;
  if (framework_->api->current_stream(tensor_.device.type, tensor_.device.index, &stream) != 0)
    throw nb::python_error();
  return stream;
}

bool Array::shares_streams_with(const Array& other) const {
  return framework_ == other.framework_ ||
         (framework_->api != nullptr && framework_->api == other.framework_->api);
}

void Array::note_write() const {
  if (!framework_->note_write.is_none()) framework_->note_write(object_);
}

nb::object Array::make_like(std::span<const std::int64_t> shape, nb::handle dtype) const {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return framework_->adapter.attr("empty")(object_, extents, dtype);
}

void* stream_for(nb::handle named, const Array& like) {
  if (named.is_none()) return like.current_stream();
  return PyLong_AsVoidPtr(nb::module_::import_("kiln._frameworks").attr("handle_of")(named).ptr());
}

void require_current(void* stream, const Array& like, const char* allocated) {
  if (like.is_on_a_gpu() && stream != like.current_stream())
    raise(KILN_INVALID_ARGUMENT, std::string("this call allocates ") + allocated +
                                     ", so 'stream' must be the framework's current one");
}

void* allocate_workspace(Array& workspace, const Array& like, std::size_t bytes, void* stream) {
  constexpr std::size_t kAlignment = 256;
  require_current(stream, like, "a workspace");
  std::size_t room = bytes + kAlignment;
  workspace.view(like.make_like(std::array{static_cast<std::int64_t>(room)}, nb::str("u8")), "workspace",
                 true);
  void* address = static_cast<char*>(workspace.tensor().data) + workspace.tensor().byte_offset;
  return std::align(kAlignment, bytes, address, room);
}

}  // namespace kiln::python
