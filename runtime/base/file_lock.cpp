#include "runtime/base/file_lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <map>
#include <thread>

#include "runtime/base/mutex.hpp"
#include "runtime/base/stopwatch.hpp"

namespace kiln::core {
namespace {

// Closing any descriptor of a file drops all the process's locks on it, so threads share one.
struct OpenFiles {
  Mutex mutex;
  std::map<fs::path, std::weak_ptr<FileDescriptor>> by_path;
};

OpenFiles& open_files() {
  static auto* const files = new OpenFiles;
  return *files;
}

std::shared_ptr<FileDescriptor> open_shared(const fs::path& path, fs::perms permissions) {
  const std::scoped_lock lock(open_files().mutex);
  std::erase_if(open_files().by_path, [](const auto& known) { return known.second.expired(); });
  std::weak_ptr<FileDescriptor>& known = open_files().by_path[path];
  std::shared_ptr<FileDescriptor> file = known.lock();
  if (file) return file;
  constexpr int kFlags = O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW;
  FileDescriptor opened(::open(path.c_str(), kFlags | O_CREAT | O_EXCL, 0666));
  if (opened && permissions != fs::perms::unknown) ::fchmod(opened.get(), static_cast<mode_t>(permissions));
  if (!opened && errno == EEXIST) opened = FileDescriptor(::open(path.c_str(), kFlags));
  known = file = std::make_shared<FileDescriptor>(std::move(opened));
  return file;
}

struct flock range(short type, std::uint64_t byte) {
  struct flock range{};
  range.l_type = type;
  range.l_start = static_cast<off_t>(byte);
  range.l_len = 1;
  return range;
}

}  // namespace

// A blocking wait could be ended only by a signal, which belongs to the host program.
FileLock::FileLock(const fs::path& path, std::uint64_t byte, const KeepWaiting& keep_waiting,
                   fs::perms permissions)
    : file_(open_shared(path, permissions)), byte_(byte) {
  using namespace std::chrono_literals;
  const Stopwatch waited;
  for (auto pause = 200us; *file_; pause = std::min(2 * pause, 20000us)) {
    struct flock wanted = range(F_WRLCK, byte);
    held_ = ::fcntl(file_->get(), F_SETLK, &wanted) == 0;
    if (held_ || (errno != EAGAIN && errno != EACCES && errno != EINTR)) return;
    ::fcntl(file_->get(), F_GETLK, &wanted);
    if (!keep_waiting(waited.seconds(), wanted.l_pid)) return;
    std::this_thread::sleep_for(pause);
  }
}

FileLock::~FileLock() {
  if (struct flock freed = range(F_UNLCK, byte_); held_) ::fcntl(file_->get(), F_SETLK, &freed);
  const std::scoped_lock lock(open_files().mutex);
  file_.reset();
}

}  // namespace kiln::core
