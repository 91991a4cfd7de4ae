#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/base/target.hpp"

namespace kiln::core {

struct SourceFile {
  std::string name;
  std::string text;
};

// What KILN_DEBUG asks for.
struct Debugging {
  bool lines = false;  // which the other two have as well
  bool full = false;
  bool bounds = false;
};

struct CompileOptions {
  std::int64_t max_registers = 0;  // 0 leaves it to the compiler
  bool fast_math = false;
  std::int64_t max_threads = kMaxBlockThreads;  // in a block of any launch
  std::vector<std::string> flags{};             // the config's, for this target's compiler
  Debugging debugging{};
  bool reads_files = false;  // whether it includes headers that the compiler must find for itself
};

// What modules render to. Unless it `reads_files`, this is everything that the compiler is given.
struct TranslationUnit {
  Target target;
  std::string source;
  std::vector<SourceFile> headers;
  CompileOptions options;
  std::vector<std::string> folders{};  // of the module's own, to search before the vendor's
  std::vector<std::string> entries{};  // as C++ names them, one for each step
};

}  // namespace kiln::core
