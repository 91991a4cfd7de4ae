#include "runtime/dispatch/problem.hpp"

#include <numeric>

#include "runtime/base/args.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/binder.hpp"

namespace kiln::core {
namespace {

// Whether it is just that dimension, once its conditions are decided.
bool comes_to(const Expr& extent, Slot dimension, const Frame& frame) {
  const auto& [condition, then, otherwise] = extent->operands;
  if (extent->opcode == Opcode::kSelect)
    return comes_to(evaluate({"a condition", condition}, frame) != 0 ? then : otherwise, dimension, frame);
  return extent->opcode == Opcode::kSlot && std::cmp_equal(extent->value, dimension);
}

// Goes through the axes from the one that lies innermost in memory.
std::vector<std::int64_t> strides_for(const std::vector<std::int64_t>& shape, const kiln_tensor& old) {
  std::vector<std::int64_t> strides(old.strides, old.strides + old.ndim);
  // An axis of one element may have had any stride.
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    const std::int64_t least = axis + 1 < strides.size() ? strides[axis + 1] * old.shape[axis + 1] : 1;
    if (old.shape[axis] == 1 && shape[axis] != 1) strides[axis] = std::max(strides[axis], least);
  }
  std::vector<std::size_t> order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](std::size_t axis) { return std::pair(strides[axis], strides.size() - axis); });
  std::int64_t old_span = 1, span = 1;
  for (const std::size_t axis : order) {
    const std::int64_t stride = strides[axis];
    if (stride < old_span) continue;
    strides[axis] =
        stride == old_span ? span : stride * (1 + ((std::max<std::int64_t>(span, 1) - 1) / stride));
    // An overflow is refused when the call is bound.
    std::ignore = __builtin_mul_overflow(stride, std::max<std::int64_t>(old.shape[axis], 1), &old_span);
    std::ignore = __builtin_mul_overflow(strides[axis], std::max<std::int64_t>(shape[axis], 1), &span);
    old_span = std::max<std::int64_t>(old_span, 1);
  }
  return strides;
}

}  // namespace

kiln_tensor view_of(const Layout& layout, void* data, kiln_device device) {
  return {data,
          device,
          static_cast<std::int32_t>(layout.shape.size()),
          layout.dtype->dlpack,
          layout.shape.data(),
          nullptr,
          0};
}

Problem::Problem(const Module& module, const Assignments& assignments)
    : module_(module), scalars_(module.args.size()) {
  reset_frame(module, frame_);
  for (const auto& [name, text] : assignments) {
    module.assign(name, text, frame_);
    if (const Argument* argument = find_named(module.args, name);
        argument != nullptr && (argument->is_tensor() || text == kGivenAsTensor)) {
      tensors_mentioned_.insert(module.position_of(name));
    } else if (argument != nullptr) {
      scalars_[module.position_of(name)] = argument->parse(text);
    }
    if (const Dimension* stride = find_named(module.strides, name)) strides_given_.insert(stride->slot);
  }
}

Problem Problem::of_call(const Module& module, std::span<const kiln_arg> args) {
  Problem problem(module, {});
  problem.takes_settings_ = false;
  Frame& frame = problem.frame_;
  for (std::size_t i = 0; i < std::min(args.size(), module.args.size()); ++i) {
    const Argument& argument = module.args[i];
    const kiln_arg& given = args[i];
    if (given.kind == KILN_ARG_TENSOR && given.value.tensor != nullptr && argument.may_be_tensor()) {
      problem.learn_layout(argument, *given.value.tensor);
    } else if (given.kind != KILN_ARG_DEFAULT || argument.kind != Argument::Kind::kOut) {
      bind_argument(module, argument, given, frame);
    }
  }
  for (const SolvedDimension& each : module.solved) frame[each.slot] = evaluate(each.value, frame);
  return problem;
}

