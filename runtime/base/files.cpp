#include "runtime/base/files.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

fs::path find_install_prefix() {
  Dl_info info{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&find_install_prefix), &info, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  const bool in_library = object != nullptr && *object->l_name != '\0';
  std::error_code ignored;
  const fs::path above =
      fs::canonical(in_library ? object->l_name : "/proc/self/exe", ignored).parent_path().parent_path();
  const bool is_worker = !in_library && above.filename() == "libexec";  // which lies in libexec/kiln
  return is_worker ? above.parent_path() : above;
}

// The loader may know the library by a relative path, which means nothing once the program changes folder.
[[gnu::constructor]] void find_install_prefix_at_load() { install_prefix(); }

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (number_ >= 0) ::close(number_);
}

std::optional<InputFile> InputFile::open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  constexpr int kFlags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
  // Noting the access would be a write, and cost more than the read. Only the owner may decline it.
  FileDescriptor file(::open(path.c_str(), kFlags | O_NOATIME));
  if (!file && errno == EPERM) file = FileDescriptor(::open(path.c_str(), kFlags));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) {
    fail(KILN_IO_ERROR, "cannot open {}: {}", path, describe_errno(errno));
  }
  if (!S_ISREG(status.st_mode)) fail(KILN_INVALID_ARGUMENT, "{} is not a regular file", path);
  return InputFile(std::move(file), static_cast<std::size_t>(status.st_size), status.st_mtime, path);
}

InputFile InputFile::open_existing(const std::string& path) {
  std::optional<InputFile> file = open(path);
  if (!file) fail(KILN_NOT_FOUND, "there is no file {}", path);
  return std::move(*file);
}

std::string InputFile::read(std::size_t offset, std::size_t bytes) const {
  std::string contents(bytes, '\0');
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t got =
        ::pread(file_.get(), &contents[done], bytes - done, static_cast<off_t>(offset + done));
    if (got == 0) fail(KILN_IO_ERROR, "{} became shorter while it was read", name_);
    if (got < 0 && errno != EINTR) fail(KILN_IO_ERROR, "cannot read {}: {}", name_, describe_errno(errno));
    if (got > 0) done += static_cast<std::size_t>(got);
  }
  return contents;
}

TemporaryFolder::TemporaryFolder(const fs::path& parent, std::string_view prefix) {
  std::string pattern = fs::absolute(parent) / (std::string(prefix) + "XXXXXX");
  if (::mkdtemp(pattern.data()) == nullptr)
    fail(KILN_IO_ERROR, "cannot make a temporary folder in {}: {}", parent.native(), describe_errno(errno));
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::optional<std::string> read_file(const std::string& path, std::size_t limit) {
  const std::optional<InputFile> file = InputFile::open(path);
  if (!file) return std::nullopt;
  if (file->size() > limit) {
    fail(KILN_INVALID_ARGUMENT, "{} has {} bytes; the limit is {}", path, file->size(), limit);
  }
  return file->read(0, file->size());
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator item(folder, error), end; !error && item != end; item.increment(error)) {
    paths.push_back(item->path());
  }
  std::ranges::sort(paths);
  return paths;
}

bool write_all(const FileDescriptor& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

FileDescriptor memory_file(std::string_view contents) {
  FileDescriptor file(::memfd_create("kiln", MFD_CLOEXEC));
  if (!file || !write_all(file, contents)) {
    fail(KILN_IO_ERROR, "cannot make a file in memory: {}", describe_errno(errno));
  }
  return file;
}

std::string path_of(const FileDescriptor& file) { return fmt::format("/proc/self/fd/{}", file.get()); }

const fs::path& install_prefix() {
  static const fs::path* const prefix = new fs::path(find_install_prefix());
  return *prefix;
}

}  // namespace kiln::core
