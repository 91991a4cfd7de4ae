#include "tools/common/host_floats.hpp"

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
    if (dtype.size() == 2) return dtype.dlpack.code == KILN_BFLOAT ? 7 : 10;
    return dtype.size() == 4 ? 23 : 52;
  }

  int bits_;
  int fraction_bits_;
  int bias_;
  std::uint64_t infinity_;
};

}  // namespace

std::string encode_floats(std::span<const double> values, const DType& dtype) {
  const Format format(dtype);
  std::string bytes(values.size() * dtype.size(), '\0');
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t word = format.encode(values[i]);
    std::memcpy(&bytes[i * dtype.size()], &word, dtype.size());
  }
  return bytes;
}

std::vector<double> decode_floats(std::string_view bytes, const DType& dtype) {
  const Format format(dtype);
  std::vector<double> values(bytes.size() / dtype.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[i * dtype.size()], dtype.size());
    values[i] = format.decode(word);
  }
  return values;
}

}  // namespace kiln::core
