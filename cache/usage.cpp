#include "cache/usage.hpp"

#include <unistd.h>

#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/base/file_lock.hpp"

namespace kiln::core {
namespace {

struct UsageFile {
  std::array<char, 8> magic{'K', 'I', 'L', 'N', 'U', 'S', 'E', 'D'};
  std::uint64_t version = 1;
  Usage usage{};
};

void add_to_file(const CacheFolder& folder, Usage more) {
  if (::access(fs::path(folder.usage_path()).parent_path().c_str(), W_OK) != 0) return;
  static SlowMutex among_threads;
  const std::unique_lock turn(among_threads);
  const FileLock lock(folder.usage_path(), 0, FileLock::for_seconds(0.05),
                      folder.prepare_for(folder.usage_path()));
  if (!lock.held()) return;
  UsageFile file;
  const bool is_whole = ::pread(lock.file().get(), &file, sizeof(file), 0) == sizeof(file);
  if (!is_whole || file.magic != UsageFile().magic) file = {};
  if (file.version != UsageFile().version) return;
  file.usage.hits += more.hits;
  file.usage.misses += more.misses;
  std::ignore = ::pwrite(lock.file().get(), &file, sizeof(file), 0);
}

}  // namespace

Usage usage_of(const CacheFolder& folder) try {
  const std::string bytes = read_file(folder.usage_path(), sizeof(UsageFile)).value_or("");
  UsageFile file;
  if (bytes.size() == sizeof(file)) std::memcpy(&file, bytes.data(), sizeof(file));
  return file.magic == UsageFile().magic && file.version == UsageFile().version ? file.usage : Usage();
} catch (const Error&) {
  return {};
}

void UsageCounter::add(Usage more) {
  std::unique_lock lock(mutex_);
  if (const int process = this_process(); std::exchange(process_, process) != process) unsaved_ = {};
  unsaved_.hits += more.hits;
  unsaved_.misses += more.misses;
  if (more.misses == 0 && since_saved_.seconds() < 1) return;
  lock.unlock();
  save();
}

void UsageCounter::save() noexcept try {
  std::unique_lock lock(mutex_);
  const Usage more = std::exchange(unsaved_, {});
  since_saved_ = {};
  if (more.hits + more.misses == 0 || process_ != this_process()) return;
  lock.unlock();
  add_to_file(folder_, more);
} catch (const std::exception&) {
  return;  // A cache that cannot be written is reported where it matters: when an entry is published.
}

}  // namespace kiln::core
