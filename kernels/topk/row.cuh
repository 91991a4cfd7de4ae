// A row's range of columns, as entries: 64-bit words of which the k largest are the answer.
//
// An entry's high half is a key that orders the values as the call asks, and its low half puts the lower of
// two columns first. So no two are equal, and every strategy has the same answer. None is 0.
#pragma once

#include "kiln/sweep.cuh"

namespace kiln::topk {

using Entry = u64;
constexpr Entry kLeastEntry = 1;
constexpr Entry kGreatestEntry = ~0ull;

KILN_DEVICE u32 bits_of(int value) { return value; }
KILN_DEVICE u32 bits_of(float value) { return bit_cast<u32>(value); }
KILN_DEVICE u16 bits_of(f16 value) { return value.bits; }
KILN_DEVICE u16 bits_of(bf16 value) { return value.bits; }

// A float's key is its signed magnitude, offset: 16-bit keys are then neighbours too, which spares selection
// passes. NaN is 0.
struct Keys {
  using Bits = decltype(bits_of(T{}));
  using Rank = SumOf<T>;
  static constexpr bool kOfIntegers = kIsSame<T, int>;
  static constexpr u32 kZero = 1u << 31;
  static constexpr u32 kSign = 1u << (8 * sizeof(T) - 1);
  static constexpr u32 kInfinity = kIsSame<T, f16> ? 0x7c00 : kIsSame<T, bf16> ? 0x7f80 : 0x7f800000;

  KILN_DEVICE u32 of(T value) const {
    const u32 bits = bits_of(value) ^ flip;
    if constexpr (kOfIntegers) return bits ^ kZero;
    const u32 magnitude = bits & (kSign - 1);
    return magnitude > kInfinity ? 0 : bits >= kSign ? kZero - magnitude : kZero + magnitude;
  }

  // The zeros share a key, as do the NaNs.
  static KILN_DEVICE bool tells_bits(u32 key) { return kOfIntegers || (key != 0 && key != kZero); }

  KILN_DEVICE T value(u32 key) const {
    const u32 bits = kOfIntegers ? key ^ kZero : key > kZero ? key - kZero : kSign | (kZero - key);
    return bit_cast<T>(static_cast<Bits>(bits ^ flip));
  }

  // A number that orders values as their keys do, NaN apart, and takes one instruction.
  KILN_DEVICE Rank rank(T value) const { return bit_cast<T>(static_cast<Bits>(bits_of(value) ^ flip)); }

  // No value with that key or a larger one ranks below this.
  KILN_DEVICE Rank least_rank(u32 key) const {
    return rank(kOfIntegers || key > kZero - kInfinity ? value(key) : worst());
  }

  KILN_DEVICE T worst() const { return value(kOfIntegers ? 0 : kZero - kInfinity); }

  u32 flip;  // the bits that reverse the order, if the smallest are wanted
};

class Row {
 public:
  using Columns = Sweep<T, THREADS, DEPTH>;
  static constexpr int kBatch = Columns::Batch::kSize;
  static_assert(kBatch <= 32, "a word has a bit for each");

  KILN_DEVICE Row(const Call& call, u32 row) : Row(call, row, range_of(call, row)) {}

  KILN_DEVICE const Keys& keys() const { return keys_; }
  KILN_DEVICE int size() const { return size_; }
  KILN_DEVICE const Columns& columns() const { return columns_; }

  // For one of so many blocks. Its sweeps leave the other columns out.
  KILN_DEVICE Row share(int part, int parts) const {
    Row mine = *this;
    mine.columns_ = columns_.share(part, parts);
    return mine;
  }

  // 0 for a place outside the range.
  KILN_DEVICE Entry entry_at(int place) const {
    if (!columns_.covers(place)) return 0;
    return Entry{keys_.of(values_[place])} << 32 | static_cast<u32>(size_ - place) << shift_;
  }

  KILN_DEVICE int place_of(Entry entry) const {
    return size_ - static_cast<int>(static_cast<u32>(entry) >> shift_);
  }

  // Some of a batch's places. They are read again, from the cache, so that a sweep costs little where few
  // are.
  struct Hits {
    u32 bits;
    int start;
  };

  template <class Visit>
  KILN_DEVICE void for_each(Hits hits, Visit visit) const {
#pragma unroll 1
    for (u32 left = hits.bits; left != 0; left &= left - 1) {
      const int i = __ffs(static_cast<int>(left)) - 1;
      visit(entry_at(hits.start + Columns::Batch::offset(i)), i);
    }
  }

  // For each batch, the entries from `floor` up and perhaps a few others. Every thread has as many batches.
  template <class Visit>
  KILN_DEVICE void for_each_batch(Entry floor, Visit visit) const {
    const Keys::Rank least = keys_.least_rank(static_cast<u32>(floor >> 32));
    columns_.for_each_batch([&](const Columns::Batch& batch) {
      u32 bits = 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) bits |= keys_.rank(batch.at(i)) < least ? 0 : 1u << i;
      visit(Hits{bits, batch.start});
    });
  }

  // An entry of 0 pads the output.
  KILN_DEVICE void write(int rank, Entry entry) const {
    const int place = place_of(entry);
    const auto key = static_cast<u32>(entry >> 32);
    call_.indices.set(row_, rank, entry != 0 ? first_column_ + place : -1);
    if (call_.values == nullptr) return;
    call_.values[row_ * call_.values_stride + rank] = entry == 0              ? T{}
                                                      : Keys::tells_bits(key) ? keys_.value(key)
                                                                              : values_[place];
  }

 private:
  struct Bounds {
    int first;
    int size;
  };

  static KILN_DEVICE Bounds range_of(const Call& call, u32 row) {
    i64 end = call.ends ? call.ends.at(row) : call.N;
    if (call.lengths) {
      const u32 next_n = call.next_n;
      end = max(call.lengths.at(row / next_n), i64{0}) - next_n + row % next_n + 1;
    }
    const i64 first = call.starts ? clamp<i64>(call.starts.at(row), 0, call.N) : 0;
    return {static_cast<int>(first), static_cast<int>(max(min(end, call.N), first) - first)};
  }

  KILN_DEVICE Row(const Call& call, u32 row, Bounds range)
      : call_(call),
        row_(row),
        values_(call.x[row] + range.first),
        first_column_(range.first),
        size_(range.size),
        shift_(32 - bit_width(range.size | 1u)),
        keys_{call.largest        ? 0
              : Keys::kOfIntegers ? ~0u
                                  : Keys::kSign},
        columns_(values_, range.size, keys_.worst()) {}

  const Call& call_;
  u32 row_;
  const T* values_;
  int first_column_;
  int size_;
  int shift_;  // which leaves no gap between the halves, and so spares selection passes among ties
  Keys keys_;
  Columns columns_;
};

}  // namespace kiln::topk
