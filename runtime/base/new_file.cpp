#include "runtime/base/new_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <random>

#include "runtime/base/error.hpp"

namespace kiln::core {

NewFile::NewFile(fs::path path) : path_(std::move(path)) {
  const fs::path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  // Random, because process ids repeat among containers and hosts that share a folder.
  std::random_device random;
  temporary_ = folder / fmt::format(".kiln-{:08x}{:08x}.tmp", random(), random());
  file_ = FileDescriptor(::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
  // Such a file can be given a name only through /proc.
  if (file_ && ::access(path_of(file_).c_str(), F_OK) == 0) return;
  file_ = FileDescriptor(::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file_) fail_to_write();
  named_ = true;
}

NewFile::~NewFile() {
  if (named_) ::unlink(temporary_.c_str());
}

bool NewFile::is_temporary_name(std::string_view name) {
  return name.size() == 26 && name.starts_with(".kiln-") && name.ends_with(".tmp") &&
         name.find_first_not_of("0123456789abcdef", 6) == 22;
}

void NewFile::fail_to_write() const {
  fail(KILN_IO_ERROR, "cannot write {}: {}", path_.native(), describe_errno(errno));
}

void NewFile::set_permissions(fs::perms permissions) {
  ::fchmod(file_.get(), static_cast<mode_t>(permissions));
}

void NewFile::keep_access() {
  struct stat old{};
  if (::stat(path_.c_str(), &old) != 0) return;
  // Only root may give a file away, but any member may keep its group.
  for (const uid_t owner : {old.st_uid, static_cast<uid_t>(-1)}) {
    if (::fchown(file_.get(), owner, old.st_gid) == 0) break;
  }
  set_permissions(static_cast<fs::perms>(old.st_mode) & fs::perms::all);
}

void NewFile::append(std::string_view bytes) {
  if (!write_all(file_, bytes)) fail_to_write();
}

// A network file system may report a full disk only at the close.
void NewFile::finish() {
  if (!file_) return;
  if (::fsync(file_.get()) != 0) fail_to_write();
  if (!named_ &&
      ::linkat(AT_FDCWD, path_of(file_).c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0)
    fail_to_write();
  named_ = true;
  if (::close(file_.release()) != 0) fail_to_write();
}

void NewFile::replace() {
  finish();
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write();
  named_ = false;
}

bool NewFile::publish_unless_present() {
  finish();
  if (::renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) == 0) {
    named_ = false;
    return true;
  }
  // NFS does not know that flag, and old kernels not the call.
  if (errno != EEXIST && errno != EINVAL && errno != ENOSYS) fail_to_write();
  if (errno == EEXIST || ::access(path_.c_str(), F_OK) == 0) return false;
  replace();
  return true;
}

fs::path output_path(const fs::path& named) {
  std::error_code absent;
  const fs::file_status status = fs::status(named, absent);
  if (status.type() == fs::file_type::not_found && fs::is_symlink(fs::symlink_status(named, absent)))
    return output_path(named.parent_path() / fs::read_symlink(named));
  if (!fs::exists(status)) return named;
  if (!fs::is_regular_file(status))
    fail(KILN_INVALID_ARGUMENT, "cannot write {}: it is not a regular file", named.native());
  using enum fs::perms;
  if ((status.permissions() & (owner_write | group_write | others_write)) == none)
    fail(KILN_INVALID_ARGUMENT, "cannot write {}: it is read-only", named.native());
  return fs::is_symlink(named) ? fs::canonical(named) : named;
}

void write_file_atomically(const fs::path& path, std::string_view contents) {
  NewFile file(output_path(path));
  file.keep_access();
  file.append(contents);
  file.replace();
}

}  // namespace kiln::core
