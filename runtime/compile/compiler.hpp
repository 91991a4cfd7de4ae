#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/files.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/settings.hpp"
#include "runtime/base/translation_unit.hpp"

namespace kiln::core {

// An installed compiler. Finding one loads nothing.
struct Compiler {
  std::string_view name;
  fs::path worker;
  std::vector<fs::path> libraries;  // the one that is called, and any that does its work
  Digest identity;                  // tells builds apart, wherever they are installed
  bool works_in_files = false;
  std::vector<std::string> header_folders{};  // its vendor's, which need not exist
};

std::string_view compiler_name(Backend backend);

// Throws, saying how to get one, if there is none. Prefers a release that the driver can load code from:
// `driver_major` is that driver's major version, or 0 if any will do.
Compiler find_compiler(Backend backend, const Settings& settings, int driver_major = 0);

// Those of its entries whose symbols only the compiler can tell.
std::vector<std::string> names_to_look_up(const TranslationUnit& unit);

// Every flag that affects the binary. Workers add none that does.
std::vector<std::string> compiler_flags(const TranslationUnit& unit);

}  // namespace kiln::core
