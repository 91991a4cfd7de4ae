#include "runtime/dispatch/bind_errors.hpp"

#include <fmt/ranges.h>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/expression_parser.hpp"

namespace kiln::core {
namespace {

std::string wanted_type(const Module& module, const Argument& argument, const Frame& frame) {
  if (argument.type_slot != 0 && frame[argument.type_slot] != kUnbound) {
    return fmt::format("{}, which is {} in this call", argument.type_name,
                       module.type_in(argument, frame).name);
  }
  std::vector<std::string> names;
  names.reserve(argument.accepted_types.size());
  for (const std::int64_t id : argument.accepted_types) names.emplace_back(dtype_with_id(id).name);
  return (names.size() > 1 ? "one of " : "") + join(names);
}

std::string describe_fault(Fault fault, const Module& module, const Argument& argument,
                           const kiln_tensor& tensor, const Frame& frame, std::size_t axis) {
  if (fault == Fault::kType) {
    return fmt::format("has type {}; it must be {}", describe_dtype(tensor.dtype),
                       wanted_type(module, argument, frame));
  }
  if (fault == Fault::kAddress) {
    return tensor.data == nullptr
               ? "has elements, but its data pointer is null"
               : fmt::format("is not aligned to its {}-byte elements", bytes_of(1, tensor.dtype));
  }
  const std::string declared = fmt::format("it is declared `{}`", argument.describe());
  if (tensor.ndim < 0 || tensor.ndim > KILN_MAX_RANK || (tensor.shape == nullptr && tensor.ndim > 0))
    return fmt::format("has {} dimensions or a null shape; {}", tensor.ndim, declared);
  const std::span shape(tensor.shape, static_cast<std::size_t>(tensor.ndim));
  if (fault == Fault::kRank) return fmt::format("has shape {}; {}", shape, declared);
  if (fault == Fault::kExtent) {
    const Axis& wrong = argument.axes[axis];
    const std::int64_t known = frame[wrong.slot];
    return fmt::format(
        "has shape {}; {}, and {} {}", shape, declared, wrong.extent.text,
        known == kUnbound ? "is negative or too large" : fmt::format("is {} in this call", known));
  }
  std::string problem =
      fmt::format("its axis {} {}", axis,
                  fault == Fault::kNotPacked ? "must be packed" : "overlaps itself, which an output cannot");
  if (fault == Fault::kScatteredRows) {
    problem = argument.view == View::kRows ? "its leading axes can have at most three strides, and 2^32 rows"
                                           : "one stride must lead from each of its rows to the next";
  }
  return fmt::format("has shape {} and strides {}, but {}; pass a contiguous {}", shape,
                     std::span(tensor.strides, shape.size()), problem,
                     argument.is_written() ? "tensor" : "copy");
}

}  // namespace

void refuse_tensor(Fault fault, const Module& module, const Argument& argument, const kiln_tensor& tensor,
                   const Frame& frame, std::size_t axis) {
  fail(KILN_INVALID_ARGUMENT, "'{}' {}", argument.name,
       describe_fault(fault, module, argument, tensor, frame, axis));
}

void refuse_argument(const Argument& argument, const kiln_arg& given) {
  if (given.kind == KILN_ARG_DEFAULT || (given.kind == KILN_ARG_TENSOR && given.value.tensor == nullptr)) {
    fail(KILN_INVALID_ARGUMENT, "'{}' ({}) is missing", argument.name, argument.describe());
  }
  if (!argument.is_tensor()) argument.refuse_scalar(given);
  fail(KILN_INVALID_ARGUMENT, "'{}' is a scalar; it must be a tensor: {}", argument.name,
       argument.describe());
}

void refuse_order_of_rows(const Argument& argument, std::span<const std::int64_t> axes,
                          std::span<const std::int64_t> wanted) {
  fail(KILN_INVALID_ARGUMENT, "'{}' has shape {}, but this call's rows are {}; give that, or flatten it",
       argument.name, axes, wanted);
}

void refuse_leading_axes(const Argument& argument, std::span<const std::int64_t> axes, const Argument& other,
                         std::span<const std::int64_t> other_axes) {
  fail(KILN_INVALID_ARGUMENT,
       "'{}' has the leading axes {}, and '{}' has {}; give the same, or flatten them to one", argument.name,
       axes, other.name, other_axes);
}

void refuse_requirement(const Module& module, const std::string& text, const Frame& frame) {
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
  for (const Argument& argument : module.args) {
    for (const Axis& axis : argument.axes) {
      if (axis.check == text)
        known += fmt::format("; '{}' has {} there, and needs {}", argument.name, frame[axis.slot],
                             evaluate(axis.extent, frame));
    }
  }
  fail(KILN_INVALID_ARGUMENT, "`{}` must hold, and does not{}", text, known);
}

}  // namespace kiln::core
