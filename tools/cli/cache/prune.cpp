// kiln cache prune, kiln cache clear
#include <unistd.h>

#include "cache/size_cap.hpp"
#include "runtime/base/units.hpp"
#include "runtime/base/warn.hpp"
#include "tools/cli/cache/stored.hpp"

namespace kiln::core {
namespace {

int remove_all(const Runtime& runtime, const Invocation& invocation, const std::vector<CacheFile>& files) {
  std::uint64_t bytes = 0;
  std::vector<std::string> keys;
  int status = 0;
  for (const CacheFile& file : files) {
    if (!invocation.dry_run && ::unlink(file.path.c_str()) != 0 && errno != ENOENT) {
      warn("cannot remove {}: {}", file.path, describe_errno(errno));
      status = kExitFailed;
      continue;
    }
    if (!invocation.dry_run) runtime.store().cache().folder().remove_sources(file.key());
    bytes += file.bytes;
    keys.push_back(file.key());
    if (invocation.dry_run && !invocation.json) fmt::print("{}\n", file.path);
  }
  if (!invocation.dry_run) runtime.store().cache().folder().sweep();
  if (invocation.json) {
    print_json({{"dry_run", invocation.dry_run}, {"removed", keys.size()}, {"bytes", bytes}, {"keys", keys}});
  } else {
    fmt::print("{} {} entries, {}\n", invocation.dry_run ? "Would remove" : "Removed", keys.size(),
               describe_size(bytes));
  }
  return status;
}

}  // namespace

// The filters say which entries may go. With a size, only as many go as it takes, the least recently used
// first. With neither, the size is KILN_CACHE_MAX_SIZE.
int run_cache_prune(Runtime& runtime, const Invocation& invocation) {
  const Filter filter(invocation);
  std::uint64_t limit = filter.is_set() ? 0 : runtime.settings().cache_max_bytes;
  if (!invocation.max_size.empty()) {
    limit = parse_size(invocation.max_size, "--max-size");
  } else if (!filter.is_set() && limit == 0) {
    limit = UINT64_MAX;
  }
  std::uint64_t total = 0;
  std::vector<CacheFile> files;
  for_each_stored(runtime, invocation, {}, [&](const Stored& stored) {
    total += stored.file.bytes;
    if (filter.passes(stored, filter.needs_summary() ? summary_or_problem(stored) : Report()))
      files.push_back(stored.file);
  });
  if (limit != 0) files = least_recently_used(std::move(files), total - std::min(total, limit));
  return remove_all(runtime, invocation, files);
}

int run_cache_clear(Runtime& runtime, const Invocation& invocation) {
  std::vector<CacheFile> files;
  for_each_stored(runtime, invocation, {}, [&](const Stored& stored) { files.push_back(stored.file); });
  if (!invocation.dry_run) runtime.store().cache().folder().remove_sources({});
  return remove_all(runtime, invocation, files);
}

}  // namespace kiln::core
