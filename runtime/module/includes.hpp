#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtime/base/mutex.hpp"
#include "runtime/module/source_tree.hpp"

namespace kiln::core {

struct ResolvedSources {
  std::string text;
  std::vector<SourceFile> headers;  // by name
  std::set<std::string>
      unresolved;       // the names that the compiler must find; "" stands for any that a macro makes
  std::string implied;  // directives that give it the standard names that it uses without an include
};

// Reads a kernel's source and every header that it, or `library_headers`, may reach.
//
// "kiln/..." is the device library, and "kiln/hooks/NAME" one of the hooks. Any other name is looked for
// beside the file that includes it, then beside the source, then beside the config. Headers are named by
// their path from the source's folder; a directive that spells one otherwise is respelled, because NVRTC
// matches names exactly.
//
// The usual standard headers lead to the device library's. Conditionals are not evaluated, so this finds too
// much rather than too little. `configs_code` is what the config adds to the source, which may use standard
// names too.
ResolvedSources resolve_includes(const SourceTree& tree, const std::string& source,
                                 const std::vector<std::string>& library_headers,
                                 std::span<const Hook> hooks = {}, std::string_view configs_code = {});

// Remembers that for one variant. A tree never changes what it has read, so neither does the result.
// Thread-safe.
class IncludeCache {
 public:
  const ResolvedSources& resolve(const SourceTree& tree, const std::string& source,
                                 const std::vector<std::string>& library_headers, std::span<const Hook> hooks,
                                 std::string_view configs_code);

 private:
  Mutex mutex_;
  std::map<std::vector<std::string>, ResolvedSources> by_library_headers_;
};

// A compiler's messages, with each hook's files named by where they are.
std::string with_real_paths(std::string log, std::span<const Hook> hooks);

}  // namespace kiln::core
