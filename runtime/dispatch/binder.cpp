#include "runtime/dispatch/binder.hpp"

#include <bit>
#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/device/device.hpp"
#include "runtime/dispatch/bind_errors.hpp"
#include "runtime/dispatch/overlap.hpp"

namespace kiln::core {
namespace {

constexpr std::int64_t kAddressOfNothing = 256;  // It is aligned, and nothing is mapped there.

using Extents = std::span<const std::int64_t>;

// What a tensor's axes come to, from the last outwards.
struct Walk {
  // False if the extent is negative or too large.
  [[gnu::always_inline]] bool add(std::int64_t extent, std::int64_t stride) {
    if (stride < std::bit_cast<std::int64_t>(reach)) [[unlikely]]
      is_ordered = false;
    reach += (static_cast<std::uint64_t>(extent) - 1) * static_cast<std::uint64_t>(stride);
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

std::ptrdiff_t count_but_for_ones(Extents extents) {
  return std::ssize(extents) - std::ranges::count(extents, 1);
}

bool are_alike_but_for_ones(Extents a, Extents b) {
  const auto without_ones = [](Extents extents) {
    std::array<std::int64_t, KILN_MAX_RANK> kept{};
    std::ranges::remove_copy(extents, kept.begin(), 1);
    return kept;
  };
  return without_ones(a) == without_ones(b);
}

// The first tensor of a call that has several leading axes. [B, S] and [S, B] have as many rows, but not the
// same ones.
class Leader {
 public:
  // Values by row may have more axes of one element, since frameworks keep them so for broadcasting.
  void compare(const Argument& argument, Extents extents) {
    const bool is_by_row = argument.rank == 1;
    if ((is_by_row ? count_but_for_ones(extents) : std::ssize(extents)) < 2) return;
    if (argument_ == nullptr) {
      if (!is_by_row) argument_ = &argument, extents_ = extents;
    } else if (!(is_by_row ? are_alike_but_for_ones(extents, extents_)
                           : std::ranges::equal(extents, extents_))) {
      refuse_leading_axes(argument, extents, *argument_, extents_);
    }
  }

 private:
  const Argument* argument_ = nullptr;
  Extents extents_;
};

// One tensor of a call, on its way into the frame.
struct TensorBinder {
  [[noreturn, gnu::always_inline]] void refuse(Fault fault, std::size_t axis = 0) const {
    refuse_tensor(fault, module, argument, tensor, frame, axis);
  }

  [[gnu::always_inline]] void bind_type() const {
    const std::int64_t id = DType::id_of(tensor.dtype);
    std::int64_t& known = frame[argument.type_slot];
    const bool is_variable = argument.type_slot != 0;
    if (is_variable && id == known) return;
    if ((is_variable && known != kUnbound) ||
        std::ranges::find(argument.accepted_types, id) == argument.accepted_types.end()) [[unlikely]]
      refuse(Fault::kType);
    if (is_variable) known = id;
  }

  [[gnu::always_inline]] bool agree(Slot slot, std::int64_t extent) const {
    std::int64_t& known = frame[slot];
    if (known == extent) return true;
    if (known != kUnbound) return false;
    known = extent;
    return true;
  }

  // So many of the tensor's last axes are the last that were declared.
  [[gnu::always_inline]] Walk bind_last_axes(int count) const {
    Walk walk;
    const AxisSlots* axis = argument.slots_from_last.data();
    const std::int64_t* shape = tensor.shape;
    const std::int64_t* strides = tensor.strides;
#pragma GCC unroll 1
    for (std::int64_t i = tensor.ndim - 1, first = tensor.ndim - count; i >= first; --i, ++axis) {
      const std::int64_t extent = shape[i];
      const std::int64_t stride = strides != nullptr ? strides[i] : walk.count;
      if (axis->stride != 0) frame[axis->stride] = stride;
      // An axis of one element is never stepped along, so its stride means nothing.
      if (stride != walk.count && axis->stride == 0 && extent > 1) [[unlikely]]
        walk.unpacked_axis = static_cast<int>(i);
      if (!walk.add(extent, stride) || !agree(axis->extent, extent)) [[unlikely]]
        refuse(Fault::kExtent, argument.rank - (tensor.ndim - i));
    }
    return walk;
  }

  [[gnu::always_inline]] Walk bind_axes(Leader& leader) const {
    const int omitted = argument.rank - tensor.ndim;
    if (tensor.shape == nullptr || (omitted != 0 && (omitted != 1 || !argument.first_axis_is_optional)) ||
        (argument.per_row && tensor.shape[0] == 1)) [[unlikely]]
      return bind_any_rank({module, argument, tensor, frame}, leader);
    // An input without its optional axis is shared along it, with a stride of 0. An output cannot be.
    if (omitted != 0 && argument.is_written() && !agree(argument.axes.front().slot, 1)) [[unlikely]]
      refuse(Fault::kExtent);
    return bind_last_axes(tensor.ndim);
  }

  // These take a copy, so that the usual path can keep its own in registers.
  [[gnu::noinline]] static Walk bind_any_rank(TensorBinder own, Leader& leader) {
    const auto& [module, argument, tensor, frame] = own;
    const int trailing = argument.rank - 1;
    const bool has_any_number = argument.has_leading_axes || argument.per_row;
    if (tensor.ndim == 0 && (argument.rank == 0 || (trailing == 0 && argument.first_axis_is_optional))) {
      if (trailing == 0 && argument.is_written() && !own.agree(argument.axes.front().slot, 1))
        own.refuse(Fault::kExtent);
      return {};
    }
    if (!has_any_number || tensor.ndim < trailing || tensor.ndim > KILN_MAX_RANK ||
        (tensor.shape == nullptr && tensor.ndim > 0))
      own.refuse(Fault::kRank);
    Walk walk = tensor.ndim > 0 ? own.bind_last_axes(trailing) : Walk{};
    own.bind_leading_axes({tensor.shape, static_cast<std::size_t>(tensor.ndim - trailing)}, walk, leader);
    return walk;
  }

  [[gnu::noinline]] static Footprint disordered_footprint(TensorBinder own) {
    if (const std::optional<std::size_t> axis =
            own.argument.is_written() ? overlapping_axis(own.tensor) : std::nullopt)
      own.refuse(Fault::kOverlapsItself, *axis);
    return footprint_of(own.tensor);
  }

  // Rows may be a product, as of gemm's B and M, and [M, B] does not have them in order.
  void compare_with_factors(Extents extents) const {
    const Expr& rows = argument.axes.front().extent.expr;
    if (rows->opcode != Opcode::kMultiply || count_but_for_ones(extents) < 2) return;
    const auto known = [&](const Expr& factor) {
      return factor->opcode == Opcode::kSlot ? frame[factor->value] : kUnbound;
    };
    const std::array factors{known(rows->operands[0]), known(rows->operands[1])};
    if (std::ranges::min(factors) > 1 && !are_alike_but_for_ones(extents, factors))
      refuse_order_of_rows(argument, extents, factors);
  }

  void bind_leading_axes(Extents extents, Walk& walk, Leader& leader) const {
    std::array<Run, KILN_MAX_RANK> runs{{{1, walk.count}}};
    std::size_t used = 0;
    std::int64_t rows = 1;
    for (std::size_t i = extents.size(); i-- > 0;) {
      const std::int64_t stride = tensor.strides != nullptr ? tensor.strides[i] : walk.count;
      if (extents[i] == 1) continue;
      if (!walk.add(extents[i], stride) || __builtin_mul_overflow(rows, extents[i], &rows))
        refuse(Fault::kExtent);
      if (used == 0 || stride != WideInteger{runs[used - 1].stride} * runs[used - 1].rows)
        runs[used++] = {1, stride};
      if (rows != 0) runs[used - 1].rows *= extents[i];
    }
    // One element serves every row, with a stride of 0.
    if (argument.per_row && rows == 1) return;
    if (!agree(argument.axes.front().slot, rows)) refuse(Fault::kExtent);
    leader.compare(argument, extents);
    if (argument.per_row) compare_with_factors(extents);

    frame[argument.axes.front().stride_slot] = runs[0].stride;
    if (used <= 1 || walk.count == 0) return;
    if (argument.view != View::kRows || used > 3 || !std::in_range<std::uint32_t>(rows))
      refuse(Fault::kScatteredRows);
    frame[argument.slot + kNestedExtents] = runs[0].rows | runs[1].rows << 32;
    frame[argument.slot + kMiddleStride] = runs[1].stride;
    frame[argument.slot + kOuterStride] = runs[2].stride;
  }

  [[gnu::always_inline]] Footprint bind(Leader& leader) const {
    bind_type();
    const Walk walk = bind_axes(leader);
    const std::uint64_t address = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
    const std::uint64_t element_bytes = bytes_of(1, tensor.dtype);
    std::int64_t* slots = &frame[argument.slot];
    slots[kRowData] = static_cast<std::int64_t>(address);
    if (argument.view == View::kIndices) slots[kIndicesAreWide] = tensor.dtype.bits == 64 ? 1 : 0;
    if (argument.view == View::kPerRow)
      slots[kRowFlags] = (walk.count == 1 ? kSharedByRows : 0) |
                         (tensor.dtype.bits != argument.dtype->dlpack.bits ? kOfOtherWidth : 0);
    if (walk.count == 0) [[unlikely]] {
      // PyTorch gives an empty tensor a null pointer, which would say that it was left out.
      if (address == 0 && argument.optional && !argument.per_row) slots[kRowData] = kAddressOfNothing;
      return {0, 0};
    }
    if (walk.unpacked_axis >= 0) [[unlikely]]
      refuse(Fault::kNotPacked, walk.unpacked_axis);
    if (tensor.data == nullptr || (address & (element_bytes - 1)) != 0) [[unlikely]]
      refuse(Fault::kAddress);
    if (!walk.is_ordered) [[unlikely]]
      return disordered_footprint({module, argument, tensor, frame});
    return {address, address + bytes_of(static_cast<std::int64_t>(walk.reach), tensor.dtype)};
  }

  const Module& module;
  const Argument& argument;
  const kiln_tensor& tensor;
  Frame& frame;
};

// Returns the tensor that is left to bind, if the argument is one.
[[gnu::always_inline]] inline const kiln_tensor* bind_unless_tensor(const Argument& argument,
                                                                    const kiln_arg& given, Frame& frame) {
  if (given.kind == KILN_ARG_TENSOR) {
    if (given.value.tensor != nullptr && argument.may_be_tensor()) [[likely]]
      return given.value.tensor;
  } else if (given.kind == KILN_ARG_DEFAULT ? argument.optional
                                            : argument.encode(given, frame[argument.scalar_slot()]))
      [[likely]] {
    return nullptr;
  }
  refuse_argument(argument, given);
}

// The memory of a call's tensors so far. A signature has no more of them than names.
class Footprints {
 public:
  using Memory = std::array<Footprint, kFrameSlots / 2>;

  explicit Footprints(Memory& memory)
      : first_(memory.data()), end_(first_ + memory.size()), read_end_(first_), written_(end_) {}

  // Whether it meets one that is written, or is written itself and meets any.
  [[gnu::always_inline]] bool add(Footprint added, bool is_written) {
    const bool meets =
        meets_any(added, written_, end_) || (is_written && meets_any(added, first_, read_end_));
    *(is_written ? --written_ : read_end_++) = added;
    return meets;
  }

 private:
  [[gnu::always_inline]] static bool meets_any(Footprint added, const Footprint* next, const Footprint* end) {
    while (next != end && !next->meets(added)) ++next;
    return next != end;
  }

  // Those that are read fill it from the start, and those that are written from the end.
  Footprint* first_;
  Footprint* end_;
  Footprint* read_end_;
  Footprint* written_;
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
  Leader leader;
  if (const kiln_tensor* tensor = bind_unless_tensor(argument, given, frame))
    TensorBinder{module, argument, *tensor, frame}.bind(leader);
}

[[gnu::hot]] Binding bind_call(const Module& module, std::span<const kiln_arg> args, Frame& frame) {
  if (args.size() > module.args.size()) [[unlikely]]
    fail(KILN_INVALID_ARGUMENT, "{} arguments were given, and it takes {}", args.size(), module.args.size());
  reset_frame(module, frame);
  Leader leader;
  Footprints::Memory memory;
  Footprints footprints(memory);
  std::uint64_t doubts = 0;
  // The devices are one if no bit is set in some and clear in others.
  std::uint64_t in_any_device = 0;
  std::uint64_t in_every_device = ~std::uint64_t{0};
  const Argument* argument = module.args.data();
  for (const kiln_arg& given : args) {
    if (argument->may_be_unused) [[unlikely]]
      doubts |= kMayHaveUnused;
    if (const kiln_tensor* tensor = bind_unless_tensor(*argument, given, frame)) {
      const Footprint footprint = TensorBinder{module, *argument, *tensor, frame}.bind(leader);
      if (footprints.add(footprint, argument->is_written())) [[unlikely]]
        doubts |= kMayOverlap;
      in_any_device |= std::bit_cast<std::uint64_t>(tensor->device);
      in_every_device &= std::bit_cast<std::uint64_t>(tensor->device);
    }
    ++argument;
  }
  if (args.size() < module.fewest_args) [[unlikely]] {
    while (argument->optional) ++argument;
    refuse_argument(*argument, {});
  }
  for (const auto& [slot, fallback] : module.if_unbound) {
    if (frame[slot] == kUnbound) frame[slot] = fallback;
  }
  for (const TypeVariable& type : module.following_types) {
    if (frame[type.slot] == kUnbound) frame[type.slot] = type.fallback_in(frame);
  }
  if (const std::string* broken = module.checks.empty() ? nullptr : module.checks.run(frame)) [[unlikely]]
    refuse_requirement(module, *broken, frame);

  auto device = std::bit_cast<kiln_device>(in_any_device);
  if (in_any_device != in_every_device || device.type == KILN_DEVICE_CUDA_HOST ||
      device.type == KILN_DEVICE_HIP_HOST) [[unlikely]]
    device = common_device(module, args);
  return {device, doubts};
}

}  // namespace kiln::core
