#pragma once

#include "runtime/base/json_text.hpp"
#include "runtime/base/observer.hpp"
#include "runtime/base/shard.hpp"
#include "runtime/deploy/merge_bundles.hpp"
#include "runtime/deploy/workload.hpp"

namespace kiln::core {

struct Precompiling {
  CallSet calls;
  std::vector<Target> targets;
  std::string output{};        // the bundle; with none, only the cache is filled
  std::string whole_output{};  // for a shard of a cluster's job, the bundle that its own will be merged into
  Shard shard{};
  unsigned jobs = cores();
};

struct Precompiled {
  Report report() const;

  std::vector<Report> kernels{};
  std::set<std::string> problems{};
  std::uint64_t compiles = 0;
  std::optional<MergedBundle> bundle{};
};

// What is built must not depend on the bundles that happen to be deployed, whose rows choose kernels.
inline kiln_runtime_options options_for_precompiling() {
  kiln_runtime_options options{};
  options.bundles = "";
  return options;
}

// Each takes a new runtime with those options. One kernel's failure does not stop the others, but no bundle
// is written with a hole in it.
Precompiled precompile(Runtime& runtime, const Precompiling& task, Observer& observer);
std::vector<WorkItem> precompiling_work(Runtime& runtime, const Precompiling& task);  // whatever the shard

}  // namespace kiln::core
