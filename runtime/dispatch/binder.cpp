#include "runtime/dispatch/binder.hpp"

#include <fmt/ranges.h>

#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/device/device.hpp"
#include "runtime/module/expression_parser.hpp"

namespace kiln::core {
namespace {

std::span<const std::int64_t> shape_of(const kiln_tensor& tensor) {
  return {tensor.shape, static_cast<std::size_t>(tensor.ndim)};
}

std::span<const Axis> axes_of(const Argument& argument, const kiln_tensor& tensor) {
  const bool omits_one = argument.first_axis_is_optional && tensor.ndim == std::ssize(argument.axes) - 1;
  return std::span(argument.axes).subspan(omits_one ? 1 : 0);
}

// Values by row are often kept as a matrix of one column or one row, so that they broadcast.
kiln_tensor as_vector(kiln_tensor tensor) {
  if (tensor.ndim != 2 || tensor.shape == nullptr || (tensor.shape[0] != 1 && tensor.shape[1] != 1))
    return tensor;
  const int axis = tensor.shape[1] == 1 ? 0 : 1;
  tensor.ndim = 1;
  tensor.shape += axis;
  if (tensor.strides != nullptr) tensor.strides += axis;
  return tensor;
}

[[noreturn]] void fail_kind(const Argument& argument, const kiln_arg& given) {
  if (given.kind == KILN_ARG_DEFAULT || (given.kind == KILN_ARG_TENSOR && given.value.tensor == nullptr)) {
    fail(KILN_INVALID_ARGUMENT, "'{}' ({}) is missing", argument.name, argument.describe());
  }
  if (!argument.is_tensor()) argument.refuse_scalar(given);
  fail(KILN_INVALID_ARGUMENT, "'{}' is a scalar; it must be a tensor: {}", argument.name,
       argument.describe());
}

[[noreturn]] void fail_type(const Module& module, const Argument& argument, const kiln_tensor& tensor,
                            const Frame& frame) {
  std::string wanted = argument.type_name;
  if (argument.dtype == nullptr) {
    const TypeVariable& type = module.types[argument.type_variable];
    wanted = frame[type.slot] == kUnbound ? "one of " + type.describe_allowed()
                                          : fmt::format("{}, which is {} in this call", type.name,
                                                        dtype_with_id(frame[type.slot]).name);
  }
  fail(KILN_INVALID_ARGUMENT, "'{}' has type {}; it must be {}", argument.name, describe_dtype(tensor.dtype),
       wanted);
}

[[noreturn]] void fail_rank(const Argument& argument, const kiln_tensor& tensor) {
  if (tensor.ndim < 0 || tensor.ndim > KILN_MAX_RANK || (tensor.shape == nullptr && tensor.ndim > 0)) {
    fail(KILN_INVALID_ARGUMENT, "'{}' has {} dimensions or a null shape; it is declared `{}`", argument.name,
         tensor.ndim, argument.describe());
  }
  fail(KILN_INVALID_ARGUMENT, "'{}' has shape {}; it is declared `{}`", argument.name, shape_of(tensor),
       argument.describe());
}

[[noreturn]] void fail_extent(const Argument& argument, const kiln_tensor& tensor, const Axis& axis,
                              std::int64_t known) {
  fail(KILN_INVALID_ARGUMENT, "'{}' has shape {}; it is declared `{}`, and {} {}", argument.name,
       shape_of(tensor), argument.describe(), axis.extent.text,
       known == kUnbound ? "is negative or too large" : fmt::format("is {} in this call", known));
}

[[noreturn]] void fail_stride(const Argument& argument, const kiln_tensor& tensor, std::size_t axis) {
  fail(KILN_INVALID_ARGUMENT, "'{}' has shape {} and strides {}, but its axis {} {}; pass a contiguous copy",
       argument.name, shape_of(tensor), std::span(tensor.strides, shape_of(tensor).size()), axis,
       axes_of(argument, tensor)[axis].stride_slot == 0 ? "must be packed"
                                                        : "overlaps itself, which an output cannot");
}

[[noreturn]] void fail_address(const Argument& argument, const kiln_tensor& tensor) {
  if (tensor.data == nullptr)
    fail(KILN_INVALID_ARGUMENT, "'{}' has elements, but its data pointer is null", argument.name);
  fail(KILN_INVALID_ARGUMENT, "'{}' is not aligned to its {}-byte elements", argument.name,
       tensor.dtype.bits / 8);
}

[[noreturn]] void fail_requirement(const Module& module, const std::string& text, const Frame& frame) {
  std::string known;
  for (const Dimension& dimension : module.dimensions) {
    known +=
        fmt::format("{} {} = {}", known.empty() ? ", where" : ",", dimension.name, frame[dimension.slot]);
  }
  for (const Argument& scalar : module.args) {
    if (!scalar.may_be_tensor() && scalar.dtype->dlpack.code == KILN_INT && scalar.choices.empty() &&
        std::ranges::count(words_in(text), scalar.name) > 0)
      known += fmt::format("{} {} = {}", known.empty() ? ", where" : ",", scalar.name, frame[scalar.slot]);
  }
  fail(KILN_INVALID_ARGUMENT, "`{}` must hold, and does not{}", text, known);
}

bool accepts_type(const Module& module, const Argument& argument, kiln_dtype dtype, Frame& frame) {
  const std::int64_t id = DType::id_of(dtype);
  if (argument.takes_signed_rows() && id == dtype_named("i64").id()) return true;
  if (argument.dtype != nullptr) return id == argument.dtype->id();
  const TypeVariable& type = module.types[argument.type_variable];
  if (frame[type.slot] != kUnbound) return id == frame[type.slot];
  for (const DType* allowed : type.allowed) {
    if (allowed->id() == id) {
      frame[type.slot] = id;
      return true;
    }
  }
  return false;
}

// Managed memory counts as its GPU's. Pinned host memory serves any device, and decides only if nothing else
// does.
kiln_device common_device(const Module& module, std::span<const kiln_arg> args) {
  kiln_device device{KILN_DEVICE_CPU, 0};
  const Argument* decider = nullptr;
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (args[i].kind != KILN_ARG_TENSOR) continue;
    kiln_device own = args[i].value.tensor->device;
    if (own.type == KILN_DEVICE_CUDA_HOST || own.type == KILN_DEVICE_HIP_HOST) continue;
    if (own.type == KILN_DEVICE_CUDA_MANAGED) own.type = KILN_DEVICE_CUDA;
    if (decider == nullptr) {
      device = own;
      decider = &module.args[i];
    } else if (own.type != device.type || own.index != device.index) {
      fail(KILN_INVALID_ARGUMENT, "'{}' is on {}, but '{}' is on {}; move them to one device",
           module.args[i].name, describe_device(own), decider->name, describe_device(device));
    }
  }
  return device;
}

}  // namespace

