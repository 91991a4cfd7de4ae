#pragma once

#include <map>
#include <mutex>

#include "runtime/base/log.hpp"
#include "runtime/dispatch/operator.hpp"
#include "runtime/module/registry.hpp"

namespace kiln::core {

// What a kiln_runtime is. Thread-safe.
class Runtime {
 public:
  explicit Runtime(const kiln_runtime_options& options = {})
      : settings_(options), modules_(settings_.module_path.value), store_(settings_) {
    // The level is the process's, so a runtime that was told nothing leaves another's choice alone.
    if (settings_.log.origin != "default") set_log_level(settings_.log.value);
  }

  const Settings& settings() const { return settings_; }
  Registry& modules() { return modules_; }
  KernelStore& store() { return store_; }
  const KernelStore& store() const { return store_; }

  // The operator lives as long as the runtime.
  Operator& open(const std::string& name, const Overrides& overrides = {}) {
    const Module& module = modules_.find(name);
    const std::scoped_lock lock(mutex_);
    return operators_.try_emplace({name, overrides}, module, overrides, store_).first->second;
  }

 private:
  Settings settings_;
  Registry modules_;
  KernelStore store_;
  std::mutex mutex_;
  std::map<std::pair<std::string, Overrides>, Operator> operators_;
};

}  // namespace kiln::core
