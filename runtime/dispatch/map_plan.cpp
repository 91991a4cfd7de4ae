#include "runtime/dispatch/map_plan.hpp"

#include <atomic>
#include <cstring>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

constexpr std::int64_t kAlignment = 16;
constexpr std::int64_t kLongestBox = 256;
constexpr std::int64_t kLongestStep = 8;
constexpr std::int64_t kLongestAxis = std::int64_t{1} << 32;
constexpr std::int64_t kLongestStride = (std::int64_t{1} << 40) - 1;

// A model's calls come back to the same tensors, and the driver takes longer to encode a map than all else in
// a call.
struct RecentMap {
  static constexpr int kPlaceBits = 9;

  // The plan, the address, and each axis's extent and stride.
  std::array<std::int64_t, 2 + (2 * kMaxMappedRank)> key;
  std::array<std::byte, kTensorMapBytes> encoded;
};

RecentMap& recent_map(std::uint64_t hash) {
  using Maps = std::array<RecentMap, std::size_t{1} << RecentMap::kPlaceBits>;
  thread_local const auto maps = std::make_unique<Maps>();
  return (*maps)[hash * 0x9e3779b97f4a7c15 >> (64 - RecentMap::kPlaceBits)];
}

std::atomic<std::int64_t> plans_made = 0;

}  // namespace

MapPlan::MapPlan(const TensorMap& map, const Module& module, const Frame& known)
    : map_(map), serial_(++plans_made) {
  fixed_.element_bytes = static_cast<std::uint32_t>(module.type_in(*map.of, known).bytes(1));
  for (auto extent = map.box.rbegin(); extent != map.box.rend(); ++extent) {
    const std::int64_t elements = evaluate(*extent, known);
    if (elements < 1 || elements > kLongestBox)
      fail(KILN_INVALID_ARGUMENT, "the box of {} has an extent of {}; the limit is {}", map.name, elements,
           kLongestBox);
    fixed_.box[fixed_.rank++] = static_cast<std::uint32_t>(elements);
  }
  const std::int64_t swizzle = evaluate(map.swizzle, known);
  const std::int64_t row_bytes = std::int64_t{fixed_.box[0]} * fixed_.element_bytes;
  const bool swizzle_fits =
      swizzle == 0 || ((swizzle == 32 || swizzle == 64 || swizzle == 128) && row_bytes <= swizzle);
  if (row_bytes % kAlignment != 0 || !swizzle_fits) {
    fail(KILN_INVALID_ARGUMENT,
         "the box of {} has rows of {} bytes and a swizzle of {}; rows are a multiple of 16, and no longer "
         "than a swizzle of 32, 64 or 128",
         map.name, row_bytes, swizzle);
  }
  fixed_.swizzle_bytes = static_cast<std::uint32_t>(swizzle);
  const std::int64_t step = evaluate(map.row_step, known);
  if (step < 1 || step > kLongestStep || step * fixed_.box[1] > kLongestBox) {
    fail(KILN_INVALID_ARGUMENT,
         "{} has a row_step of {}; it is from 1 to {}, and its box spans at most {} rows", map.name, step,
         kLongestStep, kLongestBox);
  }
  fixed_.row_step = static_cast<std::uint32_t>(step);
}

void MapPlan::encode(Device& device, Frame& frame) const {
  const std::int64_t address = frame[map_.of->slot];
  if (address == 0 && map_.of->optional) {
    std::memset(&frame[map_.slot], 0, kTensorMapBytes);
    return;
  }
  RecentMap& recent = recent_map(static_cast<std::uint64_t>(address + serial_));
  const auto for_each_word = [&](const auto& visit) {
    std::int64_t* word = recent.key.data();
    visit(*word++, serial_), visit(*word++, address);
    for (const Axis& axis : map_.of->axes)
      visit(*word++, frame[axis.slot]), visit(*word++, axis.stride_slot != 0 ? frame[axis.stride_slot] : 0);
  };
  std::int64_t differences = 0;
  for_each_word([&](std::int64_t known, std::int64_t wanted) { differences |= known ^ wanted; });
  if (differences == 0) {
    std::memcpy(&frame[map_.slot], recent.encoded.data(), kTensorMapBytes);
    return;
  }
  encode_anew(device, frame);
  for_each_word([](std::int64_t& known, std::int64_t wanted) { known = wanted; });
  std::memcpy(recent.encoded.data(), &frame[map_.slot], kTensorMapBytes);
}

// An axis that is never stepped along, or along which the tensor is shared, is mapped as one of one element.
void MapPlan::encode_anew(Device& device, Frame& frame) const {
  MappedTensor mapped = fixed_;
  mapped.data = std::bit_cast<void*>(frame[map_.of->slot]);
  bool is_legal = mapped.data != nullptr && frame[map_.of->slot] % kAlignment == 0;
  WideInteger span = mapped.element_bytes;  // of the axes so far
  for (std::size_t i = 0; i < mapped.rank; ++i) {
    const Axis& axis = map_.of->axes[mapped.rank - 1 - i];
    WideInteger stride =
        axis.stride_slot != 0 ? WideInteger{frame[axis.stride_slot]} * mapped.element_bytes : span;
    const std::int64_t extent = stride == 0 ? 1 : frame[axis.slot];
    if (extent == 1 && i > 0) stride = (span + kAlignment - 1) & -kAlignment;
    is_legal = is_legal && extent >= 1 && extent <= kLongestAxis && stride > 0 && stride <= kLongestStride &&
               (i == 0 ? stride == span : stride % kAlignment == 0);
    if (!is_legal) {
      fail(KILN_INVALID_ARGUMENT,
           "'{}' cannot be mapped: it must not be empty, its last axis must be packed, and its address and "
           "other strides must be positive multiples of 16 bytes. The variant's `when` should see to that",
           map_.of->name);
    }
    mapped.extents[i] = extent;
    mapped.stride_bytes[i] = static_cast<std::uint64_t>(stride);
    span = stride * extent;
  }
  if (map_.remainder) mapped.box[1] = static_cast<std::uint32_t>((mapped.extents[1] - 1) % mapped.box[1]) + 1;
  device.encode_tensor_map(mapped, &frame[map_.slot]);
}

}  // namespace kiln::core
