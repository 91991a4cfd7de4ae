#include "cache/disk_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <ctime>

#include "cache/size_cap.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/new_file.hpp"

namespace kiln::core {
namespace {

Entry read_entry(const InputFile& file) {
  std::string bytes = file.size() <= kMaxEntryBytes ? file.read(0, file.size()) : "";
  try {
    if (file.size() > kMaxEntryBytes) fail(KILN_IO_ERROR, "it is over the limit of {} bytes", kMaxEntryBytes);
    Entry entry = decode_entry(std::move(bytes));
    if (!file.name().ends_with(CacheFolder::entry_name(entry.key, entry.compiler)))
      fail(KILN_IO_ERROR, "it holds another entry");
    return entry;
  } catch (const Error& error) {
    throw DamagedEntry(KILN_IO_ERROR,
                       fmt::format("the cache entry {} is unusable: {}", file.name(), error.what()));
  }
}

std::optional<Entry> read_or_miss(const std::string& path, DiskCache::Access access) try {
  const std::optional<InputFile> file = InputFile::open(path);
  if (!file) return std::nullopt;
  Entry entry = read_entry(*file);
  // Access times are not kept on most mounts, so a use shows in the time of change.
  if (access == DiskCache::Access::kUse && file->modified() < std::time(nullptr) &&
      ::access(path.c_str(), W_OK) == 0)
    ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return entry;
} catch (const Error& error) {
  log(LogLevel::kInfo, error.what());
  return std::nullopt;
}

// Throws for one that cannot be read, which may be whole, and open elsewhere.
bool is_damaged_or_gone(const std::string& path) try {
  return !DiskCache::read(path);
} catch (const DamagedEntry&) {
  return true;
}

}  // namespace

std::optional<Entry> DiskCache::read(const std::string& path) {
  const std::optional<InputFile> file = InputFile::open(path);
  return file ? std::optional(read_entry(*file)) : std::nullopt;
}

std::optional<Entry> DiskCache::find(const Digest& key, const std::optional<Digest>& compiler,
                                     Access access) const {
  if (!folder_.problem(key.hex()).empty()) return std::nullopt;
  if (compiler) return read_or_miss(folder_.entry_path(key, *compiler), access);
  for (const CacheFile& file : list(key.hex())) {
    if (std::optional<Entry> entry = read_or_miss(file.path, access)) return entry;
  }
  return std::nullopt;
}

void DiskCache::publish(const Entry& entry, bool refused) const {
  const std::string bytes = encode_entry(entry);
  const std::string path = folder_.entry_path(entry.key, entry.compiler);
  const fs::perms permissions = folder_.prepare_for(path);
  NewFile file(path);
  file.set_permissions(permissions);
  file.append(bytes);
  if (!file.publish_unless_present()) {
    if (!refused && !is_damaged_or_gone(path)) return;
    file.replace();
  }
  enforce_size_cap(folder_, bytes.size(), max_bytes_, permissions);
}

// Each key has a byte of one file, far past its end, so no lock leaves anything behind.
std::unique_ptr<FileLock> DiskCache::lock(const Digest& key,
                                          const FileLock::KeepWaiting& keep_waiting) const {
  std::uint64_t bits = 0;
  std::memcpy(&bits, key.bytes.data(), sizeof(bits));
  const std::string path = folder_.lock_path();
  return std::make_unique<FileLock>(path, 1 + (bits >> 2), keep_waiting, folder_.prepare_for(path));
}

std::vector<CacheFile> DiskCache::list(std::string_view key_prefix) const {
  std::vector<CacheFile> files;
  folder_.for_each_entry(key_prefix, [&](CacheFile file) { files.push_back(std::move(file)); });
  return files;
}

}  // namespace kiln::core
