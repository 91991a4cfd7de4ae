#pragma once

#include <dlfcn.h>

#include <string>
#include <string_view>

#include "runtime/base/error.hpp"

namespace kiln::core {

// A vendor's library, open for the rest of the process.
struct SharedLibrary {
  // `expected` says what it should be, and `advice` what to do if it is not.
  static SharedLibrary open(const std::string& path, std::string_view expected, std::string_view advice) {
    void* handle = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle == nullptr) fail(KILN_UNAVAILABLE, "cannot load {}: {}; {}", expected, ::dlerror(), advice);
    return {handle, path, expected, advice};
  }

  template <class Function>
  void resolve(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(::dlsym(handle, symbol));
    if (function == nullptr)
      fail(KILN_UNAVAILABLE, "{} has no {}, so it is not {}; {}", path, symbol, expected, advice);
  }

  void* handle;
  std::string path;
  std::string_view expected;
  std::string_view advice;
};

}  // namespace kiln::core
