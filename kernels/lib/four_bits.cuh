// Four-bit weights in the order that pack_w4 gives them, decoded to pairs of f16 or bf16.
//
// Sixteen bytes hold 32 columns of a row. Pair i of word c is the columns 8i + 2c and 8i + 2c + 1, in the
// nibbles i and i + 4. So a shift and a mask leave a pair as a matrix instruction takes it from lane c of
// four, and the pairs i of the four words are eight neighbouring columns.
#pragma once

namespace kiln {

enum class FourBits { kInt4, kMxfp4, kNvfp4 };

// That of integers which have none of their own.
constexpr u32 kUsualZeroPoint = 8;

// Rows and columns are padded to multiples of this.
constexpr u32 kPackedStep = 64;
KILN_DEVICE constexpr u32 padded_for_packing(u32 size) {
  return (size + kPackedStep - 1) / kPackedStep * kPackedStep;
}

// For the weights of one group of one row. SMALL_SCALES promises that MXFP4's is at most 1, which saves a
// product for each pair.
template <FourBits KIND, class Half, class Scale, bool SMALL_SCALES = false>
class FourBitDecoder {
  static constexpr bool kIsBf16 = kIsSame<Half, bf16>;
  static_assert(kIsBf16 || (kIsSame<Half, f16> && KIND != FourBits::kMxfp4),
                "weights decode to bf16, or to f16 unless they are MXFP4");

 public:
  FourBitDecoder() = default;

  KILN_DEVICE FourBitDecoder(Scale scale, u32 zero)
      : scale_(pair_of(scale)), minus_zero_((kMagic | kMinusZero) + twice(zero)) {}

  KILN_DEVICE u32 operator()(u32 word, int pair) const {
    if constexpr (KIND == FourBits::kInt4)
      return scaled(fma_pairs<Half>(with_offset(word, pair), kOne, minus_zero_));
    else if constexpr (SMALL_SCALES)
      return multiply_pairs<Half>(in_lowest_exponents(word, pair), scale_);
    else
      return multiply_pairs<Half>(multiply_pairs<Half>(in_lowest_exponents(word, pair), kRebias), scale_);
  }

  // Integers as kOffset + code, for a caller that takes the offset off its sums and scales those.
  static constexpr float kOffset = kIsBf16 ? 128.0f : 1024.0f;
  static KILN_DEVICE u32 with_offset(u32 word, int pair) { return in_magic(word >> 4 * pair); }

 private:
  // A wider scale could become infinite in f16, and would then make a NaN of a weight of zero.
  static constexpr bool kKeepsFloatScale = !kIsBf16 && (kIsSame<Scale, bf16> || kIsSame<Scale, float>);
  static constexpr u32 kMinusZero = 0x80008000;
  static constexpr u32 kOne = kIsBf16 ? 0x3f803f80 : 0x3c003c00;
  // This is kOffset, whose last place is worth 1.
  static constexpr u32 kMagic = kIsBf16 ? 0x43004300 : 0x64006400;
  // These are 2^126 and 2^14, by which the types' biases exceed E2M1's.
  static constexpr u32 kRebias = kIsBf16 ? 0x7e807e80 : 0x74007400;

  static KILN_DEVICE u32 twice(u32 half) { return half * 0x10001; }

  static KILN_DEVICE u32 pair_of(Scale scale) {
    if constexpr (kKeepsFloatScale) {
      return bit_cast<u32>(static_cast<float>(scale));
    } else if constexpr (kIsSame<Scale, Half>) {
      return twice(scale.bits);
    } else if constexpr (SMALL_SCALES) {
      return twice(u32{scale} << 7) + twice(126 << 7);
    } else if constexpr (kIsSame<Scale, u8>) {
      // The byte is a bf16's exponent. But 0 stands for a subnormal, and 255 for a NaN and not an infinity.
      const u32 power = max(twice(u32{scale} << 7), twice(0x40));
      return fma_pairs<Half>(power, 0, power);
    } else {
      return pack_pair<Half>(scale, scale);
    }
  }

  KILN_DEVICE u32 scaled(u32 integers) const {
    if constexpr (!kKeepsFloatScale) return multiply_pairs<Half>(integers, scale_);
    const auto half = [&](int shift) {
      return bit_cast<Half>(static_cast<u16>(integers >> shift)) * bit_cast<float>(scale_);
    };
    return pack_pair<Half>(half(0), half(16));
  }

  // The assembler would take two instructions, since each has room for only one constant.
  static KILN_DEVICE u32 in_magic(u32 nibbles) {
#if KILN_CUDA
    asm("lop3.b32 %0, %0, 0x000f000f, %1, 0xea;" : "+r"(nibbles) : "n"(kMagic));
    return nibbles;
#else
    return (nibbles & 0x000f000f) | kMagic;
#endif
  }

  // E2M1's exponent and fraction move to the lowest bits of the wider exponent and the highest of its
  // fraction, where a subnormal stays one. In bf16 the sign is far enough off for one product to move both.
  static KILN_DEVICE u32 in_lowest_exponents(u32 word, int pair) {
    const int place = pair % 2 * 4;
    const u32 nibbles = word >> pair / 2 * 8 & 0x000f000fu << place;
    if constexpr (kIsBf16) return nibbles * (0x1040 >> place) & 0x81c081c0;
    return (nibbles << (9 - place) & 0x0e000e00) | (nibbles << (12 - place) & kMinusZero);
  }

  u32 scale_;
  u32 minus_zero_;
};

}  // namespace kiln
