#pragma once

#include "tools/cli/commands.hpp"

namespace kiln::core {

// The command after `--`, if it is one whose work Kiln can share out: tune or precompile.
struct ShardedCommand {
  // Less the word kiln.
  static Words words_in(const Invocation& outer);
  static bool can_be(const Words& words);

  // Throws for bad usage.
  explicit ShardedCommand(const Invocation& outer);

  bool tunes() const { return command == run_tune; }

  // Throws unless the shards' results have somewhere to go.
  void check_output() const;

  // Of all the shards.
  std::vector<WorkItem> work() const;

  Words words;
  Invocation given{};
  Command command = nullptr;
};

}  // namespace kiln::core
