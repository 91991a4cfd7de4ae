// kiln/nvidia/tma.cuh for the CPU: loads only.
#pragma once

#include "barrier.cuh"

namespace kiln {

enum class Reuse { kSome, kNone };

// The CPU device fills it with the runtime's MappedTensor, whose innermost axis comes first.
struct TensorMap {
  struct Corner {
    u32 batch;
    u32 row;
    u32 column;
  };

  template <Reuse>
  void load(Corner at, u32 to, Barrier& done) const;

  u32 box_bytes() const { return box[0] * box[1] * box[2] * element_bytes; }

  // Coordinates are signed.
  void copy_box(Corner corner, u32 to) const {
    for (u32 i = 0; i < box[0] * box[1] * box[2]; ++i) {
      const int place[3] = {int(corner.column + i % box[0]), int(corner.row + i / box[0] % box[1]),
                            int(corner.batch + i / box[0] / box[1])};
      const u8* from = data;
      bool is_inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        is_inside = is_inside && place[axis] >= 0 && place[axis] < extents[axis];
        from += place[axis] * stride_bytes[axis];
      }
      u8* element = emulated::at(emulated::swizzle(to + i * element_bytes, swizzle_bytes));
      for (u32 byte = 0; byte < element_bytes; ++byte) element[byte] = is_inside ? from[byte] : 0;
    }
  }

  const u8* data;
  u32 element_bytes, rank, swizzle_bytes;
  i64 extents[5], stride_bytes[5];
  u32 box[5];
};

namespace emulated {

struct BulkCopy {
  const Barrier* done;  // null in a free entry
  const TensorMap* map;
  TensorMap::Corner corner;
  u32 to;
};
static thread_local BulkCopy bulk_copies[256];

inline int land_copies_for(const Barrier& barrier) {
  int bytes = 0;
  for (BulkCopy& copy : bulk_copies) {
    if (copy.done != &barrier) continue;
    copy.map->copy_box(copy.corner, copy.to);
    bytes += copy.map->box_bytes();
    copy.done = nullptr;
  }
  return bytes;
}

}  // namespace emulated

template <Reuse>
[[gnu::noinline]] void TensorMap::load(Corner at, u32 to, Barrier& done) const {
  emulated::require(rank == 3 && to % (8 * swizzle_bytes) == 0 && box[0] * element_bytes == swizzle_bytes);
  memset(emulated::at(to), 0xff, box_bytes());
  for (emulated::BulkCopy& copy : emulated::bulk_copies) {
    if (copy.done != nullptr) continue;
    copy = {&done, this, at, to};
    return;
  }
  __trap();
}

inline void publish_to_tma() {}

}  // namespace kiln
