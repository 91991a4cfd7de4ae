// kiln cache verify [--repair]
#include <unistd.h>

#include "runtime/base/json_text.hpp"
#include "tools/cli/cache/stored.hpp"

namespace kiln::core {

// Repairing removes a damaged entry, which the next call that needs it compiles again. One that could not be
// read may be whole, and stays.
int run_cache_verify(Runtime& runtime, const Invocation& invocation) {
  if (invocation.repair && !invocation.bundle.empty())
    fail(KILN_INVALID_ARGUMENT, "a bundle cannot be repaired; copy it again, or precompile again");
  if (!invocation.bundle.empty()) Bundle(invocation.bundle).tuned_rows();
  std::uint64_t checked = 0;
  std::uint64_t damaged = 0;
  std::uint64_t removed = 0;
  std::string listed;  // as text, since all of a large cache may be damaged
  for_each_stored(runtime, invocation, {}, [&](const Stored& stored) {
    try {
      stored.summary();
    } catch (const Error& error) {
      if (error.status() == KILN_NOT_FOUND) return;
      const bool is_gone = invocation.repair && dynamic_cast<const DamagedEntry*>(&error) != nullptr &&
                           ::unlink(stored.file.path.c_str()) == 0;
      removed += is_gone ? 1 : 0;
      if (invocation.json) {
        const Report row{
            {"key", stored.key}, {"path", stored.file.path}, {"problem", error.what()}, {"removed", is_gone}};
        listed += (damaged > 0 ? ",\n  " : "\n  ") + json_text(row);
      } else {
        fmt::print("{}{}\n", error.what(), is_gone ? "; removed" : "");
      }
      ++damaged;
    }
    ++checked;
  });
  if (invocation.json) {
    fmt::print("{{\"checked\": {}, \"removed\": {}, \"damaged\": [{}]}}\n", checked, removed, listed);
  } else {
    const bool suggest_repair = damaged > 0 && !invocation.repair && invocation.bundle.empty();
    fmt::print("{} entries checked, {} damaged{}\n", checked, damaged,
               suggest_repair ? "; --repair removes them" : "");
  }
  return damaged == removed ? 0 : kExitFailed;
}

}  // namespace kiln::core
