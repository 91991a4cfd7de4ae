#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln::core {

namespace fs = std::filesystem;

class FileDescriptor {
 public:
  explicit FileDescriptor(int number = -1) noexcept : number_(number) {}
  FileDescriptor(FileDescriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~FileDescriptor();

  int get() const noexcept { return number_; }
  int release() noexcept { return std::exchange(number_, -1); }
  explicit operator bool() const noexcept { return number_ >= 0; }

 private:
  int number_;
};

// A regular file, open for reading.
class InputFile {
 public:
  // Empty if nothing is there. Throws if what is there cannot be opened, or is no regular file.
  static std::optional<InputFile> open(const std::string& path);
  // For a file that the user named: its absence is an error too.
  static InputFile open_existing(const std::string& path);

  const std::string& name() const noexcept { return name_; }
  std::size_t size() const noexcept { return size_; }
  std::int64_t modified() const noexcept { return modified_; }  // in seconds since 1970
  std::string read(std::size_t offset, std::size_t bytes) const;

 private:
  InputFile(FileDescriptor file, std::size_t size, std::int64_t modified, std::string name)
      : file_(std::move(file)), size_(size), modified_(modified), name_(std::move(name)) {}

  FileDescriptor file_;
  std::size_t size_;
  std::int64_t modified_;
  std::string name_;
};

// A new folder that only this user can enter. It is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder(const fs::path& parent, std::string_view prefix);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// Empty if nothing is there. A file over `limit` bytes is refused unread.
std::optional<std::string> read_file(const std::string& path, std::size_t limit);

// What a folder holds, in order of name; nothing if it cannot be read.
std::vector<fs::path> list_folder(const fs::path& folder);

// False, with errno set, if not all could be written.
bool write_all(const FileDescriptor& file, std::string_view bytes);

// An anonymous file in memory.
FileDescriptor memory_file(std::string_view contents = {});

// A path under which this process can open the same file again.
std::string path_of(const FileDescriptor& file);

// The parent of the folder that holds this library, or the program it is linked into.
const fs::path& install_prefix();

}  // namespace kiln::core
