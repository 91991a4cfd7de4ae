#pragma once

#include "runtime/module/registry.hpp"
#include "tools/cluster/ledger.hpp"

namespace kiln::core {

struct Collection {
  bool is_complete() const;

  std::vector<Run> runs;  // in which a shard whose result cannot be read has failed
  fs::path written{};     // empty if there was nothing to write
  std::string contents{};
};

// A table takes whatever rows there are, in place of any that it had on those shapes. A bundle is added to,
// but shards with a hole among them go to OUTPUT.partial. Any number of processes may do this at once.
Collection collect(const Ledger& ledger, Registry& modules);

}  // namespace kiln::core
