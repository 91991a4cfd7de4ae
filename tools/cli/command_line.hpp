#pragma once

#include "tools/cli/commands.hpp"

namespace kiln::core {

// The words only asked for help or the version, which has been printed.
struct AlreadyAnswered : std::exception {};

// Fills in `given` from the words after the program's name. Throws that, or an Error for bad usage.
Command parse_command_line(const Words& words, Invocation& given);

// Of the commands that there are.
bool is_a_command(const std::string& word);

// The commands, options and modules that could follow those words.
Words completions_after(const Words& typed, const Words& modules);

}  // namespace kiln::core
