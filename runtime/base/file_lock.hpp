#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "runtime/base/files.hpp"

namespace kiln::core {

// A lock on one byte of a file, between processes. The kernel holds it, so it ends with its process, and a
// forked child does not inherit it. It may not be had, so nothing that must be right can rest on it.
class FileLock {
 public:
  // Called between tries, with the seconds waited and the holder's process id. False gives up.
  using KeepWaiting = std::function<bool(double seconds, int holder)>;

  // Makes the file if need be, with those permissions unless they are `unknown`. It follows no link.
  FileLock(const fs::path& path, std::uint64_t byte, const KeepWaiting& keep_waiting,
           fs::perms permissions = fs::perms::unknown);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  bool held() const { return held_; }

  // Open for reading and writing; invalid if the file could not be.
  const FileDescriptor& file() const { return *file_; }

  static KeepWaiting for_seconds(double limit) {
    return [limit](double seconds, int) { return seconds < limit; };
  }

 private:
  std::shared_ptr<FileDescriptor> file_;
  std::uint64_t byte_;
  bool held_ = false;
};

}  // namespace kiln::core
