// A bundle as a file: a header, an index, the tuned rows, and then the entries in order of key. Integers are
// little-endian. Each part has its own checksum, so a look-up reads and checks only what it needs.
//
// The index is a hash table with linear probing that does not wrap. The tuned rows, which are CSV, and each
// entry are one zstd frame.
#pragma once

#include <array>
#include <cstring>

#include "runtime/base/hash.hpp"

namespace kiln::core::bundle_format {

constexpr std::array<char, 8> kMagic{'K', 'I', 'L', 'N', 'B', 'N', 'D', 'L'};
constexpr std::uint64_t kVersion = 1;

// The first 8 bytes of XXH3-128.
inline std::uint64_t checksum(std::string_view bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, Digest::of(bytes).bytes.data(), sizeof(word));
  return word;
}

struct Frame {
  std::uint64_t offset;
  std::uint32_t bytes;
  std::uint32_t inflated_bytes;
  std::uint64_t checksum;
};

struct Header {
  std::array<char, 8> magic;
  std::uint64_t version;
  std::uint64_t file_bytes;
  std::uint64_t entries;
  std::uint64_t slots;
  Frame tuned;
  std::uint64_t seal;
};

// An empty one is zeros, but for its seal.
struct Slot {
  Digest key;
  Frame entry;
  std::uint64_t seal;
};

static_assert(sizeof(Header) == 72 && sizeof(Slot) == 48, "these are the file's layout");

template <class Record>
std::string_view bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof(record)};
}

// The checksum of a record's other fields, plus its place: 0 for the header, and a slot's number.
template <class Record>
std::uint64_t seal_of(const Record& record, std::uint64_t place) {
  return checksum(bytes_of(record).substr(0, sizeof(record) - sizeof(record.seal))) + place;
}

// Where the search for a key begins: its first four bytes, as a big-endian fraction of twice the number of
// entries. So slots are in order of key.
inline std::uint64_t home_slot(const Digest& key, std::uint64_t entries) {
  std::uint64_t fraction = 0;
  for (int i = 0; i < 4; ++i) fraction = fraction << 8 | key.bytes[i];
  return fraction * 2 * entries >> 32;
}

}  // namespace kiln::core::bundle_format