void Problem::learn(std::size_t position, const Layout& layout) {
  const Argument& argument = module_.args[position];
  if (!argument.may_be_tensor()) {
    fail(KILN_INVALID_ARGUMENT, "'{0}' is a scalar, not a tensor; give it as --set {0}=VALUE", argument.name);
  }
  learn_layout(argument, view_of(layout, nullptr, {}));
  for (const SolvedDimension& each : module_.solved) frame_[each.slot] = evaluate(each.value, frame_);
}

void Problem::learn_layout(const Argument& argument, const kiln_tensor& tensor) {
  const kiln_tensor packed{
      std::bit_cast<void*>(kFullAlignment), {}, tensor.ndim, tensor.dtype, tensor.shape, nullptr, 0};
  bind_argument(module_, argument, tensor_arg(packed), frame_);
  if (!argument.has_leading_axes || argument.axes.front().dimension != argument.axes.front().slot) return;
  const std::size_t leading = tensor.ndim + 1 - argument.axes.size();
  // The first in the signature has the say, since the others may be flattened, or have more axes of one.
  for (std::size_t i = 0; leading_dimension_ != 0 && &module_.args[i] != &argument; ++i) {
    if (module_.args[i].has_leading_axes && has_tensor(i)) return;
  }
  leading_dimension_ = argument.axes.front().slot;
  leading_axes_.assign(tensor.shape, tensor.shape + leading);
}

void Problem::assume_extent(std::int64_t extent) {
  for (const Dimension& dimension : module_.dimensions) {
    // One that only absent tensors have is 0, as it will be in the call.
    bool is_absent = module_.fallback_for(dimension.slot) == 0;
    for (std::size_t i = 0; i < module_.args.size(); ++i) {
      if (has_tensor(i) && std::ranges::count(module_.args[i].axes, dimension.slot, &Axis::dimension) > 0)
        is_absent = false;
    }
    if (frame_[dimension.slot] == kUnbound) frame_[dimension.slot] = is_absent ? 0 : extent;
  }
}

Layout Problem::layout_of(std::size_t position) const {
  Frame frame = frame_;
  for (const TypeVariable& type : module_.types) {
    if (frame[type.slot] == kUnbound) frame[type.slot] = type.fallback_in(frame);
  }
  const Argument& argument = module_.args[position];
  const bool omits_axis = argument.first_axis_is_optional && frame[argument.axes.front().slot] == kUnbound;
  const std::span axes = std::span(argument.axes).subspan(omits_axis ? 1 : 0);
  for (const Dimension& dimension : module_.dimensions) {
    if (frame[dimension.slot] != kUnbound) continue;
    const auto has_it = [&](const Axis& axis) { return axis.dimension == dimension.slot; };
    const std::optional<std::int64_t> fallback = module_.fallback_for(dimension.slot);
    if (std::ranges::any_of(axes, has_it) || !fallback) {
      fail(KILN_INVALID_ARGUMENT, "nothing says what the dimension {} is; give {}", dimension.name,
           takes_settings_ ? fmt::format("it as --set {}=VALUE", dimension.name)
                           : fmt::format("'{}' yourself", argument.name));
    }
    frame[dimension.slot] = *fallback;
  }
  // For the specialised lets. A requirement that fails here fails the call too, which reports it.
  module_.checks.run(frame);
  Layout layout{&module_.type_in(argument, frame), {}};
  for (const Axis& axis : axes) {
    if (layout.shape.emplace_back(evaluate(axis.extent, frame)) >= 0) continue;
    fail(KILN_INVALID_ARGUMENT, "'{}' is declared `{}`, and {} is {}", argument.name, argument.describe(),
         axis.extent.text, layout.shape.back());
  }
  if (argument.has_leading_axes && comes_to(axes.front().extent.expr, leading_dimension_, frame)) {
    layout.shape.erase(layout.shape.begin());
    layout.shape.insert(layout.shape.begin(), leading_axes_.begin(), leading_axes_.end());
  }
  return layout;
}

bool Problem::has_tensor(std::size_t position) const {
  const Argument& argument = module_.args[position];
  return (argument.is_tensor() && !argument.optional) ||
         (argument.may_be_tensor() && frame_[argument.slot] != 0);
}

