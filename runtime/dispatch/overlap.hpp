// Whether tensors share memory. Their shapes have been checked, and nothing here allocates.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/kiln.h"

namespace kiln::core {

// The addresses from a tensor's first byte to past its last, gaps included. Both are 0 if it is empty.
struct Footprint {
  bool meets(Footprint other) const { return begin < other.end && other.begin < end; }
  bool contains(Footprint other) const { return begin <= other.begin && other.end <= end; }

  std::uint64_t begin;
  std::uint64_t end;
};

Footprint footprint_of(const kiln_tensor& tensor);

// Whether a byte belongs to both, so views that interleave without touching do not overlap. Strides so
// irregular that a million trials cannot tell count as overlapping.
bool tensors_overlap(const kiln_tensor& a, const kiln_tensor& b);
bool tensor_overlaps(const kiln_tensor& tensor, const void* memory, std::int64_t bytes);

// Whether each element of one, in order, has the very bytes of that element of the other.
bool are_same_view(const kiln_tensor& a, const kiln_tensor& b);

// An axis whose step does not clear all that the axes with shorter steps cover.
std::optional<std::size_t> overlapping_axis(const kiln_tensor& tensor);

}  // namespace kiln::core
