// What stands in for the C++ standard library, which no back end's compiler has.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::core {

struct StandardHeader {
  std::string_view name;     // "cstdint"
  std::string_view library;  // the device library's header that has its contents
};

std::span<const StandardHeader> standard_headers();

// Learns which standard names a user's sources mention, and which they declare for themselves.
class StandardNames {
 public:
  void scan(std::string_view text);

  // The library's headers to include unasked. A source that declares all that it mentions gets none, since
  // they could clash. Headers that were not scanned may use any name.
  std::vector<std::string> implied_headers(bool has_unread_headers) const;

  // The standard names that the source declares for itself, whose macros must not stay defined.
  const std::vector<std::string>& declared() const { return declared_; }

 private:
  std::vector<std::string> mentioned_;
  std::vector<std::string> declared_;
};

}  // namespace kiln::core