bool Problem::wants_tensor(std::size_t position) const {
  const Argument& argument = module_.args[position];
  return has_tensor(position) ||
         (argument.kind == Argument::Kind::kOut && !tensors_mentioned_.contains(position) &&
          (!argument.companion || has_tensor(*argument.companion)));
}

void Problem::assume_scalars() {
  // Tools compare calls with each other, and capture them.
  if (const auto& seed = module_.fresh_seed; seed && scalars_[seed->position].kind == KILN_ARG_DEFAULT)
    scalars_[seed->position] = integer_arg(0);
  for (std::size_t i = 0; i < scalars_.size(); ++i) {
    const Argument& scalar = module_.args[i];
    if (has_tensor(i) || scalar.optional || scalars_[i].kind != KILN_ARG_DEFAULT) continue;
    scalars_[i] =
        scalar.dtype->is_float()
            ? kiln_arg{KILN_ARG_FLOAT, {.f = std::clamp(1.0, scalar.lowest_float, scalar.highest_float)}}
            : integer_arg(
                  static_cast<std::int64_t>(std::clamp<WideInteger>(1, scalar.lowest, scalar.highest)));
    scalar.encode(scalars_[i], frame_[scalar.scalar_slot()]);
  }
}

PlaceholderCall::PlaceholderCall(const Module& module, const Assignments& assignments, kiln_device device) {
  Problem problem(module, assignments);
  problem.assume_extent(1);
  problem.assume_scalars();
  args_ = problem.scalars();
  for (std::size_t i = 0; i < args_.size(); ++i) {
    if (!problem.has_tensor(i)) continue;
    const Argument& argument = module.args[i];
    Tensor& tensor = tensors_.emplace_back(
        Tensor{problem.layout_of(i), std::vector<std::int64_t>(argument.axes.size()), {}});
    std::uint64_t packed = 1;  // an overflow is refused when the call is bound
    for (std::size_t axis = argument.axes.size(); axis-- > 0; packed *= tensor.layout.shape[axis]) {
      const Slot slot = argument.axes[axis].stride_slot;
      tensor.strides[axis] =
          problem.strides_given_.contains(slot) ? problem.frame_[slot] : static_cast<std::int64_t>(packed);
    }
    const std::int64_t alignment = problem.frame_[argument.slot];
    tensor.view =
        view_of(tensor.layout, std::bit_cast<void*>(alignment != 0 ? alignment : kFullAlignment), device);
    tensor.view.strides = tensor.strides.data();
    args_[i] = tensor_arg(tensor.view);
  }
}

Assignments PlaceholderCall::resized(const Module& module, const Assignments& call,
                                     const Assignments& sizes) const {
  Assignments changed = overridden(call, sizes);
  Problem problem(module, changed);
  problem.assume_extent(1);
  for (std::size_t i = 0; i < args_.size(); ++i) {
    if (args_[i].kind != KILN_ARG_TENSOR) continue;
    const kiln_tensor& old = *args_[i].value.tensor;
    const std::vector<std::int64_t> strides = strides_for(problem.layout_of(i).shape, old);
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      const auto named =
          std::ranges::find(module.strides, module.args[i].axes[axis].stride_slot, &Dimension::slot);
      if (named != module.strides.end() && assigned(call, named->name) != nullptr &&
          assigned(sizes, named->name) == nullptr)
        changed = overridden(std::move(changed), {{named->name, std::to_string(strides[axis])}});
    }
  }
  return changed;
}

std::vector<Assignments> cases_of(const Module& module, const Assignments& settings) {
  std::vector<Assignments> cases;
  std::set<Assignments> seen;
  for (const Assignments& each : module.cases.empty() ? std::vector<Assignments>(1) : module.cases) {
    if (Assignments changed = overridden(each, settings); seen.insert(changed).second)
      cases.push_back(std::move(changed));
  }
  return cases;
}

}  // namespace kiln::core
