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

struct CompileOptions {
  std::int64_t max_registers = 0;  // 0 leaves it to the compiler
  bool fast_math = false;
  std::int64_t max_threads = kMaxBlockThreads;  // in a block of any launch
};

// Everything a compiler is given: what modules render to. The compiler reads no file.
struct TranslationUnit {
  Target target;
  std::string source;
  std::vector<SourceFile> headers;
  CompileOptions options;
};

}  // namespace kiln::core
