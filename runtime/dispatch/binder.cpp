#include "runtime/dispatch/binder.hpp"

#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/device/device.hpp"
#include "runtime/dispatch/bind_errors.hpp"
#include "runtime/dispatch/overlap.hpp"

namespace kiln::core {
namespace {

using Extents = std::span<const std::int64_t>;

// What a tensor's axes come to, from the last outwards.
struct Walk {
  // False if the extent is negative or too large.
  [[gnu::always_inline]] bool add(std::int64_t extent, std::int64_t stride) {
    is_ordered &= stride >= static_cast<std::int64_t>(reach);
    reach +=
        static_cast<std::uint64_t>(extent - std::int64_t{extent > 0}) * static_cast<std::uint64_t>(stride);
    return extent >= 0 && !__builtin_mul_overflow(count, extent, &count);
  }

  std::int64_t count = 1;
  std::uint64_t reach = 1;  // the elements from its first to its last, if it is ordered
  bool is_ordered = true;   // each axis steps over all of those after it
  int unpacked_axis = -1;   // one that must be packed, and is not
};

// Neighbouring axes that one stride walks.
struct Run {
  std::int64_t rows = 1;
  std::int64_t stride = 0;
};

bool are_alike_but_for_ones(Extents a, Extents b) {
  const auto without_ones = [](Extents extents) {
    std::array<std::int64_t, KILN_MAX_RANK> kept{};
    std::ranges::remove_copy(extents, kept.begin(), 1);
    return kept;
  };
  return without_ones(a) == without_ones(b);
}

// The memory of the tensors so far, of which there are no more than a signature has names.
class Footprints {
 public:
  [[gnu::always_inline]] bool meet(Footprint other) const {
    for (std::size_t i = 0; i < count_; ++i) {
      if (all_[i].meets(other)) return true;
    }
    return false;
  }

  void add(Footprint footprint) { all_[count_++] = footprint; }

 private:
  std::size_t count_ = 0;
  std::array<Footprint, kFrameSlots / 2> all_;
};

class Binder {
 public:
  Binder(const Module& module, Frame& frame) : module_(module), frame_(frame) {}

  [[gnu::always_inline]] void bind(const Argument& argument, const kiln_arg& given) {
    if (given.kind == KILN_ARG_DEFAULT) {
      if (!argument.optional) [[unlikely]]
        refuse_argument(argument, given);
      return;
    }
    may_have_unused |= argument.may_be_unused;
    if (given.kind != KILN_ARG_TENSOR) {
      if (!argument.encode(given, frame_[argument.scalar_slot()])) [[unlikely]]
        refuse_argument(argument, given);
      return;
    }
    if (given.value.tensor == nullptr || !argument.may_be_tensor()) [[unlikely]]
      refuse_argument(argument, given);
    bind_tensor(argument, *given.value.tensor);
  }

  std::uint64_t device = 0;  // the bits of the last tensor's
  bool has_several_devices = false;
  bool may_overlap = false;
  bool may_have_unused = false;

 private:
  [[noreturn]] void refuse(Fault fault, const Argument& argument, const kiln_tensor& tensor,
                           std::size_t axis = 0) const {
    refuse_tensor(fault, module_, argument, tensor, frame_, axis);
  }

  [[gnu::always_inline]] void bind_tensor(const Argument& argument, const kiln_tensor& tensor) {
    bind_type(argument, tensor);
    const bool is_as_declared = tensor.ndim == std::ssize(argument.axes) && tensor.shape != nullptr &&
                                !(argument.per_row && tensor.shape[0] == 1);
    const Walk walk =
        is_as_declared ? bind_last_axes(argument, tensor, tensor.ndim) : bind_other_rank(argument, tensor);

    const std::uint64_t address = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
    frame_[argument.slot] = static_cast<std::int64_t>(address);
    if (argument.view == View::kIndices) frame_[argument.slot + kIndicesAreWide] = tensor.dtype.bits / 64;
    if (argument.per_row) {
      frame_[argument.slot + kRowFlags] =
          (walk.count == 1 ? kSharedByRows : 0) |
          (tensor.dtype.bits != argument.dtype->dlpack.bits ? kOfOtherWidth : 0);
    }
    const auto own_device = std::bit_cast<std::uint64_t>(tensor.device);
    has_several_devices |= device != own_device && device != 0;
    device = own_device;
    if (walk.count == 0) [[unlikely]]
      return;

    const std::uint64_t element_bytes = tensor.dtype.bits / 8U;
    if (walk.unpacked_axis >= 0) [[unlikely]]
      refuse(Fault::kNotPacked, argument, tensor, walk.unpacked_axis);
    if (tensor.data == nullptr || (address & (element_bytes - 1)) != 0) [[unlikely]]
      refuse(Fault::kAddress, argument, tensor);
    const Footprint footprint = walk.is_ordered ? Footprint{address, address + (walk.reach * element_bytes)}
                                                : disordered_footprint(argument, tensor);
    may_overlap |= written_.meet(footprint) || (argument.is_written() && read_.meet(footprint));
    (argument.is_written() ? written_ : read_).add(footprint);
  }

