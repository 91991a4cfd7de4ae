#pragma once

#include <array>
#include <string>
#include <string_view>

#include "kiln/kiln.h"
#include "runtime/base/translation_unit.hpp"

namespace kiln::core {

struct Setting {
  bool is_default() const { return origin == "default"; }

  // For a list of paths, one of which is not there: a hint, if that could be why.
  std::string_view colon_advice() const {
    return value.find(':') != std::string::npos ? "; colons separate the paths, so none can hold one" : "";
  }

  std::string_view variable;
  std::string value;
  std::string_view origin;  // "option", "environment" or "default"
};

// From its option, else its environment variable, else its default.
Setting resolve(const char* variable, const char* option, std::string fallback);

enum class Jit : std::uint8_t { kOff, kOn, kBackground };

// Read once, when a runtime is made.
struct Settings {
  explicit Settings(const kiln_runtime_options& options = {});

  // These, but with whichever of `bundles`, `tuned`, `jit` and `record` the options have.
  Settings changed_by(const kiln_runtime_options& options) const;

  bool may_compile() const { return jit_mode != Jit::kOff; }

  std::array<const Setting*, 15> all() const {
    return {&cache_dir,        &cache_max_size, &module_path, &bundles,         &tuned,        &jit,
            &record,           &nvrtc,          &hiprtc,      &compile_timeout, &lock_timeout, &log,
            &read_only_caches, &remote_timeout, &debug};
  }

  Setting cache_dir;  // empty when there is nowhere to keep a cache
  Setting cache_max_size;
  Setting module_path;
  Setting bundles;
  Setting tuned;
  Setting jit;
  Setting record;
  Setting nvrtc;
  Setting hiprtc;
  Setting compile_timeout;
  Setting lock_timeout;
  Setting log;
  Setting read_only_caches;
  Setting remote_timeout;
  Setting debug;

  std::uint64_t cache_max_bytes;  // 0 for no limit
  Jit jit_mode;
  double compile_timeout_seconds;
  double lock_timeout_seconds;
  double remote_timeout_seconds;
  Debugging debugging;
};

// Empty when unset.
std::string environment(const char* variable);

}  // namespace kiln::core
