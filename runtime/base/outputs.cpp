#include "runtime/base/outputs.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/new_file.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kTellingBytes = 64;
constexpr double kSecondsInSilence = 2;

bool is_still_at(const FileDescriptor& file, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return ::fstat(file.get(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

void check_replaces_only(const std::string& path, std::string_view kind,
                         const std::function<bool(std::string_view)>& is_one) {
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return;
  const InputFile file = InputFile::open_existing(path);
  if (file.size() > 0 && !is_one(file.read(0, std::min(file.size(), kTellingBytes))))
    fail(KILN_INVALID_ARGUMENT, "{} is not {}, and would be lost; name another output, or delete it", path,
         kind);
}

// Each holder removes the file as it ends, so one that has waited may find that it holds a file with no name.
void check_writable(const std::string& path) {
  const fs::path folder = fs::absolute(output_path(path)).parent_path();
  if (::access(folder.c_str(), W_OK) != 0)
    fail(KILN_IO_ERROR, "cannot write in {}: {}", folder.native(), describe_errno(errno));
}

OutputLock::OutputLock(const fs::path& output) {
  const fs::path target = fs::absolute(output_path(output));
  path_ = target.parent_path() / fmt::format(".{}.lock", target.filename().native());
  bool has_said = false;
  const auto keep_waiting = [&](double seconds, int holder) {
    if (seconds > kSecondsInSilence && !std::exchange(has_said, true))
      log(LogLevel::kWarn,
          fmt::format("waiting for process {} to finish writing {}", holder, output.native()));
    return true;
  };
  using enum fs::perms;
  while (true) {
    lock_.emplace(path_, 0, keep_waiting, all & ~(owner_exec | group_exec | others_exec));
    const int error = errno;
    if (lock_->held() && is_still_at(lock_->file(), path_)) return;
    const bool was_removed = (error == ENOENT || error == ESTALE) && fs::is_directory(path_.parent_path());
    if (lock_->held() || was_removed) continue;
    fail(KILN_IO_ERROR, "cannot write {}, since {} cannot be locked: {}", output.native(), path_.native(),
         describe_errno(error));
  }
}

OutputLock::~OutputLock() { ::unlink(path_.c_str()); }

}  // namespace kiln::core
