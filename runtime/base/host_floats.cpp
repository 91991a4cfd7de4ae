#include "runtime/base/host_floats.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace kiln::core {
namespace {

// An IEEE 754 binary format.
class Format {
 public:
  explicit Format(const DType& dtype)
      : bits_(dtype.dlpack.bits),
        fraction_bits_(fraction_bits_of(dtype)),
        bias_((1 << (bits_ - fraction_bits_ - 2)) - 1),
        infinity_(static_cast<std::uint64_t>((2 * bias_) + 1) << fraction_bits_) {}

  std::uint64_t encode(double value) const {
    const std::uint64_t sign = std::signbit(value) ? std::uint64_t{1} << (bits_ - 1) : 0;
    if (!std::isfinite(value))
      return sign | infinity_ | (std::isnan(value) ? std::uint64_t{1} << (fraction_bits_ - 1) : 0);
    const int exponent = std::max(std::ilogb(value), 1 - bias_);
    // The significand's leading one, and any carry from rounding, add themselves to the exponent field.
    const auto significand =
        static_cast<std::uint64_t>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits_ - exponent)));
    return sign | std::min((static_cast<std::uint64_t>(exponent + bias_ - 1) << fraction_bits_) + significand,
                           infinity_);
  }

  double decode(std::uint64_t word) const {
    const std::uint64_t magnitude = word & ~(std::uint64_t{1} << (bits_ - 1));
    const double sign = magnitude == word ? 1 : -1;
    if (magnitude > infinity_) return std::numeric_limits<double>::quiet_NaN();
    if (magnitude == infinity_) return sign * std::numeric_limits<double>::infinity();
    const std::uint64_t field = std::max<std::uint64_t>(magnitude >> fraction_bits_, 1);
    const auto significand = static_cast<double>(magnitude - ((field - 1) << fraction_bits_));
    return sign * std::ldexp(significand, static_cast<int>(field) - bias_ - fraction_bits_);
  }

 private:
  static int fraction_bits_of(const DType& dtype) {
    if (dtype.bits() == 16) return dtype.dlpack.code == KILN_BFLOAT ? 7 : 10;
    return dtype.bits() == 32 ? 23 : 52;
  }

  int bits_;
  int fraction_bits_;
  int bias_;
  std::uint64_t infinity_;
};

// An 8-bit format, as the list of its non-negative values. It saturates, as kernels do.
class ByteFormat {
 public:
  explicit ByteFormat(const DType& dtype) : code_(dtype.dlpack.code) {
    const bool is_e4m3 = code_ == KILN_F8_E4M3 || code_ == KILN_F8_E4M3FNUZ;
    const int steps = is_e4m3 ? 8 : 4;
    const int bias = (is_e4m3 ? 7 : 15) + (is_fnuz() ? 1 : 0);
    const int count = is_fnuz() ? 128 : is_e4m3 ? 127 : 124;
    for (int word = 0; word < count; ++word) {
      const int field = word / steps;
      const double significand = (field > 0 ? 1 : 0) + (static_cast<double>(word % steps) / steps);
      finite_.push_back(std::ldexp(significand, std::max(field, 1) - bias));
    }
  }

  std::uint64_t encode(double value) const {
    if (std::isnan(value)) return is_fnuz() ? 0x80 : 0x7f;
    const double size = std::min(std::abs(value), finite_.back());
    auto word = static_cast<std::uint64_t>(std::ranges::lower_bound(finite_, size) - finite_.begin());
    if (word > 0) {
      const double middle = (finite_[word - 1] + finite_[word]) / 2;
      if (size < middle || (size == middle && word % 2 == 1)) --word;
    }
    return std::signbit(value) && (word != 0 || !is_fnuz()) ? word | 0x80 : word;
  }

  double decode(std::uint64_t word) const {
    const std::uint64_t magnitude = word & 0x7f;
    const double sign = magnitude == word ? 1 : -1;
    if (code_ == KILN_F8_E5M2 && magnitude == finite_.size())
      return sign * std::numeric_limits<double>::infinity();
    if (magnitude >= finite_.size() || (is_fnuz() && word == 0x80))
      return std::numeric_limits<double>::quiet_NaN();
    return sign * finite_[magnitude];
  }

 private:
  bool is_fnuz() const { return code_ == KILN_F8_E4M3FNUZ || code_ == KILN_F8_E5M2FNUZ; }

  int code_;
  std::vector<double> finite_;
};

template <class AnyFormat>
std::string encode_all(std::span<const double> values, const DType& dtype) {
  const AnyFormat format(dtype);
  std::string bytes(dtype.bytes(values.size()), '\0');
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t word = format.encode(values[i]);
    std::memcpy(&bytes[dtype.bytes(i)], &word, dtype.bytes(1));
  }
  return bytes;
}

template <class AnyFormat>
std::vector<double> decode_all(std::string_view bytes, const DType& dtype) {
  const AnyFormat format(dtype);
  std::vector<double> values(dtype.elements_in(bytes.size()));
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[dtype.bytes(i)], dtype.bytes(1));
    values[i] = format.decode(word);
  }
  return values;
}

}  // namespace

std::string encode_floats(std::span<const double> values, const DType& dtype) {
  return dtype.bits() == 8 ? encode_all<ByteFormat>(values, dtype) : encode_all<Format>(values, dtype);
}

std::vector<double> decode_floats(std::string_view bytes, const DType& dtype) {
  return dtype.bits() == 8 ? decode_all<ByteFormat>(bytes, dtype) : decode_all<Format>(bytes, dtype);
}

}  // namespace kiln::core
