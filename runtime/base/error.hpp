#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include "kiln/kiln.h"

namespace kiln::core {

// The one exception type inside the library. The C entry points turn it into a status and a message.
class Error : public std::runtime_error {
 public:
  Error(kiln_status status, const std::string& message) : std::runtime_error(message), status_(status) {}

  kiln_status status() const noexcept { return status_; }

 private:
  kiln_status status_;
};

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(kiln_status status, fmt::format_string<Args...> format,
                                                 Args&&... args) {
  throw Error(status, fmt::format(format, std::forward<Args>(args)...));
}

// The same error, said of something.
[[noreturn]] inline void fail_in(std::string_view subject, const Error& error) {
  fail(error.status(), "{}: {}", subject, error.what());
}

[[noreturn]] inline void fail_cancelled() { throw Error(KILN_CANCELLED, "it was cancelled"); }

inline std::string describe_errno(int number) { return std::generic_category().message(number); }

}  // namespace kiln::core
