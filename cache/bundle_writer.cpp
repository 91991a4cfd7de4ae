#include "cache/bundle_writer.hpp"

#include <zstd.h>

#include "runtime/base/error.hpp"
#include "runtime/base/new_file.hpp"

namespace kiln::core {
namespace {

using namespace bundle_format;

// Higher levels save a few percent more, and take as long as a small compile.
constexpr int kCompressionLevel = 9;

std::pair<Frame, std::string> compress(std::string_view bytes) {
  if (bytes.size() > kMaxEntryBytes)
    fail(KILN_INVALID_ARGUMENT, "a part of a bundle has {} bytes; the limit is {}", bytes.size(),
         kMaxEntryBytes);
  std::string frame(ZSTD_compressBound(bytes.size()), '\0');
  const std::size_t size =
      ZSTD_compress(frame.data(), frame.size(), bytes.data(), bytes.size(), kCompressionLevel);
  if (ZSTD_isError(size) != 0) fail(KILN_INTERNAL_ERROR, "zstd failed: {}", ZSTD_getErrorName(size));
  frame = frame.substr(0, size);
  return {{0, static_cast<std::uint32_t>(size), static_cast<std::uint32_t>(bytes.size()), checksum(frame)},
          frame};
}

}  // namespace

// Two compilers may have built the same key. Either will do, so long as the order of adding does not decide.
void BundleWriter::keep(Piece piece) {
  const std::scoped_lock lock(mutex_);
  const auto known = pieces_.find(piece.slot.key);
  if (known == pieces_.end() || piece.slot.entry.checksum < known->second.slot.entry.checksum) {
    const Digest key = piece.slot.key;
    pieces_.insert_or_assign(key, std::move(piece));
  }
}

void BundleWriter::add(const Entry& entry) {
  auto [place, frame] = compress(encode_entry(entry));
  keep({{entry.key, place, 0}, nullptr, std::move(frame)});
}

void BundleWriter::add(const Bundle& bundle) {
  bundle.for_each_slot([&](const Slot& slot) { add(bundle, slot); });
}

std::uint64_t BundleWriter::write(const fs::path& path, std::string_view tuned_rows) const {
  std::vector<Slot> index;
  for (const auto& [key, piece] : pieces_) {
    index.resize(std::max(index.size(), home_slot(key, pieces_.size())));
    index.push_back(piece.slot);
  }
  const auto [tuned, tuned_frame] =
      tuned_rows.empty() ? std::pair<Frame, std::string>() : compress(tuned_rows);
  Header header{kMagic, kVersion, 0, pieces_.size(), index.size(), tuned, 0};
  header.tuned.offset = sizeof(Header) + (index.size() * sizeof(Slot));
  header.file_bytes = header.tuned.offset + tuned.bytes;
  for (std::size_t i = 0; i < index.size(); ++i) {
    if (index[i].entry.bytes != 0) index[i].entry.offset = header.file_bytes;
    header.file_bytes += index[i].entry.bytes;
    index[i].seal = seal_of(index[i], i);
  }
  header.seal = seal_of(header, 0);

  NewFile file(output_path(path));
  file.keep_access();
  file.append(bytes_of(header));
  file.append({reinterpret_cast<const char*>(index.data()), index.size() * sizeof(Slot)});
  file.append(tuned_frame);
  for (const auto& [key, piece] : pieces_)
    file.append(piece.source != nullptr ? piece.source->frame_in(piece.slot) : piece.frame);
  file.replace();
  return header.file_bytes;
}

}  // namespace kiln::core
