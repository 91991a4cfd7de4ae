// Proving that a bundle serves some calls, and making one of a cache.
#pragma once

#include "runtime/deploy/merge_bundles.hpp"
#include "runtime/deploy/workload.hpp"
#include "runtime/store/entry_metadata.hpp"

namespace kiln::core {

struct Coverage {
  bool is_whole() const { return missing.empty() && problems.empty(); }
  Report report() const;

  // A line for each module and target that lacks kernels, with the sizes that need them.
  std::vector<std::string> gaps{};
  std::size_t kernels = 0;
  Report missing = Report::array();
  std::set<std::string> problems{};
};

// What is asked about a bundle must depend on that one alone, whose rows choose as they will when it is
// served. The options borrow the path.
kiln_runtime_options options_for_checking(const std::string& bundle);

// Takes a runtime with those options. With neither modules nor traces, the calls are the cases of the
// bundle's modules.
Coverage check_bundle(Runtime& runtime, const std::string& path, CallSet calls, std::vector<Target> targets);

// Adds the cache's entries that `wants` picks to a bundle, with the rows of KILN_TUNED for their modules and
// targets.
MergedBundle bundle_from_cache(Runtime& runtime, const std::string& output,
                               const std::function<bool(const CacheFile&, const KernelSummary&)>& wants);

}  // namespace kiln::core
