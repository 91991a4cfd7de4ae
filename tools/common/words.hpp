// The words of a command line: checking them, and quoting them for a shell.
#pragma once

#include <string>
#include <vector>

namespace kiln::core {

using Words = std::vector<std::string>;

// As a POSIX shell reads them back, also in a script that sbatch has looked through.
std::string shell_text(const Words& words);

// Throws unless all of `text` matches. The error names `option` and asks for `wanted`.
void check_form(std::string_view option, const std::string& text, const char* pattern, std::size_t longest,
                std::string_view wanted);

// Of each use of an option that takes NAME=VALUE. Throws if a name is given two values, since one would be
// lost.
std::vector<std::pair<std::string, std::string>> split_pairs(std::string_view option, const Words& uses);

// Of one.
std::pair<std::string, std::string> split_pair(std::string_view option, const std::string& text);

}  // namespace kiln::core