std::size_t overlapping_axis(const kiln_tensor& tensor) {
  const auto step_of = [&](int axis) {
    return std::max<WideInteger>(tensor.strides[axis], -WideInteger{tensor.strides[axis]});
  };
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.ndim; ++axis) {
    WideInteger covered = 1;
    for (int inner = 0; inner < tensor.ndim; ++inner) {
      if (std::pair(step_of(inner), axis) < std::pair(step_of(axis), inner))
        covered += step_of(inner) * (tensor.shape[inner] - 1);
    }
    if (tensor.shape[axis] > 1 && step_of(axis) < covered) return axis;
  }
  return tensor.ndim;
}

void reset_frame(const Module& module, Frame& frame) {
  std::memcpy(frame.data(), module.initial_frame.data(), module.initial_frame.size() * sizeof(std::int64_t));
}

void bind_tensor(const Module& module, const Argument& argument, const kiln_tensor& given, Frame& frame) {
  const kiln_tensor tensor = argument.per_row ? as_vector(given) : given;
  if (!accepts_type(module, argument, tensor.dtype, frame)) fail_type(module, argument, tensor, frame);
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  const std::span axes = axes_of(argument, tensor);
  if (rank != axes.size() && (!argument.per_row || rank != 0)) fail_rank(argument, tensor);
  // An input without its optional axis is shared along it, with a stride of 0. An output cannot be.
  if (axes.size() != argument.axes.size() && argument.is_written()) {
    const Axis& omitted = argument.axes.front();
    if (const std::int64_t known = std::exchange(frame[omitted.slot], 1); known != kUnbound && known != 1)
      fail_extent(argument, tensor, omitted, known);
  }
  if (tensor.shape == nullptr && rank != 0) fail_rank(argument, tensor);

  std::int64_t count = 1;
  std::size_t bad_axis = rank;
  for (std::size_t i = rank; i-- > 0;) {
    const Axis& axis = axes[i];
    const std::int64_t extent = tensor.shape[i];
    const std::int64_t stride = tensor.strides != nullptr ? tensor.strides[i] : count;
    // An axis of one element is never stepped along, so its stride means nothing.
    if (axis.stride_slot == 0) {
      if (stride != count && extent > 1) bad_axis = i;
    } else {
      frame[axis.stride_slot] = stride;
    }
    const std::int64_t known = frame[axis.slot];
    if (extent < 0 || (known != kUnbound && known != extent) ||
        __builtin_mul_overflow(count, extent, &count)) {
      fail_extent(argument, tensor, axis, known);
    }
    frame[axis.slot] = extent;
  }

  const std::uint64_t address = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
  if (count != 0) {
    if (bad_axis == rank && argument.is_written()) bad_axis = overlapping_axis(tensor);
    if (bad_axis != rank) fail_stride(argument, tensor, bad_axis);
    if (tensor.data == nullptr || (address & (tensor.dtype.bits / 8U - 1)) != 0)
      fail_address(argument, tensor);
  }
  frame[argument.slot] = static_cast<std::int64_t>(address);
  if (argument.per_row) frame[argument.slot + kRowShared] = rank == 0 ? 1 : 0;
}

void bind_argument(const Module& module, const Argument& argument, const kiln_arg& given, Frame& frame) {
  if (given.kind == KILN_ARG_DEFAULT) {
    if (!argument.optional) fail_kind(argument, given);
  } else if (given.kind == KILN_ARG_TENSOR) {
    if (given.value.tensor == nullptr || !argument.may_be_tensor()) fail_kind(argument, given);
    bind_tensor(module, argument, *given.value.tensor, frame);
  } else if (argument.is_tensor() || !argument.encode(given, frame[argument.scalar_slot()])) {
    fail_kind(argument, given);
  }
}

kiln_device bind_call(const Module& module, std::span<const kiln_arg> args, Frame& frame) {
  const std::span declared(module.args);
  if (args.size() > declared.size()) {
    fail(KILN_INVALID_ARGUMENT, "{} arguments were given, and it takes {}", args.size(), declared.size());
  }
  reset_frame(module, frame);
  for (std::size_t i = 0; i < declared.size(); ++i)
    bind_argument(module, declared[i], i < args.size() ? args[i] : kiln_arg{}, frame);
  for (const auto& [slot, fallback] : module.if_unbound) {
    if (frame[slot] == kUnbound) frame[slot] = fallback;
  }
  if (const std::string* broken = module.checks.run(frame)) fail_requirement(module, *broken, frame);
  return common_device(module, args);
}

}  // namespace kiln::core
