#include "runtime/base/hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

namespace kiln::core {

Digest Digest::of(std::string_view data) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(data.data(), data.size()));
  Digest digest;
  std::ranges::copy(canonical.digest, digest.bytes.begin());
  return digest;
}

std::string Digest::hex() const {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text(2 * bytes.size(), '0');
  for (std::size_t i = 0; i < text.size(); ++i) text[i] = kDigits[bytes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15];
  return text;
}

}  // namespace kiln::core
