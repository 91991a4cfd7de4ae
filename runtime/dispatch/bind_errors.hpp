// The binder's messages, which are kept out of its way.
#pragma once

#include <span>

#include "runtime/module/module.hpp"

namespace kiln::core {

// What is wrong with a tensor. Those about an axis come with its number.
enum class Fault : std::uint8_t {
  kType,
  kRank,
  kExtent,
  kNotPacked,
  kOverlapsItself,
  kScatteredRows,
  kAddress
};

[[noreturn, gnu::cold]] void refuse_tensor(Fault fault, const Module& module, const Argument& argument,
                                           const kiln_tensor& tensor, const Frame& frame, std::size_t axis);

// It is missing, of the wrong kind, or a scalar out of range.
[[noreturn, gnu::cold]] void refuse_argument(const Argument& argument, const kiln_arg& given);

[[noreturn, gnu::cold]] void refuse_order_of_rows(const Argument& argument,
                                                  std::span<const std::int64_t> axes,
                                                  std::span<const std::int64_t> wanted);

[[noreturn, gnu::cold]] void refuse_leading_axes(const Argument& argument, std::span<const std::int64_t> axes,
                                                 const Argument& other,
                                                 std::span<const std::int64_t> other_axes);

[[noreturn, gnu::cold]] void refuse_requirement(const Module& module, const std::string& text,
                                                const Frame& frame);

}  // namespace kiln::core
