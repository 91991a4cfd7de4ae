// Preloaded into a program, makes its file operations go wrong under one folder.
//
// FAULT_FOLDER is that folder. FAULTS is a list such as "fsync=28,rename=kill": an errno, `kill`, `stop`, or
// `pretend` to succeed without acting. With FAULT_USER, a program that starts as root becomes that user.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string path_of(int file) {
  std::array<char, 4096> path{};
  return ::readlink(("/proc/self/fd/" + std::to_string(file)).c_str(), path.data(), path.size() - 1) > 0
             ? path.data()
             : "";
}

template <class... Arguments>
long attempt(const std::string& operation, const std::string& path, long system_call,
             Arguments... arguments) {
  const std::string faults = ',' + variable("FAULTS");
  const std::size_t listed = faults.find(',' + operation + '=');
  if (listed != std::string::npos && path.starts_with(variable("FAULT_FOLDER"))) {
    const std::string fault = faults.substr(listed + operation.size() + 2);
    if (fault.starts_with("pretend")) return 0;
    if (fault.starts_with("kill") || fault.starts_with("stop")) {
      std::raise(fault.starts_with("kill") ? SIGKILL : SIGSTOP);
    } else {
      errno = std::stoi(fault);
      return -1;
    }
  }
  return ::syscall(system_call, arguments...);
}

bool is_for_writing(int file) { return (::syscall(SYS_fcntl, file, F_GETFL) & O_ACCMODE) == O_WRONLY; }

[[gnu::constructor]] void become_user() {
  const std::string user = variable("FAULT_USER");
  if (user.empty() || ::geteuid() != 0) return;
  if (::setgid(std::stoi(user)) != 0 || ::setuid(std::stoi(user)) != 0) std::abort();
  ::prctl(PR_SET_DUMPABLE, 1);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's declarations
extern "C" {

int open(const char* path, int flags, ...) {
  std::va_list more;
  va_start(more, flags);
  const bool unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = unnamed || (flags & O_CREAT) != 0 ? va_arg(more, mode_t) : 0;
  va_end(more);
  const char* operation = unnamed ? "create_unnamed" : (flags & O_CREAT) != 0 ? "create" : "open";
  return static_cast<int>(attempt(operation, path, SYS_openat, AT_FDCWD, path, flags, mode));
}

int fcntl(int file, int command, ...) {
  std::va_list more;
  va_start(more, command);
  void* argument = va_arg(more, void*);
  va_end(more);
  return static_cast<int>(
      attempt(command == F_SETLK ? "lock" : "fcntl", path_of(file), SYS_fcntl, file, command, argument));
}

ssize_t pread(int file, void* to, size_t bytes, off_t offset) {
  return attempt("read", path_of(file), SYS_pread64, file, to, bytes, offset);
}
ssize_t write(int file, const void* from, size_t bytes) {
  return attempt("write", path_of(file), SYS_write, file, from, bytes);
}
ssize_t pwrite(int file, const void* from, size_t bytes, off_t offset) {
  return attempt("count", path_of(file), SYS_pwrite64, file, from, bytes, offset);
}
int fsync(int file) { return static_cast<int>(attempt("fsync", path_of(file), SYS_fsync, file)); }
int close(int file) {
  return static_cast<int>(attempt("close", is_for_writing(file) ? path_of(file) : "", SYS_close, file));
}
int mkdir(const char* path, mode_t mode) noexcept {
  return static_cast<int>(attempt("mkdir", path, SYS_mkdirat, AT_FDCWD, path, mode));
}
int unlink(const char* path) noexcept {
  return static_cast<int>(attempt("unlink", path, SYS_unlinkat, AT_FDCWD, path, 0));
}
int rename(const char* from, const char* to) noexcept {
  return static_cast<int>(attempt("replace", to, SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0));
}

int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) noexcept {
  return static_cast<int>(attempt("rename", to, SYS_renameat2, from_folder, from, to_folder, to, flags));
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
  return static_cast<int>(attempt("link", to, SYS_linkat, from_folder, from, to_folder, to, flags));
}

int utimensat(int folder, const char* path, const timespec* times, int flags) noexcept {
  return static_cast<int>(attempt("touch", path, SYS_utimensat, folder, path, times, flags));
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
