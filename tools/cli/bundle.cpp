// kiln bundle check BUNDLE [MODULE]... [--trace F] --arch A, merge BUNDLE... -o BUNDLE, and from-cache -o
// BUNDLE
#include "runtime/base/warn.hpp"
#include "runtime/deploy/bundles.hpp"
#include "tools/cli/cache/stored.hpp"

namespace kiln::core {
namespace {

int print_written(const MergedBundle& written, const Invocation& invocation) {
  invocation.json ? print_json(written.report())
                  : fmt::print("Wrote {}: {}\n", written.path, written.describe());
  return 0;
}

}  // namespace

int run_bundle_check(Runtime& runtime, const Invocation& invocation) {
  const Coverage coverage =
      check_bundle(runtime, invocation.bundle, invocation.calls(), invocation.targets());
  const Report& missing = coverage.missing;
  if (invocation.json) {
    print_json(coverage.report());
  } else {
    const bool has_sizes =
        std::ranges::any_of(missing, [](const Report& row) { return !row["sizes"].is_null(); });
    std::vector<std::string> columns{"key", "module", "variant", "target", "call", "problem"};
    if (has_sizes) columns.insert(columns.end() - 2, "sizes");
    if (!missing.empty()) print_table(missing, columns);
    for (const std::string& gap : has_sizes ? coverage.gaps : std::vector<std::string>())
      fmt::print("{}\n", gap);
    fmt::print("{} has {} of the {} kernels that are needed\n", invocation.bundle,
               coverage.kernels - missing.size(), coverage.kernels);
  }
  for (const std::string& problem : coverage.problems) warn("{}", problem);
  return coverage.is_whole() ? 0 : kExitFailed;
}

int run_bundle_merge(Runtime& /*runtime*/, const Invocation& invocation) {
  const BundleLock lock(invocation.output);
  return print_written(merge_bundles(invocation.inputs, invocation.output), invocation);
}

int run_bundle_from_cache(Runtime& runtime, const Invocation& invocation) {
  const Filter filter(invocation);
  const auto passes = [&](const CacheFile& file, const KernelSummary& kernel) {
    const auto passes_as = [&](std::string_view module) {
      return filter.passes({file.key(), file, {}}, {{"module", module}, {"target", kernel.target.name}});
    };
    const std::string_view name = kernel.module;
    return passes_as(name) ||
           (name.ends_with(kGenericSuffix) && passes_as(name.substr(0, name.size() - kGenericSuffix.size())));
  };
  return print_written(bundle_from_cache(runtime, invocation.output, passes), invocation);
}

}  // namespace kiln::core
