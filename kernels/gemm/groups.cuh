// The hook `rows` for groups of rows that each have their own weights, and whose sizes are on the device.
//
// The product has M * slots rows, which are those of a and y in order. But with `entries`, each stands for a
// slot of a token: it gathers that token's row of a, or is scattered to that slot's row of y.
#pragma once

constexpr bool kWeighsRows = routed == routed_weighted_gather;
constexpr bool kGathers = routed == routed_gather || kWeighsRows;

KILN_DEVICE constexpr int slots_of(const Call& call) { return KILN_SIZE(FIXED_SLOTS, call.slots); }
KILN_DEVICE int rows_of_product(const Call& call) { return static_cast<int>(call.M) * slots_of(call); }

// Whatever the offsets and counts hold, these lie within the product.
KILN_DEVICE kiln::RowRange live_rows(const Call& call, int group) {
  const auto start = [&](int of) -> int {
    if (call.offsets) return kiln::clamp<i64>(call.offsets.at(of), 0, rows_of_product(call));
    return of * (rows_of_product(call) / static_cast<int>(call.E));
  };
  const int first = start(group), size = max(start(group + 1) - first, 0);
  return {first, call.counts ? static_cast<int>(kiln::clamp<i64>(call.counts.at(group), 0, size)) : size};
}

template <u32 BAND, u32 DIES, int HEIGHT_STEP = TILE_M, class Visit>
KILN_DEVICE void for_each_tile(const Call& call, Visit visit) {
  const kiln::GroupedScheduler<TILE_M, BAND, DIES, HEIGHT_STEP> tiles{static_cast<int>(call.E),
                                                                      tiles_across<TILE_N>(call)};
  tiles.for_each([&](int group) { return live_rows(call, group); },
                 [&](kiln::GroupTile tile) {
                   const u32 first = tile.rows.first;
                   visit(Position{tile.group, first, tile.column * kTileColumns, first + tile.rows.count});
                 });
}

KILN_DEVICE u32 entry_at(const Call& call, Position at) {
  return min(static_cast<u32>(call.entries[at.m]), static_cast<u32>(rows_of_product(call) - 1));
}

KILN_DEVICE u32 row_in_a(const Call& call, Position at) {
  return kGathers ? entry_at(call, at) / slots_of(call) : at.m;
}
KILN_DEVICE u32 row_in_y(const Call& call, Position at) {
  return routed == routed_scatter ? entry_at(call, at) : at.m;
}

KILN_DEVICE const T* a_row(const Call& call, Position at) { return call.a + row_in_a(call, at) * call.a_row; }
KILN_DEVICE O* y_row(const Call& call, Position at) { return call.y + row_in_y(call, at) * call.y_row; }

// A tile of a from term k on, as a Loader takes it.
struct TileOfA {
  KILN_DEVICE bool has(int row, int column) const { return origin.m + row < origin.end && column < columns; }
  KILN_DEVICE const T* at(int row, int column) const {
    return a_row(call, origin.moved_within(call, row, 0)) + (i64{k_of(call)} - columns) + column;
  }
  KILN_DEVICE bool is_aligned() const {
    return (reinterpret_cast<kiln::u64>(call.a) | call.a_row * sizeof(T)) % 16 == 0;
  }

  const Call& call;
  Position origin;
  int columns;
};

KILN_DEVICE TileOfA a_tile(const Call& call, Position at, int k) { return {call, at, k_of(call) - k}; }

KILN_DEVICE const Addend* bias_at(const Call& call, Position at) {
  return call.bias + at.batch * call.bias_group;
}

KILN_DEVICE float a_scale_at(const Call& call, Position at) {
  const u32 row = row_in_a(call, at);
  if constexpr (!kWeighsRows) return call.a_scale[row];
  return call.a_scale[row] *
         call.slot_weights[row * call.slot_weights_row + entry_at(call, at) % slots_of(call)];
}

KILN_DEVICE const float* a_block_scale(const auto& call, Position at, i64 block) {
  return call.a_block_scales + row_in_a(call, at) * call.a_scales_row + block * call.a_scales_block;
}
