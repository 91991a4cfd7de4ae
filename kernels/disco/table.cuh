// The contraction and its adjoint as one gather, and the table from a plan that drives it.
//
// Either turns circular source rows into slots, each a row of nlon_out results:
//
//     slot[q] = scale * sum over source rows and taps t of  tap[t] * row[(step * q + t) mod width]
//
//                  source rows       slots                                                step
//     forward      x[i]              y[k, h], with k running fastest                      the stride
//     adjoint      grad_y[k, h]      every stride-th longitude of grad_x[i], from each    1
//
// Eight neighbouring slots are a group, and share their reads. A group has a list of segments: each is up to
// 40 consecutive taps on one source row, for all eight slots. Nothing that the table holds can cause a stray
// access.
#pragma once

#include "kiln/math.cuh"
#include "kiln/size.cuh"
#include "kiln/tile_order.cuh"
#include "kiln/vector.cuh"

using kiln::cdiv;
using kiln::clamp;
using kiln::i64;
using kiln::u32;

constexpr int kSlots = 8;
constexpr int kRun = 4;  // taps; segments begin and end with whole runs
constexpr int kMostTaps = 40;

constexpr int kFixedSourceStep = ADJOINT ? 1 : FIXED_STRIDE;
constexpr int kFixedResultStep = ADJOINT ? FIXED_STRIDE : 1;

KILN_DEVICE u32 basis_size(const Call& call) { return KILN_SIZE(FIXED_BASIS, call.kernel_size); }
KILN_DEVICE u32 columns_of(const Call& call) { return KILN_SIZE(FIXED_COLUMNS, call.nlon_out); }
KILN_DEVICE u32 stride_of(const Call& call) {
  return KILN_SIZE(FIXED_STRIDE, static_cast<u32>(call.nlon_in) / columns_of(call));
}
KILN_DEVICE u32 source_step(const Call& call) { return KILN_SIZE(kFixedSourceStep, stride_of(call)); }
KILN_DEVICE u32 source_width(const Call& call) {
  return KILN_SIZE(FIXED_SOURCE_WIDTH, ADJOINT ? call.nlon_out : call.nlon_in);
}

// One channel of a tensor on the input grid, or of one with a basis on the output grid.
template <class Element, int BASIS_SIZE>
struct Field {
  KILN_DEVICE i64 offset_of(u32 row) const {
    const u32 size = KILN_SIZE(BASIS_SIZE, basis);
    return row / size * row_stride + row % size * basis_stride;
  }
  KILN_DEVICE Element* row(u32 number) const { return data + offset_of(number); }

  Element* data;
  i64 row_stride;
  i64 basis_stride;
  u32 rows;
  u32 basis = 1;
};

// Channels are numbered through the batch. These are templates, since each direction's Call has its own
// names.
template <class AnyCall>
KILN_DEVICE auto source_of(const AnyCall& call, u32 channel) {
  const u32 item = channel / static_cast<u32>(call.C), within = channel % static_cast<u32>(call.C);
  if constexpr (ADJOINT) {
    return Field<const T, FIXED_BASIS>{call.grad_y + item * call.y_batch + within * call.y_channel,
                                       call.y_row, call.y_basis,
                                       static_cast<u32>(basis_size(call) * call.nlat_out), basis_size(call)};
  } else {
    return Field<const T, 1>{call.x + item * call.x_batch + within * call.x_channel, call.x_row, 0,
                             static_cast<u32>(call.nlat_in)};
  }
}

// Up to COUNT neighbouring channels of the source.
template <int COUNT>
class SourceChannels {
 public:
  KILN_DEVICE SourceChannels(const Call& call, u32 first)
      : first_(first), data_(source_of(call, first).data) {
    const bool is_packed = (ADJOINT ? call.y_batch : call.x_batch) == call.C * stride(call);
    are_regular_ =
        first + COUNT <= call.B * call.C && (is_packed || first % static_cast<u32>(call.C) + COUNT <= call.C);
  }

  // Calls `visit(i, address)` for the element at `offset` in each.
  template <class Visit>
  KILN_DEVICE void for_each(const Call& call, i64 offset, Visit visit) const {
    if (are_regular_) {
      const T* address = data_ + offset;
#pragma unroll
      for (u32 i = 0; i < COUNT; ++i, address += stride(call)) visit(i, address);
    } else {
#pragma unroll 1
      for (u32 i = 0; i < COUNT && first_ + i < call.B * call.C; ++i)
        visit(i, source_of(call, first_ + i).data + offset);
    }
  }

 private:
  static KILN_DEVICE i64 stride(const Call& call) { return ADJOINT ? call.y_channel : call.x_channel; }

  u32 first_;
  const T* data_;
  bool are_regular_;  // whether all COUNT exist, and are one stride apart
};

