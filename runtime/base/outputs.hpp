// What keeps a command from writing over something that its user would miss.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/base/file_lock.hpp"

namespace kiln::core {

// An output takes the place only of an empty file or one of its own kind. That spares every input, however
// the command came by it. `is_one` is given the first bytes of what is there; `kind` is such as "a report".
void check_replaces_only(const std::string& path, std::string_view kind,
                         const std::function<bool(std::string_view)>& is_one);

// Throws if no file could be made there. For work that goes on for long before it writes.
void check_writable(const std::string& path);

// Held while a table or a bundle is read and then written again, so that no other process's addition is lost.
// It waits for as long as it takes, and throws if the file system has no locks. Threads must take turns.
class OutputLock {
 public:
  explicit OutputLock(const fs::path& output);
  OutputLock(const OutputLock&) = delete;
  OutputLock& operator=(const OutputLock&) = delete;
  ~OutputLock();

 private:
  fs::path path_;
  std::optional<FileLock> lock_;
};

}  // namespace kiln::core
