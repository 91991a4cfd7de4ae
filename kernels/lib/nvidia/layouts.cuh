// How the operands of NVIDIA's matrix instructions lie in shared memory, and their sums in registers.
#pragma once

namespace kiln {

// Where a byte lies in a tile whose rows have ROW_BYTES: 32, 64 or 128. The 16-byte pieces are permuted so
// that a column of them covers every bank. TMA and WGMMA use the same pattern.
template <int ROW_BYTES>
KILN_DEVICE u32 swizzled(u32 row, u32 byte) {
  const u32 offset = row * ROW_BYTES + byte;
  return offset ^ (offset >> 3 & (ROW_BYTES - 16));
}

// What is read only once should be the first to leave L2. Even the policy `evict_normal` is slower than none.
enum class Reuse { kSome, kNone };

// The first element of a box of a three-dimensional tensor.
struct Coordinate {
  u32 batch;
  u32 row;
  u32 column;
};

// Of a matrix.
struct MatrixCoordinate {
  u32 row;
  u32 column;
};

// And of a four-dimensional one, whose rows have several heads.
struct HeadCoordinate {
  u32 batch;
  u32 row;
  u32 head;
  u32 column;
};

namespace mma {

constexpr int kStepBytes = 32;

// Of this lane's sum i, of four.
KILN_DEVICE int row(int i) { return threadIdx.x % 32 / 4 + i / 2 * 8; }
KILN_DEVICE int column(int i) { return threadIdx.x % 4 * 2 + i % 2; }

// What this lane names, to load 16 rows of 32 bytes of a swizzled tile as one A, or two Bs.
template <int ROW_BYTES>
KILN_DEVICE u32 lane_offset(int first_row, int first_byte) {
  return swizzled<ROW_BYTES>(first_row + threadIdx.x % 16, first_byte + threadIdx.x % 32 / 16 * 16);
}

// Likewise for a transposing load of two Bs, whose rows are the tile's columns.
template <int ROW_BYTES>
KILN_DEVICE u32 transposed_lane_offset(int first_row, int first_byte) {
  return swizzled<ROW_BYTES>(first_row + threadIdx.x % 32 / 16 * 8 + threadIdx.x % 8,
                             first_byte + threadIdx.x % 16 / 8 * 16);
}

}  // namespace mma

namespace wgmma {

constexpr int kThreads = 128;
constexpr int kRows = 64;
constexpr int kRowBytes = 128;
constexpr int kStepBytes = 32;

// Of this thread's sum i. It holds two neighbouring columns in every eight, of two rows.
KILN_DEVICE int row(int i) { return threadIdx.x % kThreads / 32 * 16 + threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
KILN_DEVICE int column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

// Describes an operand, in a swizzled tile that is aligned to 1024 bytes.
template <int ROW_BYTES>
struct Descriptor {
  // Only a transposed operand reaches into further panels.
  KILN_DEVICE explicit Descriptor(u32 address, u32 between_panels = 16)
      : low((address & 0x3ffff) >> 4 | between_panels >> 4 << 16) {}

  KILN_DEVICE Descriptor moved(int rows, int bytes) const {
    Descriptor other = *this;
    other.low += (rows * ROW_BYTES + bytes) >> 4;
    return other;
  }

  KILN_DEVICE u64 bits() const {
    constexpr u64 kSwizzle = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
    constexpr u64 kBetweenEightRows = 8 * ROW_BYTES >> 4;
    return kSwizzle << 62 | kBetweenEightRows << 32 | low;
  }

  u32 low;
};

using Operand = Descriptor<kRowBytes>;

// Describes an operand by its cores, of 8 rows of 16 bytes that follow each other. Cores may start at any
// multiple of 16 bytes, and may overlap.
struct Cores {
  KILN_DEVICE Cores(u32 address, u32 next_along_k, u32 next_along_m_or_n)
      : low((address & 0x3ffff) >> 4 | next_along_k >> 4 << 16), high(next_along_m_or_n >> 4) {}

  // For a K-major operand whose rows are ROW_BYTES apart instead: 32 or 64, and swizzled by their addresses.
  // Its next core along K is then always the next 16 bytes, and it starts at a multiple of 32.
  template <int ROW_BYTES>
  KILN_DEVICE Cores with_rows_of() const {
    Cores other = *this;
    other.high |= (ROW_BYTES == 16 ? 0u : ROW_BYTES == 64 ? 2u : 3u) << 30;
    return other;
  }

  KILN_DEVICE Cores moved(u32 bytes) const {
    Cores other = *this;
    other.low += bytes >> 4;
    return other;
  }

  // With its next core along K so much further on.
  KILN_DEVICE Cores spread(u32 bytes) const {
    Cores other = *this;
    other.low += bytes >> 4 << 16;
    return other;
  }

  KILN_DEVICE u64 bits() const { return u64{high} << 32 | low; }

  u32 low;
  u32 high;
};

}  // namespace wgmma

}  // namespace kiln
