// The words of a command line: checking them, and quoting them for a shell.
#pragma once

#include <string>
#include <vector>

#include "runtime/module/assignments.hpp"

namespace kiln::core {

using Words = std::vector<std::string>;

// As a POSIX shell reads them back, also in a script that sbatch has looked through.
std::string shell_text(const Words& words);

// Throws unless all of `text` matches. The error names `option` and asks for `wanted`.
void check_form(std::string_view option, const std::string& text, const char* pattern, std::size_t longest,
                std::string_view wanted);

}  // namespace kiln::core
