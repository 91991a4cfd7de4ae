#pragma once

#include "tools/cli/commands.hpp"

namespace kiln::core {

// Fills in `given` from the words after the program's name, and throws for bad usage. Null if they only asked
// for help or the version, which has been printed.
Command parse_command_line(const Words& words, Invocation& given);

// Of the commands that there are.
bool is_a_command(const std::string& word);

// The commands, options and modules that could follow those words.
Words completions_after(const Words& typed, const Words& modules);

// In a runtime made for it. Returns the exit status, or throws.
int run_command(Command command, const Invocation& given);
kiln_runtime_options runtime_options_for(Command command, const Invocation& given);

}  // namespace kiln::core
