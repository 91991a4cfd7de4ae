// The headers that a compiler found for itself. They cannot be in a kernel's key, which a host without them
// must be able to work out. So the entry lists them, and is stale if one has changed.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

namespace kiln::core {

// Searched in this order. A dependency knows its folder only by its place here, so that either may move.
struct SearchPath {
  std::vector<std::string> all() const;

  std::vector<std::string> own;
  std::vector<std::string> vendors;
};

struct Dependency {
  auto operator<=>(const Dependency&) const = default;

  std::string folder;  // "own0" or "vendor1"; empty for an absolute path
  std::string path;
  std::string digest;  // empty where the compiler found nothing, and would now take what it found
};

// From the paths that the preprocessor touched, as they are now. They come sorted.
std::vector<Dependency> dependencies_among(const std::vector<std::string>& touched, const SearchPath& search);

// Whether any of their files has changed since that time, in seconds since 1970.
bool changed_since(const std::vector<Dependency>& dependencies, const SearchPath& search, double time);

// Where any compiler's binary will do, so will one from other headers of the vendor's, and a header need not
// be installed.
enum class Strictness : std::uint8_t { kExact, kOwnThatExist };

// The path of the first that is no longer as it was; empty if there is none.
std::string first_change(const std::vector<Dependency>& dependencies, const SearchPath& search,
                         Strictness strictness);

// The path of one of the user's own headers that two compiles found to differ; empty if none.
std::string first_disagreement(const std::vector<Dependency>& some, const std::vector<Dependency>& others);

}  // namespace kiln::core
