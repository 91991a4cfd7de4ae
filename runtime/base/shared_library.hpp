#pragma once

#include <dlfcn.h>

#include <string>
#include <string_view>

#include <fmt/ranges.h>
#include <vector>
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

  // A copy that the program has loaded, since handles belong to one; else the first that loads from
  // `folders`.
  // `files` have their versions, and PyTorch's copies have none.
  static SharedLibrary find(const std::vector<std::string>& files, const std::vector<std::string>& folders,
                            std::string_view expected, std::string_view advice) {
    std::vector<std::string> loaded = files;
    loaded.push_back(files.front().substr(0, files.front().rfind('.')));
    for (const std::string& name : loaded) {
      if (void* handle = ::dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD))
        return {handle, name, expected, advice};
    }
    std::string reason = fmt::format("there is no {}", fmt::join(files, " or "));
    for (const std::string& folder : folders) {
      for (const std::string& file : files) {
        const std::string path = folder + file;
        if (void* handle = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL))
          return {handle, path, expected, advice};
        // One that is there but broken tells more than those that are not.
        if (const std::string error = ::dlerror(); !error.starts_with(path + ": cannot open")) reason = error;
      }
    }
    fail(KILN_UNAVAILABLE, "{} did not load ({}); {}", expected, reason, advice);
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
