#pragma once

#include "runtime/base/files.hpp"

namespace kiln::core {

// A file that appears whole or not at all, even after a crash. Where the file system allows, it has no name
// until it is whole, so a killed writer leaves nothing. Every step throws if it fails.
class NewFile {
 public:
  explicit NewFile(fs::path path);
  NewFile(const NewFile&) = delete;
  NewFile& operator=(const NewFile&) = delete;
  ~NewFile();

  // In place of what the umask gave it.
  void set_permissions(fs::perms permissions);
  // The permissions of the file that it will replace, if there is one, and its owner and group where allowed.
  void keep_access();
  void append(std::string_view bytes);

  // Either ends the writing.
  void replace();
  bool publish_unless_present();

  // Whether a file of that name is one that a writer is yet to rename, or died before renaming.
  static bool is_temporary_name(std::string_view name);

 private:
  void finish();
  [[noreturn]] void fail_to_write() const;

  fs::path path_;
  fs::path temporary_;
  FileDescriptor file_;
  bool named_ = false;
};

// Where to write a file that the user named: through any link. Throws for a folder, a pipe, a device or a
// read-only file, which a new file would take the place of.
fs::path output_path(const fs::path& named);

// To its output_path, keeping who may read and write it.
void write_file_atomically(const fs::path& path, std::string_view contents);

}  // namespace kiln::core