// One channel of the output.
template <class AnyCall>
class Results {
 public:
  KILN_DEVICE Results(const AnyCall& call, u32 channel) : scale_(call.scale), call_(call) {
    const u32 item = channel / static_cast<u32>(call.C), within = channel % static_cast<u32>(call.C);
    if constexpr (ADJOINT) {
      field_ = {call.grad_x + item * call.x_batch + within * call.x_channel, call.x_row, 0,
                static_cast<u32>(call.nlat_in)};
      if (call.x_bias != nullptr) bias_ = call.x_bias[within];
    } else {
      field_ = {call.y + item * call.y_batch + within * call.y_channel, call.y_row, call.y_basis,
                static_cast<u32>(basis_size(call) * call.nlat_out), basis_size(call)};
    }
  }

  // COUNT columns of an even slot and the next, from `sum(0 or 1, column)`, and so for PIECES that begin
  // APART. With a stride of 2 the two slots interleave.
  template <int COUNT, int PIECES = 1, int APART = 0, class Sum>
  KILN_DEVICE void store_pair(u32 slot, u32 first_column, Sum sum) const {
    const u32 columns = KILN_SIZE(FIXED_COLUMNS, call_.nlon_out),
              step = KILN_SIZE(kFixedResultStep, stride_of(call_));
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const u32 row_number = (slot + which) / step;
      if (row_number >= field_.rows) return;
      T* const first = field_.row(row_number) + first_column * step;
#pragma unroll
      for (int piece = 0; piece < PIECES; ++piece) {
        const int left = columns - first_column - piece * APART;
        if (left <= 0) break;
        T* const place = first + piece * APART * step;
        const auto result = [&](int of_two, int i) {
          return fmaf(sum(of_two, piece * COUNT + i), scale_, bias_);
        };
        using Vector = kiln::Vector<T, COUNT>;
        if constexpr (ALIGNED_TO >= COUNT && kFixedResultStep == 1) {
          *reinterpret_cast<Vector*>(place) = Vector::of([&](int i) { return result(which, i); });
        } else if constexpr (ALIGNED_TO >= COUNT && kFixedResultStep == 2) {
          reinterpret_cast<Vector*>(place)[which] =
              Vector::of([&](int i) { return result(i % 2, (which * COUNT + i) / 2); });
        } else {
#pragma unroll
          for (int i = 0; i < COUNT; ++i) {
            if (i < left) place[i * step + (slot + which) % step] = T(result(which, i));
          }
        }
      }
    }
  }

 private:
  Field<T, ADJOINT ? 1 : FIXED_BASIS> field_;
  float scale_;
  float bias_ = 0;
  const AnyCall& call_;
};

struct Segment {
  // As the table has it.
  struct Listed {
    static KILN_DEVICE Listed read(const Call& call, int number) {
      return {call.segment_rows[number], call.segment_spans[2 * number], call.segment_spans[2 * number + 1]};
    }

    int row;
    int first_run;
    int runs;
  };

  static KILN_DEVICE Segment read(const Call& call, int number) {
    return of(call, number, Listed::read(call, number));
  }

  // Counted from the multiple of 8 at or before its first tap, it ends within kMostTaps.
  static KILN_DEVICE Segment of(const Call& call, int number, Listed listed) {
    const u32 first = static_cast<u32>(listed.first_run) * kRun % source_width(call);
    const u32 runs = min(static_cast<u32>(listed.runs), (kMostTaps - first % 8 / kRun * kRun) / kRun);
    const u32 rows = ADJOINT ? basis_size(call) * call.nlat_out : call.nlat_in;
    return {min(static_cast<u32>(listed.row), rows - 1), first, runs,
            call.taps + i64{number} * (kMostTaps * kSlots)};
  }

  u32 row;
  u32 first;  // its first tap's longitude
  u32 runs;
  const T* taps;  // the slots of one tap lie together
};

// A block's work: one tile of columns and channels, for one group.
//
// The groups near the poles are many times longer than the rest. They come first, and may have tiles of
// another size. The others are visited for BAND tiles at a time, so that neighbours find their common rows in
// L2.
struct Job {
  static KILN_DEVICE Job of_this_block(const Call& call, u32 heavy_tiles, u32 tiles) {
    const u32 heavy = call.heavy_groups;
    const bool is_heavy = blockIdx.x < heavy * heavy_tiles;
    u32 rank, tile;
    if (is_heavy) {
      rank = blockIdx.x / heavy_tiles, tile = blockIdx.x % heavy_tiles;
    } else {
      const kiln::TileOrder<BAND> order{1, tiles, static_cast<u32>(call.G) - heavy};
      const kiln::Tile place = order[blockIdx.x - heavy * heavy_tiles];
      rank = heavy + place.column, tile = place.row;
    }
    const u32 last = static_cast<u32>(call.G) - 1;
    const u32 from_both_ends = !is_heavy ? rank - heavy / 2 : rank % 2 == 0 ? rank / 2 : last - rank / 2;
    const u32 group =
        call.group_order != nullptr ? min(static_cast<u32>(call.group_order[rank]), last) : from_both_ends;
    const int segments = static_cast<int>(call.S);
    return {group * kSlots, clamp(call.group_offsets[group], 0, segments),
            clamp(call.group_offsets[group + 1], 0, segments), tile, is_heavy};
  }

  u32 first_slot;
  int first_segment;
  int end_segment;
  u32 tile;
  bool is_heavy;
};
