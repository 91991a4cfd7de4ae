#pragma once

#include <vector>

#include "runtime/module/module.hpp"

namespace kiln::core {

// The sizes whose tuned rows may serve an extent, in order: itself, the next multiple of 16 to 128, and the
// next power of two. The kernel still runs on the true extent.
inline std::array<std::int64_t, 3> buckets_of(std::int64_t extent) {
  if (extent > std::int64_t{1} << 61) return {extent, extent, extent};
  const std::int64_t step = extent <= 256 ? 16 : extent <= 1024 ? 32 : extent <= 4096 ? 64 : 128;
  return {extent, (extent + step - 1) & -step,
          static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(extent)))};
}

// Maps a call's dimensions to what was tuned for them. It is built once, and then only read.
template <class Value>
class TunedIndex {
 public:
  TunedIndex(const Module& module, std::size_t rows)
      : cells_(std::bit_ceil(2 * rows + 1)), slots_(module.row_slots) {
    while (bucket_ < slots_.size() && slots_[bucket_] != module.dimensions[module.bucket_dimension].slot)
      ++bucket_;
  }

  // `dimensions` must outlive this.
  void add(const std::vector<std::int64_t>& dimensions, Value value) {
    Frame frame;
    for (std::size_t i = 0; i < slots_.size(); ++i) frame[slots_[i]] = dimensions[i];
    Cell& cell = cells_[place_of(frame, bucket_extent(frame))];
    cell.dimensions = dimensions.data();
    cell.values.push_back(value);
  }

  // The first that `accept` takes, of those for the exact shape and then for its buckets; or null.
  template <class Accept>
  [[gnu::always_inline]] const Value* find(const Frame& frame, const Accept& accept) const {
    for (const std::int64_t extent : buckets_of(bucket_extent(frame))) {
      for (const Value& value : cells_[place_of(frame, extent)].values) {
        if (accept(value)) return &value;
      }
    }
    return nullptr;
  }

 private:
  struct Cell {
    const std::int64_t* dimensions = nullptr;
    std::vector<Value> values;  // in the order they were added
  };

  std::int64_t bucket_extent(const Frame& frame) const {
    return bucket_ == slots_.size() ? 0 : frame[slots_[bucket_]];
  }

  // Where that shape is, or would go.
  std::size_t place_of(const Frame& frame, std::int64_t extent) const {
    const auto dimension = [&](std::size_t i) { return i == bucket_ ? extent : frame[slots_[i]]; };
    std::uint64_t hash = 0;
    for (std::size_t i = 0; i < slots_.size(); ++i)
      hash = (hash ^ static_cast<std::uint64_t>(dimension(i))) * 0x9e3779b97f4a7c15;
    for (std::size_t place = hash >> 32;; ++place) {
      place &= cells_.size() - 1;
      if (cells_[place].values.empty()) return place;
      std::size_t same = 0;
      while (same < slots_.size() && cells_[place].dimensions[same] == dimension(same)) ++same;
      if (same == slots_.size()) return place;
    }
  }

  std::vector<Cell> cells_;
  std::vector<Slot> slots_;
  std::size_t bucket_ = 0;  // its place among those, or their end
};

}  // namespace kiln::core
