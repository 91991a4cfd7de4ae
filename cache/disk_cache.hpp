#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"
#include "runtime/base/files.hpp"

namespace kiln::core {

// A folder of immutable entries, at v1/<first two digits of the key>/<key>-<compiler>.kiln. Any number of
// threads and processes may share it.
class DiskCache {
 public:
  struct File {
    std::uintmax_t bytes() const;  // 0 if it is gone

    std::string key;
    fs::path path;
  };

  // An empty `root` is a cache that holds nothing and takes nothing.
  explicit DiskCache(const fs::path& root);

  const fs::path& root() const { return root_; }

  // A damaged or unreadable entry is a miss. Without a `compiler`, any compiler's entry will do.
  std::optional<Entry> find(const Digest& key, const std::optional<Digest>& compiler) const;

  // Replaces whatever has that name. Throws if it cannot.
  void publish(const Entry& entry) const;

  // Every file that is named like an entry whose key begins so, in order of name.
  std::vector<File> list(std::string_view key_prefix = {}) const;

  // Throws if the file is damaged, or is not the entry that its name says. Empty if it is gone.
  static std::optional<Entry> read(const std::string& path);

 private:
  std::string path_for(const Digest& key, const Digest& compiler) const;

  fs::path root_;
  std::string entries_;  // the folder of this format's version
};

}  // namespace kiln::core
