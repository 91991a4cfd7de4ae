#include "runtime/dispatch/inner_call.hpp"

#include <fmt/ranges.h>

#include "runtime/base/args.hpp"
#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

// A scalar that was left out has the caller's default, which need not be the callee's.
kiln_arg forwarded(const CallArgument& given, const Module& caller, std::span<const kiln_arg> own,
                   const Frame& frame) {
  const Argument& argument = caller.args[given.position];
  const kiln_arg as_given = given.position < own.size() ? own[given.position] : kiln_arg{};
  const std::int64_t bits = frame[argument.scalar_slot()];
  if (!given.words.empty()) return integer_arg(given.words[bits]);
  const bool is_fresh = caller.fresh_seed && caller.fresh_seed->position == given.position;
  if (as_given.kind != KILN_ARG_DEFAULT || argument.is_tensor() || is_fresh) return as_given;
  if (argument.number == Argument::Number::kF32)
    return {KILN_ARG_FLOAT, {.f = std::bit_cast<float>(static_cast<std::int32_t>(bits))}};
  if (argument.number == Argument::Number::kF64) return {KILN_ARG_FLOAT, {.f = std::bit_cast<double>(bits)}};
  return {argument.dtype->dlpack.code == KILN_UINT ? KILN_ARG_UINT : KILN_ARG_INT, {.i = bits}};
}

}  // namespace

InnerCall folded(InnerCall call, const Frame& known) {
  for (CallArgument& given : call.args) {
    for (Formula* formula : {&given.value, &given.type, &given.room}) *formula = fold(*formula, known);
    for (Formula& extent : given.extents) extent = fold(extent, known);
  }
  return call;
}

InnerArgs::InnerArgs(const InnerCall& call, const Module& caller, std::span<const kiln_arg> own,
                     const Frame& frame, kiln_device device) {
  for (const CallArgument& given : call.args) {
    kiln_arg& arg = args_[count_++];
    switch (given.kind) {
      case CallArgument::Kind::kLeftOut: arg = {}; break;
      case CallArgument::Kind::kForwarded: arg = forwarded(given, caller, own, frame); break;
      case CallArgument::Kind::kRegion: arg = view_region(given, frame, device); break;
      case CallArgument::Kind::kInteger: arg = integer_arg(evaluate(given.value, frame)); break;
      case CallArgument::Kind::kFloat: arg = {KILN_ARG_FLOAT, {.f = given.number}}; break;
    }
  }
}

kiln_arg InnerArgs::view_region(const CallArgument& given, const Frame& frame, kiln_device device) {
  auto& [tensor, shape] = regions_[regions_used_++];
  std::int64_t count = 1;
  bool fits = true;
  for (std::size_t axis = 0; axis < given.extents.size(); ++axis) {
    shape[axis] = evaluate(given.extents[axis], frame);
    fits = fits && shape[axis] >= 0 && !__builtin_mul_overflow(count, shape[axis], &count);
  }
  if (const std::int64_t room = evaluate(given.room, frame); !fits || count > room)
    fail(KILN_INVALID_ARGUMENT, "the region '{}' has {} elements, and cannot be given as {}",
         given.value.text, room, std::span(shape).first(given.extents.size()));
  const std::int64_t workspace = frame[kWorkspaceSlot] != 0 ? frame[kWorkspaceSlot] : kWorkspaceAlignment;
  tensor = {std::bit_cast<void*>(workspace + evaluate(given.value, frame)),
            device,
            static_cast<std::int32_t>(given.extents.size()),
            DType::with_id(evaluate(given.type, frame)),
            shape.data(),
            nullptr,
            0};
  return tensor_arg(tensor);
}

}  // namespace kiln::core
