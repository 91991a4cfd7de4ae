#pragma once

#include <optional>
#include <vector>

#include "cache/cache_folder.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/file_lock.hpp"

namespace kiln::core {

// A folder of immutable entries, within a size. Any number of threads and processes may share it.
class DiskCache {
 public:
  // `max_bytes` is 0 for no limit.
  explicit DiskCache(const fs::path& root, CacheFolder::Origin origin = CacheFolder::Origin::kNamed,
                     std::uint64_t max_bytes = 0)
      : folder_(root, origin), max_bytes_(max_bytes) {}

  const CacheFolder& folder() const { return folder_; }

  // A look-up either counts as a use, which keeps an entry from eviction, or writes nothing at all.
  enum class Access : std::uint8_t { kUse, kPeek };

  // A damaged or unreadable entry is a miss. Without a `compiler`, any compiler's entry will do.
  std::optional<Entry> find(const Digest& key, const std::optional<Digest>& compiler,
                            Access access = Access::kPeek) const;

  // A file that is there already stays, unless it is damaged, or `refused` by a driver. Throws if it cannot
  // write.
  void publish(const Entry& entry, bool refused = false) const;

  // Saves other processes from compiling the same key. Throws if the folder is unusable.
  std::unique_ptr<FileLock> lock(const Digest& key, const FileLock::KeepWaiting& keep_waiting) const;

  // The entries whose keys begin so, in order of name.
  std::vector<CacheFile> list(std::string_view key_prefix = {}) const;

  // Throws if the file is damaged, or is not the entry that its name says. Empty if it is gone.
  static std::optional<Entry> read(const std::string& path);

 private:
  CacheFolder folder_;
  std::uint64_t max_bytes_;
};

// A file that was read to its end, and is not a whole entry.
class DamagedEntry : public Error {
 public:
  using Error::Error;
};

}  // namespace kiln::core
