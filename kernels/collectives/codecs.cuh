// Groups of 32 values in few bits each, with one bf16 scale that maps the largest size to the largest code.
#pragma once

#include "channel.cuh"
#include "kiln/fp8.cuh"

constexpr int kGroupSize = 32;
using Group = float[kGroupSize];

template <int BITS>
struct IntegerCode {
  static constexpr int kBits = BITS;
  static constexpr float kLargest = (1 << (BITS - 1)) - 1;

  // Adding this leaves a float's lowest bits holding the nearest whole number, counted from -kLargest.
  static constexpr float kAnchor = 0x1p23f + kLargest;

  static KILN_DEVICE u32 encode(float value) { return bit_cast<u32>(value + kAnchor) & ((1u << BITS) - 1); }
  static KILN_DEVICE float decode(u32 code) {
    return bit_cast<float>(bit_cast<u32>(0x1p23f) | code) - kAnchor;
  }
};

// In the target's own encoding. Ranks that share a heap have the same target.
struct Fp8Code {
  using Float = Fp8<3, kNativeFp8 == Fp8Encoding::kFnuz ? Fp8Encoding::kFnuz : Fp8Encoding::kOcp>;
  static constexpr int kBits = 8;
  static constexpr float kLargest = Float::kMax;

  static KILN_DEVICE u32 encode(float value) { return Float(value).bits; }
  static KILN_DEVICE float decode(u32 code) { return bit_cast<Float>(static_cast<u8>(code)); }
};

// A tile's groups in a slot: the first word of each, then the second, and so on, and last their scales.
template <class Code>
class Encoded {
 public:
  static constexpr int kWords = Code::kBits;
  static constexpr int kGroupBytes = sizeof(u32) * kWords + sizeof(bf16);

  KILN_DEVICE Encoded(Box box, int groups) : words_(box.as<u32>()), groups_(groups) {}

  KILN_DEVICE void write(int group, const Group& values) const {
    const bf16 scale = scale_for(values);
    const float inverse = 1.0f / scale;
    u32 words[kWords] = {};
#pragma unroll
    for (int i = 0; i < kGroupSize; ++i) {
      const u32 code = Code::encode(values[i] * inverse);
      const int word = i * Code::kBits / 32, shift = i * Code::kBits % 32;
      words[word] |= code << shift;
      if (shift + Code::kBits > 32) words[word + 1] |= code >> (32 - shift);
    }
#pragma unroll
    for (int word = 0; word < kWords; ++word) words_[word * groups_ + group] = words[word];
    scales()[group] = scale;
  }

  KILN_DEVICE void add_to(Group& sums, int group) const {
    u32 words[kWords];
#pragma unroll
    for (int word = 0; word < kWords; ++word) words[word] = words_[word * groups_ + group];
    const float scale = scales()[group];
#pragma unroll
    for (int i = 0; i < kGroupSize; ++i) {
      const int word = i * Code::kBits / 32, shift = i * Code::kBits % 32;
      u32 code = words[word] >> shift;
      if (shift + Code::kBits > 32) code |= words[word + 1] << (32 - shift);
      sums[i] = fmaf(Code::decode(code & ((1u << Code::kBits) - 1)), scale, sums[i]);
    }
  }

 private:
  // Rounded up, so that nothing is clipped. A NaN or an infinity makes it a NaN, and so the whole group.
  static KILN_DEVICE bf16 scale_for(const Group& values) {
    u32 largest = bit_cast<u32>(0x1p-100f);
#pragma unroll
    for (const float value : values) largest = max(largest, bit_cast<u32>(fabsf(value)));
    if (largest > bit_cast<u32>(kFloatMax)) return bit_cast<bf16>(u16{0x7fff});
    return bit_cast<bf16>(
        static_cast<u16>((bit_cast<u32>(bit_cast<float>(largest) * (1.0f / Code::kLargest)) + 0xffff) >> 16));
  }

  KILN_DEVICE bf16* scales() const { return reinterpret_cast<bf16*>(words_ + kWords * groups_); }

  u32* words_;
  int groups_;
};
