// Repacks a 4-bit checkpoint into the form that docs/formats.md describes. It only moves bits, and turns each
// format's stored zeros into true zero points.
//
// A thread gathers 32 columns of one row, and stores them as 16 bytes. Neighbouring threads follow the axis
// along which the checkpoint's words lie, so that their loads are coalesced. A second loop copies the scales
// and zero points, with N as their last axis.
using namespace kiln;

constexpr bool kIsGptq = format == format_gptq || format == format_gptq_v2;
constexpr bool kIsFloat = format == format_mxfp4 || format == format_nvfp4;
constexpr bool kHasNLast = kIsGptq || format == format_awq;

// One expert's matrix as it is stored. Outside its N x K, every weight decodes to zero.
struct Checkpoint {
  static KILN_DEVICE u32 nibble(u32 word, int place) { return word >> 4 * place & 15; }

  // AWQ keeps a word's even rows in its low half, and the odd ones in its high half.
  static KILN_DEVICE int place_of_row(int n) { return format == format_awq ? n % 8 / 2 + n % 2 * 4 : n % 8; }

  KILN_DEVICE bool has_group(int n, int group) const { return n < rows && group < groups; }

  KILN_DEVICE u32 zero_point(int n, int group) const {
    if (kIsFloat) return 0;
    if (call.zeros == nullptr || !has_group(n, group)) return 8;
    const i64 at = kHasNLast ? group * call.zeros_row + n / 8 : n / 8 * call.zeros_row + group;
    const u32 stored = nibble(call.zeros[expert * call.zeros_expert + at], place_of_row(n));
    // GPTQ's first version stores one less. Each nibble wraps by itself, with no carry into the next.
    return format == format_gptq ? (stored + 1) % 16 : stored;
  }

  KILN_DEVICE S scale(int n, int group) const {
    if (!has_group(n, group)) return S{};
    const i64 at = kHasNLast ? group * call.scales_row + n : n * call.scales_row + group;
    return call.scales[expert * call.scales_expert + at];
  }

  // The code for a column of the packed form. An entry of `order` that names no column counts as padding.
  KILN_DEVICE u32 code(int n, int column, u32 padding) const {
    if (n >= rows || column >= columns) return padding;
    const int k = call.order != nullptr ? call.order[column] : column;
    if (k < 0 || k >= columns) return padding;
    const C* codes = call.codes + expert * call.codes_expert;
    if (kIsGptq) return nibble(codes[k / 8 * call.codes_row + n], k % 8);
    if (format == format_awq) return nibble(codes[k * call.codes_row + n / 8], place_of_row(n));
    constexpr int kCodesEach = 2 * sizeof(C);
    return nibble(codes[n * call.codes_row + k / kCodesEach], k % kCodesEach);
  }

  const Call& call;
  i64 expert;
  i64 rows, columns, groups;
};

struct alignas(16) Piece {
  u32 words[4];
};

KILN_DEVICE Piece gather_piece(const Checkpoint& from, int n, int first_column, int group) {
  const u32 padding = from.zero_point(n, group);
  Piece piece = {};
#pragma unroll 1
  for (int i = 0; i < 4; ++i) {
#pragma unroll
    for (int j = 0; j < 8; ++j)
      piece.words[j / 2] |= from.code(n, first_column + 8 * i + j, padding) << 4 * (i + j % 2 * 4);
  }
  return piece;
}

KILN_DEVICE void store_piece(const Piece& piece, u8* to) {
  if (reinterpret_cast<u64>(to) % sizeof(Piece) == 0) {
    *reinterpret_cast<Piece*>(to) = piece;
    return;
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) to[i] = static_cast<u8>(piece.words[i / 4] >> i % 4 * 8);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    pack_w4(const Call call, i64 rows, i64 columns, i64 groups, i64 padded_rows, i64 pieces_in_row,
            i64 padded_groups) {
  const i64 first = i64{blockIdx.x} * THREADS + threadIdx.x, step = i64{gridDim.x} * THREADS;
  const i64 pieces = padded_rows * pieces_in_row;
  for (i64 i = first; i < call.E * pieces; i += step) {
    const Checkpoint from{call, i / pieces, rows, columns, groups};
    const i64 place = i % pieces;
    const int n = static_cast<int>(kHasNLast ? place % padded_rows : place / pieces_in_row);
    const int column = 32 * static_cast<int>(kHasNLast ? place / padded_rows : place % pieces_in_row);
    // An integer format's groups are whole pieces, so a piece has one zero point.
    const int group = kIsFloat || call.group_size == 0 ? 0 : column / call.group_size;
    store_piece(gather_piece(from, n, column, group),
                call.packed + from.expert * call.packed_expert + n * pieces_in_row * 16 + column / 2);
  }
  const i64 scales = padded_groups * padded_rows;
  for (i64 i = first; i < call.E * scales; i += step) {
    const Checkpoint from{call, i / scales, rows, columns, groups};
    const i64 place = i % scales;
    const int n = static_cast<int>(place % padded_rows), group = static_cast<int>(place / padded_rows);
    call.packed_scales[from.expert * call.packed_scales_expert + place] = from.scale(n, group);
    if (call.packed_zeros != nullptr)
      call.packed_zeros[from.expert * call.packed_zeros_expert + place] =
          static_cast<u8>(from.zero_point(n, group));
  }
}