  [[gnu::always_inline]] void bind_type(const Argument& argument, const kiln_tensor& tensor) {
    const std::int64_t id = DType::id_of(tensor.dtype);
    const std::int64_t known = argument.type_slot != 0 ? frame_[argument.type_slot] : kUnbound;
    if (id == known) return;
    if (known != kUnbound || std::ranges::find(argument.accepted_types, id) == argument.accepted_types.end())
        [[unlikely]]
      refuse(Fault::kType, argument, tensor);
    if (argument.type_slot != 0) frame_[argument.type_slot] = id;
  }

  [[gnu::always_inline]] bool agree(const Axis& axis, std::int64_t extent) {
    std::int64_t& known = frame_[axis.slot];
    if (known != extent && known != kUnbound) return false;
    known = extent;
    return true;
  }

  // So many of the tensor's last axes are the last that were declared.
  [[gnu::always_inline]] Walk bind_last_axes(const Argument& argument, const kiln_tensor& tensor, int count) {
    Walk walk;
    const Axis* axis = argument.axes.data() + argument.axes.size();
#pragma GCC unroll 1
    for (int i = tensor.ndim - 1, first = tensor.ndim - count; i >= first; --i) {
      --axis;
      const std::int64_t extent = tensor.shape[i];
      const std::int64_t stride = tensor.strides != nullptr ? tensor.strides[i] : walk.count;
      // An axis of one element is never stepped along, so its stride means nothing.
      if (axis->stride_slot != 0) {
        frame_[axis->stride_slot] = stride;
      } else if (stride != walk.count && extent > 1) [[unlikely]] {
        walk.unpacked_axis = i;
      }
      if (!walk.add(extent, stride) || !agree(*axis, extent)) [[unlikely]]
        refuse(Fault::kExtent, argument, tensor, axis - argument.axes.data());
    }
    return walk;
  }

  // The first declared axis is left out, or is given as any number of axes.
  [[gnu::noinline]] Walk bind_other_rank(const Argument& argument, const kiln_tensor& tensor) {
    if (argument.axes.empty() && tensor.ndim == 0) return {};
    const int trailing = static_cast<int>(argument.axes.size()) - 1;
    const bool has_any_number = argument.has_leading_axes || argument.per_row;
    const bool fits = has_any_number ? tensor.ndim >= trailing && tensor.ndim <= KILN_MAX_RANK
                                     : argument.first_axis_is_optional && tensor.ndim == trailing;
    if (!fits || (tensor.shape == nullptr && tensor.ndim > 0)) refuse(Fault::kRank, argument, tensor);
    Walk walk = bind_last_axes(argument, tensor, trailing);
    if (has_any_number) {
      bind_leading_axes(argument, tensor, {tensor.shape, static_cast<std::size_t>(tensor.ndim - trailing)},
                        walk);
    } else if (argument.is_written() && !agree(argument.axes.front(), 1)) {
      // An input without its optional axis is shared along it, with a stride of 0. An output cannot be.
      refuse(Fault::kExtent, argument, tensor);
    }
    return walk;
  }

  void bind_leading_axes(const Argument& argument, const kiln_tensor& tensor, Extents extents, Walk& walk) {
    std::array<Run, KILN_MAX_RANK> runs{{{1, walk.count}}};
    std::size_t used = 0;
    std::int64_t rows = 1;
    for (std::size_t i = extents.size(); i-- > 0;) {
      const std::int64_t stride = tensor.strides != nullptr ? tensor.strides[i] : walk.count;
      if (extents[i] == 1) continue;
      if (!walk.add(extents[i], stride) || __builtin_mul_overflow(rows, extents[i], &rows))
        refuse(Fault::kExtent, argument, tensor);
      if (used == 0 || stride != WideInteger{runs[used - 1].stride} * runs[used - 1].rows)
        runs[used++] = {1, stride};
      if (rows != 0) runs[used - 1].rows *= extents[i];
    }
    // One element serves every row, with a stride of 0.
    if (argument.per_row && rows == 1) return;
    if (!agree(argument.axes.front(), rows)) refuse(Fault::kExtent, argument, tensor);
    compare_with_leader(argument, extents);

    frame_[argument.axes.front().stride_slot] = runs[0].stride;
    if (used <= 1 || walk.count == 0) return;
    if (argument.view != View::kRows || used > 3 || !std::in_range<std::uint32_t>(rows))
      refuse(Fault::kScatteredRows, argument, tensor);
    frame_[argument.slot + kNestedExtents] = runs[0].rows | runs[1].rows << 32;
    frame_[argument.slot + kMiddleStride] = runs[1].stride;
    frame_[argument.slot + kOuterStride] = runs[2].stride;
  }

