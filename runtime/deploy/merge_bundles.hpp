#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cache/bundle_writer.hpp"
#include "runtime/base/json_text.hpp"
#include "runtime/base/outputs.hpp"
#include "runtime/tables/tuned_csv.hpp"

namespace kiln::core {

struct MergedBundle {
  std::string describe() const;
  Report report() const;

  std::string path;
  std::size_t entries;
  std::size_t kept;  // of those entries, which only the output had
  std::size_t tuned_rows;
  std::uint64_t bytes;
};

// An OutputLock, at which a process's threads take turns too.
class BundleLock {
 public:
  explicit BundleLock(const std::string& output) : turn_(among_threads()), lock_(output) {}

 private:
  static SlowMutex& among_threads() {
    static SlowMutex mutex;
    return mutex;
  }

  std::scoped_lock<SlowMutex> turn_;
  OutputLock lock_;
};

// What an output already holds, unless it is absent or empty. Throws if that is no bundle that can be read.
std::optional<Bundle> bundle_at(const std::string& output);

// Writes those kernels and rows, with all others that the output has. The caller holds its lock.
MergedBundle add_to_bundle(BundleWriter& kernels, std::vector<TunedRow> rows, const std::string& output);

// Adds the inputs so. Of their tuned rows that disagree the first is kept, with a warning.
MergedBundle merge_bundles(const std::vector<std::string>& inputs, const std::string& output);

}  // namespace kiln::core
