#pragma once

#include <array>
#include <cstdint>

namespace kiln::core {

constexpr std::size_t kMaxMappedRank = 5;
constexpr std::size_t kTensorMapBytes = 128;

// A tensor in device memory, and the box that one bulk copy moves. The innermost axis comes first.
struct MappedTensor {
  void* data = nullptr;
  std::uint32_t element_bytes = 0;
  std::uint32_t rank = 0;
  std::uint32_t swizzle_bytes = 0;
  std::uint32_t row_step = 1;  // between the rows that a box takes, along the second axis
  std::array<std::uint64_t, kMaxMappedRank> extents{};
  std::array<std::uint64_t, kMaxMappedRank> stride_bytes{};
  std::array<std::uint32_t, kMaxMappedRank> box{};
};

}  // namespace kiln::core
