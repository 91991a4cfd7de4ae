#include "cache/size_cap.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "runtime/base/file_lock.hpp"
#include "runtime/base/mutex.hpp"

namespace kiln::core {
namespace {

// The lock file holds a running total and its complement, under the lock on byte 0. That is only a hint: the
// folder is measured when the total is missing, damaged or over the limit, and each time it passes a
// twentieth of the limit.
using Ledger = std::array<std::uint64_t, 2>;
constexpr std::uint64_t kMeasurementsToTheLimit = 20;
constexpr double kPatienceSeconds = 2;

// Leaves a tenth free, so that the next entry does not set off another measurement.
std::uint64_t measure_and_trim(const CacheFolder& folder, std::uint64_t max_bytes) {
  std::vector<CacheFile> files;
  std::uint64_t total = 0;
  folder.for_each_entry({}, [&](CacheFile file) { total += files.emplace_back(std::move(file)).bytes; });
  folder.sweep();
  if (total <= max_bytes) return total;
  const std::uint64_t newest = std::ranges::max(files, {}, &CacheFile::last_used).bytes;
  const std::uint64_t goal = std::clamp(newest, max_bytes - (max_bytes / 10), max_bytes);
  for (const CacheFile& file : least_recently_used(std::move(files), total - goal)) {
    if (::unlink(file.path.c_str()) == 0 || errno == ENOENT) total -= file.bytes;
  }
  return total;
}

}  // namespace

std::vector<CacheFile> least_recently_used(std::vector<CacheFile> files, std::uint64_t excess) {
  std::ranges::sort(files, {}, &CacheFile::last_used);
  std::size_t count = 0;
  for (std::uint64_t freed = 0; freed < excess && count < files.size(); ++count) freed += files[count].bytes;
  files.resize(count);
  return files;
}

void enforce_size_cap(const CacheFolder& folder, std::uint64_t added_bytes, std::uint64_t max_bytes,
                      fs::perms permissions) {
  static SlowMutex among_threads;
  const std::scoped_lock turn(among_threads);
  const FileLock lock(folder.lock_path(), 0, FileLock::for_seconds(kPatienceSeconds), permissions);
  Ledger ledger{};
  const bool known = lock.held() &&
                     ::pread(lock.file().get(), &ledger, sizeof(ledger), 0) == sizeof(ledger) &&
                     ledger[0] == ~ledger[1];
  std::uint64_t total = ledger[0] + added_bytes;
  const std::uint64_t step = (max_bytes / kMeasurementsToTheLimit) + 1;
  if (max_bytes != 0 && (!known || total > max_bytes || total / step != ledger[0] / step)) {
    total = measure_and_trim(folder, max_bytes);
  } else if (!known) {
    return;
  }
  ledger = {total, ~total};
  if (lock.held()) std::ignore = ::pwrite(lock.file().get(), &ledger, sizeof(ledger), 0);
}

}  // namespace kiln::core
