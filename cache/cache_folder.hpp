#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "cache/entry.hpp"
#include "runtime/base/files.hpp"

namespace kiln::core {

// A file in the cache that is Kiln's own, by its name and its place.
struct CacheFile {
  std::string key() const;

  std::string path;
  std::uint64_t bytes = 0;
  double last_used = 0;  // in seconds since 1970
};

// Where a cache's files lie, and who may have written them. Entries are at
// v1/<first two digits of the key>/<key>-<compiler>.kiln.
class CacheFolder {
 public:
  // A folder that the user named is trusted as it is. The default one must be this user's alone.
  enum class Origin : std::uint8_t { kNamed, kDefault };

  // An empty `root` is no folder at all.
  CacheFolder(const fs::path& root, Origin origin);

  const fs::path& root() const { return root_; }

  // Why it cannot be used, or not for that key; empty if it can.
  std::string problem(std::string_view key = {}) const;

  std::string entry_path(const Digest& key, const Digest& compiler) const;
  std::string lock_path() const { return versioned_ + "/locks"; }
  std::string usage_path() const { return versioned_ + "/usage"; }

  // Makes the folders down to that file, and returns the permissions that it should have. Both follow the
  // root's, whatever the umask, so a cache that is shared with a group stays so. Throws if it cannot.
  fs::perms prepare_for(const fs::path& file) const;

  // Makes the folder for the sources of kernels that are being debugged, and returns it. Throws if it cannot.
  fs::path prepare_sources() const;

  // Removes those of one key, or of all if it is empty.
  void remove_sources(std::string_view key) const;

  // The entries whose keys begin so, in order of name.
  void for_each_entry(std::string_view key_prefix, const std::function<void(CacheFile)>& visit) const;

  // Removes what writers left that died over an hour ago.
  void sweep() const;

  static std::string entry_name(const Digest& key, const Digest& compiler);

 private:
  void for_each_file(std::string_view key_prefix,
                     const std::function<bool(std::string_view folder, std::string_view name)>& wanted,
                     const std::function<void(CacheFile)>& visit) const;

  fs::path root_;
  Origin origin_;
  std::string versioned_;
};

}  // namespace kiln::core
