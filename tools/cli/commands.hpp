#pragma once

#include <string>
#include <vector>

#include "runtime/dispatch/runtime.hpp"

namespace kiln::core {

// The command line, whichever command it was for.
struct Invocation {
  bool json = false;
  std::string module;
  std::vector<std::string> modules;
  std::string device;
  std::string arch;
  std::vector<std::string> archs;
  std::string variant;
  std::vector<std::string> settings;  // NAME=VALUE
  std::vector<std::string> params;    // NAME=VALUE
  std::string input;
  std::string output;
  std::string key;

  Assignments assignments() const;
  Overrides overrides() const;
  Target target_named(const std::string& name) const;  // "native" and "" are the device's
};

// Each returns the exit status, or throws.
int run_info(Runtime& runtime, const Invocation& invocation);
int run_ops(Runtime& runtime, const Invocation& invocation);
int run_run(Runtime& runtime, const Invocation& invocation);
int run_render(Runtime& runtime, const Invocation& invocation);
int run_precompile(Runtime& runtime, const Invocation& invocation);
int run_cache_ls(Runtime& runtime, const Invocation& invocation);
int run_cache_show(Runtime& runtime, const Invocation& invocation);
int run_bench(Runtime& runtime, const Invocation& invocation);

constexpr int kExitFailed = 1;
constexpr int kExitBadInput = 2;

}  // namespace kiln::core
