#include "cache/entry.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

using Magic = std::array<char, 8>;
constexpr Magic kEntryMagic{'K', 'I', 'L', 'N', 'E', 'N', 'T', 'R'};

struct EntryHeader {
  Magic magic;
  std::uint64_t version;
  Digest key;
  Digest compiler;
  std::uint64_t metadata_bytes;
  std::uint64_t binary_bytes;
};
static_assert(sizeof(EntryHeader) == 64 && std::endian::native == std::endian::little,
              "EntryHeader is the file's layout");

}  // namespace

std::string encode_entry(const Entry& entry) {
  const EntryHeader header{kEntryMagic,    kEntryFormatVersion,   entry.key,
                           entry.compiler, entry.metadata.size(), entry.binary.size()};
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof(header));
  bytes += entry.metadata;
  bytes += entry.binary;
  bytes += Digest::of(bytes).raw();
  if (bytes.size() > kMaxEntryBytes)
    fail(KILN_IO_ERROR, "the entry {} has {} bytes; the limit is {}", entry.key.hex(), bytes.size(),
         kMaxEntryBytes);
  return bytes;
}

Entry decode_entry(std::string bytes) {
  EntryHeader header{};
  if (bytes.size() < sizeof(EntryHeader) + sizeof(Digest)) fail(KILN_IO_ERROR, "it is cut short");
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.magic != kEntryMagic) fail(KILN_IO_ERROR, "it is not a Kiln cache entry");
  if (header.version != kEntryFormatVersion) {
    fail(KILN_IO_ERROR, "it has format version {}, and this Kiln reads {}", header.version,
         kEntryFormatVersion);
  }
  const std::string_view checked = std::string_view(bytes).substr(0, bytes.size() - sizeof(Digest));
  const std::string_view body = checked.substr(sizeof(EntryHeader));
  if (header.metadata_bytes > body.size() || header.binary_bytes != body.size() - header.metadata_bytes) {
    fail(KILN_IO_ERROR, "its length is wrong");
  }
  if (!bytes.ends_with(Digest::of(checked).raw())) fail(KILN_IO_ERROR, "its checksum is wrong");
  std::string metadata(body.substr(0, header.metadata_bytes));
  // The binary stays in the buffer it was read into: touching new pages would cost more than all else here.
  bytes.erase(0, sizeof(EntryHeader) + header.metadata_bytes).resize(header.binary_bytes);
  return {header.key, header.compiler, std::move(metadata), std::move(bytes)};
}

}  // namespace kiln::core
