// One cache entry as a file. Integers are little-endian.
//
//   8 bytes   "KILNENTR"
//   u64       format version
//   16 bytes  key
//   16 bytes  compiler identity
//   u64, u64  sizes of the metadata and of the binary
//   ...       metadata, then binary
//   16 bytes  XXH3-128 of all that comes before
#pragma once

#include <cstdint>
#include <string>

#include "runtime/base/hash.hpp"

namespace kiln::core {

constexpr std::uint64_t kEntryFormatVersion = 1;
constexpr std::size_t kMaxEntryBytes = std::size_t{64} << 20;

struct Entry {
  Digest key;
  Digest compiler;
  std::string metadata;
  std::string binary;
};

std::string encode_entry(const Entry& entry);

// Throws, saying what is wrong, unless the bytes are one whole entry of a known version.
Entry decode_entry(std::string bytes);

}  // namespace kiln::core
