#include "tools/common/words.hpp"

#include <regex.h>

#include <map>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

bool matches(const std::string& text, const char* pattern) {
  regex_t compiled;
  if (::regcomp(&compiled, fmt::format("^({})$", pattern).c_str(), REG_EXTENDED | REG_NOSUB) != 0)
    fail(KILN_INTERNAL_ERROR, "{} is no regular expression", pattern);
  const bool found = ::regexec(&compiled, text.c_str(), 0, nullptr, 0) == 0;
  ::regfree(&compiled);
  return found;
}

}  // namespace

std::string shell_text(const Words& words) {
  Words quoted;
  for (const std::string& word : words) quoted.push_back(shell_word(word, quoted.empty()));
  return join(quoted, " ");
}

void check_form(std::string_view option, const std::string& text, const char* pattern, std::size_t longest,
                std::string_view wanted) {
  if (text.size() > longest)
    fail(KILN_INVALID_ARGUMENT, "{} is too long: {} characters, of {} at most", option, text.size(), longest);
  if (!matches(text, pattern)) fail(KILN_INVALID_ARGUMENT, "{} is '{}'; give {}", option, text, wanted);
}

}  // namespace kiln::core
