#include "runtime/module/argument.hpp"

#include <cmath>

#include "runtime/base/args.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

std::string legal_values(const Argument& argument) {
  if (!argument.choices.empty()) return "one of " + join(argument.choices);
  if (argument.dtype->dlpack.code == KILN_BOOL) return "true or false";
  if (!argument.dtype->is_float())
    return fmt::format("an integer from {} to {}", argument.lowest, argument.highest);
  std::string text = "a number";
  if (std::isfinite(argument.lowest_float)) text += fmt::format(", at least {}", argument.lowest_float);
  if (std::isfinite(argument.highest_float)) text += fmt::format(", at most {}", argument.highest_float);
  return text;
}

kiln_arg read_scalar(const Argument& argument, std::string_view text) {
  if (!argument.choices.empty()) {
    return integer_arg(std::ranges::find(argument.choices, text) - argument.choices.begin());
  }
  if (argument.dtype->dlpack.code == KILN_BOOL) {
    const std::string word = lower_case(text);
    if (word == "true" || word == "false") return integer_arg(word == "true" ? 1 : 0);
  }
  if (const auto number = parse_number<std::int64_t>(text)) return integer_arg(*number);
  if (const auto number = parse_number<std::uint64_t>(text)) return {KILN_ARG_UINT, {.u = *number}};
  if (const auto number = parse_number<double>(text)) return {KILN_ARG_FLOAT, {.f = *number}};
  return {};
}

[[noreturn]] void refuse(const Argument& argument, std::string_view given) {
  fail(KILN_INVALID_ARGUMENT, "'{}' is {}; it must be {}", argument.name, given, legal_values(argument));
}

}  // namespace

kiln_arg Argument::parse(std::string_view text) const {
  const kiln_arg value = read_scalar(*this, text);
  if (std::int64_t bits = 0; !encode(value, bits)) refuse(*this, fmt::format("'{}'", text));
  return value;
}

void Argument::refuse_scalar(const kiln_arg& given) const {
  switch (given.kind) {
    case KILN_ARG_INT: refuse(*this, fmt::format("{}", given.value.i));
    case KILN_ARG_UINT: refuse(*this, fmt::format("{}", given.value.u));
    case KILN_ARG_FLOAT: refuse(*this, fmt::format("the float {}", given.value.f));
    case KILN_ARG_TENSOR: refuse(*this, "a tensor");
    default: refuse(*this, fmt::format("of the unknown kind {}", given.kind));
  }
}

std::string Argument::parameter_type() const {
  const std::string element = dtype != nullptr ? std::string(dtype->in_kernels) : type_name;
  const std::string pointee = is_written() ? element : "const " + element;
  switch (view) {
    case View::kColumn: return "kiln::Column<" + pointee + '>';
    case View::kIndices: return is_written() ? "kiln::Indices<void>" : "kiln::Indices<const void>";
    case View::kPerRow: return "kiln::PerRow<" + element + '>';
    case View::kRows: return "kiln::Rows<" + pointee + '>';
    default: return is_tensor() ? pointee + '*' : element;
  }
}

std::string Argument::describe() const {
  std::vector<std::string> extents;
  extents.reserve(axes.size());
  for (const Axis& axis : axes) extents.push_back(axis.extent.text);
  if (first_axis_is_optional) extents.front() += '?';
  if (has_leading_axes) extents.front() += kLeadingAxes;
  const std::string shaped = fmt::format("{}[{}]", type_name, join(extents));
  if (is_tensor()) {
    constexpr std::array<std::string_view, 3> kKinds{"in", "out", "inout"};
    return fmt::format("{} {}{}", kKinds[static_cast<std::size_t>(kind)], shaped,
                       optional ? ", optional" : "");
  }
  std::string text = choices.empty() ? type_name : join(choices, " | ");
  if (per_row) text += " or " + shaped;
  return optional ? text + " = " + default_text : text;
}

}  // namespace kiln::core
