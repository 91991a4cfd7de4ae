#pragma once

#include <array>
#include <string>
#include <string_view>

#include "kiln/kiln.h"

namespace kiln::core {

struct Setting {
  std::string_view variable;
  std::string value;
  std::string_view origin;  // "option", "environment" or "default"
};

// Each from its option, else its environment variable, else its default. Read once, when a runtime is made.
struct Settings {
  explicit Settings(const kiln_runtime_options& options = {});

  std::array<const Setting*, 6> all() const {
    return {&cache_dir, &module_path, &log, &nvrtc, &hiprtc, &compile_timeout};
  }

  Setting cache_dir;  // empty when there is nowhere to keep a cache
  Setting module_path;
  Setting log;
  Setting nvrtc;
  Setting hiprtc;
  Setting compile_timeout;
  double compile_timeout_seconds;
};

// Empty when unset.
std::string environment(const char* variable);

}  // namespace kiln::core
