#pragma once

#include <stdexcept>

#include "kiln/kiln.h"

namespace kiln {

/// Every failure of the C++ API. what() names the cause.
class Error : public std::runtime_error {
 public:
  Error(kiln_status status, const char* message) : std::runtime_error(message), status_(status) {}

  kiln_status status() const noexcept { return status_; }

 private:
  kiln_status status_;
};

namespace detail {

inline void check(kiln_status status) {
  if (status != KILN_OK) throw Error(status, kiln_last_error());
}

template <class Struct>
Struct sized() noexcept {
  Struct value{};
  value.size = sizeof(Struct);
  return value;
}

}  // namespace detail
}  // namespace kiln
