#include "cache/bundle.hpp"

#include <zstd.h>

#include "runtime/base/error.hpp"

namespace kiln::core {

using namespace bundle_format;

bool Bundle::is_one(const InputFile& file) {
  return file.size() >= kMagic.size() && file.read(0, kMagic.size()) == bytes_of(kMagic);
}

Bundle::Bundle(const std::string& path) : file_(InputFile::open_existing(path)) {
  const std::string start = file_.read(0, std::min(file_.size(), sizeof(Header)));
  std::memcpy(&header_, start.data(), start.size());
  if (header_.magic != kMagic) fail(KILN_INVALID_ARGUMENT, "{} is not a Kiln bundle", path);
  if (start.size() >= offsetof(Header, file_bytes) && header_.version != kVersion) {
    fail(KILN_INVALID_ARGUMENT,
         "the bundle {} has format version {}, and this Kiln reads {}; use a newer Kiln, or precompile again",
         path, header_.version, kVersion);
  }
  if (start.size() < sizeof(Header)) fail(KILN_IO_ERROR, "the bundle {} is truncated; copy it again", path);
  if (header_.seal != seal_of(header_, 0) ||
      header_.slots > (header_.file_bytes - std::min(header_.file_bytes, sizeof(Header))) / sizeof(Slot) ||
      header_.entries > header_.slots) {
    fail(KILN_IO_ERROR, "the bundle {} has a damaged header", path);
  }
  if (file_.size() != header_.file_bytes) {
    fail(KILN_IO_ERROR, "the bundle {} is {}: it has {} bytes, and should have {}; copy it again", path,
         file_.size() < header_.file_bytes ? "truncated" : "too long", file_.size(), header_.file_bytes);
  }
}

void Bundle::scan(std::uint64_t first, std::uint64_t batch,
                  const std::function<bool(const Slot&)>& visit) const {
  for (; first < header_.slots; first += batch) {
    const std::uint64_t count = std::min(batch, header_.slots - first);
    const std::string bytes = file_.read(sizeof(Header) + (first * sizeof(Slot)), count * sizeof(Slot));
    for (std::uint64_t i = 0; i < count; ++i) {
      Slot slot;
      std::memcpy(&slot, &bytes[i * sizeof(Slot)], sizeof(Slot));
      if (slot.seal != seal_of(slot, first + i))
        fail(KILN_IO_ERROR, "the bundle {} has a damaged index", path());
      if (!visit(slot)) return;
    }
  }
}

void Bundle::for_each_slot(const std::function<void(const Slot&)>& visit) const {
  scan(0, 4096, [&](const Slot& slot) {
    if (slot.entry.bytes != 0) visit(slot);
    return true;
  });
}

std::optional<Entry> Bundle::find(const Digest& key) const {
  std::optional<Entry> found;
  scan(home_slot(key, header_.entries), 8, [&](const Slot& slot) {
    if (slot.entry.bytes != 0 && slot.key == key) found = entry_in(slot);
    return slot.entry.bytes != 0 && slot.key < key;
  });
  return found;
}

std::string Bundle::read(const Frame& frame) const {
  if (frame.inflated_bytes > kMaxEntryBytes || frame.bytes > ZSTD_compressBound(kMaxEntryBytes))
    fail(KILN_IO_ERROR, "it would inflate to {} bytes; the limit is {}", frame.inflated_bytes,
         kMaxEntryBytes);
  if (frame.offset > file_.size() || frame.bytes > file_.size() - frame.offset)
    fail(KILN_IO_ERROR, "it lies outside the file");
  std::string bytes = file_.read(frame.offset, frame.bytes);
  if (checksum(bytes) != frame.checksum) fail(KILN_IO_ERROR, "its checksum is wrong");
  return bytes;
}

// Into a buffer of the stated size, so a frame that lies about that runs out of room, not of memory.
std::string Bundle::inflate(const Frame& frame) const {
  const std::string compressed = read(frame);
  std::string bytes(frame.inflated_bytes, '\0');
  const std::size_t size = ZSTD_decompress(bytes.data(), bytes.size(), compressed.data(), compressed.size());
  if (size != bytes.size())
    fail(KILN_IO_ERROR, "it does not inflate to the {} bytes that the index says", bytes.size());
  return bytes;
}

Entry Bundle::entry_in(const Slot& slot) const try {
  Entry entry = decode_entry(inflate(slot.entry));
  if (entry.key != slot.key) fail(KILN_IO_ERROR, "it holds another entry");
  return entry;
} catch (const Error& error) {
  fail_in(fmt::format("the entry {} in the bundle {} is unusable", slot.key.hex(), path()), error);
}

std::string Bundle::frame_in(const Slot& slot) const {
  entry_in(slot);
  return read(slot.entry);
}

std::string Bundle::tuned_rows() const try {
  return header_.tuned.bytes != 0 ? inflate(header_.tuned) : "";
} catch (const Error& error) {
  fail_in(fmt::format("the tuned table in the bundle {} is unusable", path()), error);
}

}  // namespace kiln::core
