#include "runtime/module/standard_headers.hpp"

#include <algorithm>
#include <array>
#include <set>

namespace kiln::core {
namespace {

constexpr std::string_view kBasics = "kiln/std/basics.cuh", kLimitsHeader = "kiln/std/limits.cuh";

constexpr std::string_view kMacros = "kiln/std/macros.cuh";

constexpr std::string_view kImplied =
    " int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t intptr_t uintptr_t ptrdiff_t "
    "INFINITY HUGE_VAL HUGE_VALF NAN NULL assert offsetof numeric_limits INT32_C UINT32_C INT64_C UINT64_C "
    "CHAR_BIT SCHAR_MAX SCHAR_MIN UCHAR_MAX SHRT_MAX SHRT_MIN USHRT_MAX INT_MAX INT_MIN UINT_MAX LONG_MAX "
    "LONG_MIN ULONG_MAX LLONG_MAX "
    "LLONG_MIN ULLONG_MAX INT8_MAX INT8_MIN UINT8_MAX INT16_MAX INT16_MIN UINT16_MAX INT32_MAX INT32_MIN "
    "UINT32_MAX INT64_MAX INT64_MIN "
    "UINT64_MAX SIZE_MAX FLT_MAX FLT_MIN FLT_EPSILON DBL_MAX DBL_MIN DBL_EPSILON M_E M_LOG2E M_LN2 M_PI "
    "M_LOG10E M_LN10 M_PI_2 M_PI_4 M_1_PI M_2_PI M_2_SQRTPI M_SQRT2 M_SQRT1_2 ";

// A name that follows one of these is being declared.
constexpr auto kDeclarers =
    std::to_array<std::string_view>({"using", "define", "struct", "class", "auto", "float", "double", "char",
                                     "short", "int", "long", "unsigned", "void"});

bool is_in_a_word(char c) {
  return c == '_' || (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z');
}

}  // namespace

std::span<const StandardHeader> standard_headers() {
  static constexpr auto kHeaders = std::to_array<StandardHeader>({{"algorithm", "kiln/std/algorithm.cuh"},
                                                                  {"assert.h", kBasics},
                                                                  {"cassert", kBasics},
                                                                  {"cfloat", kBasics},
                                                                  {"climits", kBasics},
                                                                  {"cmath", "kiln/std/math.cuh"},
                                                                  {"cstddef", kBasics},
                                                                  {"cstdint", kBasics},
                                                                  {"cstdio", kBasics},
                                                                  {"cstdlib", kBasics},
                                                                  {"cstring", kBasics},
                                                                  {"float.h", kBasics},
                                                                  {"inttypes.h", kBasics},
                                                                  {"limits", kLimitsHeader},
                                                                  {"limits.h", kBasics},
                                                                  {"math.h", "kiln/std/math.cuh"},
                                                                  {"stddef.h", kBasics},
                                                                  {"stdint.h", kBasics},
                                                                  {"stdio.h", kBasics},
                                                                  {"stdlib.h", kBasics},
                                                                  {"string.h", kBasics},
                                                                  {"type_traits", "kiln/std/type_traits.cuh"},
                                                                  {"utility", "kiln/std/algorithm.cuh"}});
  return kHeaders;
}

void StandardNames::scan(std::string_view text) {
  std::string_view previous;
  for (std::size_t end = 0; end < text.size();) {
    const std::size_t begin = end;
    while (end < text.size() && is_in_a_word(text[end])) ++end;
    if (end == begin) {
      if (text.substr(end).starts_with("//")) end = std::min(text.find('\n', end), text.size() - 1);
      if (text.substr(end).starts_with("/*")) end = std::min(text.find("*/", end + 2), text.size() - 2) + 1;
      if (text[end] > ' ' || text[end] == '\n') previous = {};
      ++end;
      continue;
    }
    const std::string word(text.substr(begin, end - begin));
    const bool is_implied =
        word == "size_t" ? text.substr(0, begin).ends_with("std::")
                         : word.size() >= 3 && kImplied.find(' ' + word + ' ') != std::string_view::npos;
    if (is_implied) {
      std::vector<std::string>& list = std::ranges::count(kDeclarers, previous) > 0 ? declared_ : mentioned_;
      if (std::ranges::count(list, word) == 0) list.push_back(word);
    }
    previous = text.substr(begin, end - begin);
  }
}

std::vector<std::string> StandardNames::implied_headers(bool has_unread_headers) const {
  std::set<std::string> headers;
  if (has_unread_headers && declared_.empty()) headers.emplace(kBasics);
  for (const std::string& name : mentioned_) {
    if (std::ranges::count(declared_, name) == 0)
      headers.emplace(name == "numeric_limits" ? kLimitsHeader : name.ends_with("_t") ? kBasics : kMacros);
  }
  return {headers.begin(), headers.end()};
}

}  // namespace kiln::core