  // [B, S] and [S, B] have as many rows, but not the same ones. Values by row may have more axes of one
  // element, since frameworks keep them so for broadcasting.
  void compare_with_leader(const Argument& argument, Extents extents) {
    if (std::ssize(extents) - (argument.per_row ? std::ranges::count(extents, 1) : 0) < 2) return;
    if (leader_ == nullptr) {
      if (!argument.per_row) leader_ = &argument, leading_ = extents;
    } else if (!(argument.per_row ? are_alike_but_for_ones(extents, leading_)
                                  : std::ranges::equal(extents, leading_))) {
      refuse_leading_axes(argument, extents, *leader_, leading_);
    }
  }

  [[gnu::noinline]] Footprint disordered_footprint(const Argument& argument,
                                                   const kiln_tensor& tensor) const {
    if (const std::optional<std::size_t> axis =
            argument.is_written() ? overlapping_axis(tensor) : std::nullopt)
      refuse(Fault::kOverlapsItself, argument, tensor, *axis);
    return footprint_of(tensor);
  }

  const Module& module_;
  Frame& frame_;
  const Argument* leader_ = nullptr;  // the first tensor that has several leading axes
  Extents leading_;
  Footprints written_;
  Footprints read_;
};

// Pinned host memory serves any device, and managed memory any of NVIDIA's, whatever its index says. They
// decide only if nothing else does.
[[gnu::noinline]] kiln_device common_device(const Module& module, std::span<const kiln_arg> args) {
  kiln_device device{KILN_DEVICE_CPU, 0};
  const Argument* decider = nullptr;
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (args[i].kind != KILN_ARG_TENSOR) continue;
    const kiln_device own = args[i].value.tensor->device;
    if (own.type == KILN_DEVICE_CUDA_HOST || own.type == KILN_DEVICE_HIP_HOST) continue;
    if (decider == nullptr || (own.type == KILN_DEVICE_CUDA && is_memory_of(device, own))) {
      device = own;
      decider = &module.args[i];
    } else if (!is_memory_of(own, device)) {
      fail(KILN_INVALID_ARGUMENT, "'{}' is on {}, but '{}' is on {}; move them to one device",
           module.args[i].name, describe_device(own), decider->name, describe_device(device));
    }
  }
  return device;
}

}  // namespace

void reset_frame(const Module& module, Frame& frame) {
  std::memcpy(frame.data(), module.initial_frame.data(), module.initial_frame.size() * sizeof(std::int64_t));
}

void bind_argument(const Module& module, const Argument& argument, const kiln_arg& given, Frame& frame) {
  Binder(module, frame).bind(argument, given);
}

[[gnu::hot]] Binding bind_call(const Module& module, std::span<const kiln_arg> args, Frame& frame) {
  if (args.size() > module.args.size()) [[unlikely]]
    fail(KILN_INVALID_ARGUMENT, "{} arguments were given, and it takes {}", args.size(), module.args.size());
  reset_frame(module, frame);
  Binder binder(module, frame);
  const Argument* argument = module.args.data();
  for (const kiln_arg& given : args) binder.bind(*argument++, given);
  if (args.size() < module.fewest_args) [[unlikely]] {
    while (argument->optional) ++argument;
    refuse_argument(*argument, {});
  }
  for (const TypeVariable& type : module.types) {
    if (frame[type.slot] == kUnbound) frame[type.slot] = type.fallback_in(frame);
  }
  for (const auto& [slot, fallback] : module.if_unbound) {
    if (frame[slot] == kUnbound) frame[slot] = fallback;
  }
  if (const std::string* broken = module.checks.empty() ? nullptr : module.checks.run(frame)) [[unlikely]]
    refuse_requirement(module, *broken, frame);

  auto device = std::bit_cast<kiln_device>(binder.device);
  if (binder.has_several_devices || device.type == KILN_DEVICE_CUDA_HOST ||
      device.type == KILN_DEVICE_HIP_HOST) [[unlikely]]
    device = common_device(module, args);
  return {device, binder.may_overlap, binder.may_have_unused};
}

}  // namespace kiln::core
