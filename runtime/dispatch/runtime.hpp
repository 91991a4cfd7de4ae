#pragma once

#include <functional>
#include <map>
#include <set>

#include "runtime/base/mutex.hpp"
#include "runtime/dispatch/operator.hpp"
#include "runtime/module/registry.hpp"

namespace kiln::core {

// What a kiln_runtime is. Thread-safe.
class Runtime {
 public:
  explicit Runtime(const kiln_runtime_options& options = {});
  // For work such as precompiling, which needs other bundles or tables, and may be cancelled. It has the
  // parent's modules, callbacks and other settings.
  Runtime(Runtime& parent, const kiln_runtime_options& changes);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  const Settings& settings() const { return settings_; }
  Registry& modules() const { return *modules_; }
  Services& services() { return services_; }
  KernelStore& store() { return services_.store; }
  const KernelStore& store() const { return services_.store; }

  // Starts loading, in the background, those of a bundle's kernels that the device can run.
  void preload_bundle(const std::string& path, Device& device);

  // Until the work in the background is done. Then throws its first failure.
  void wait();

  // The operator lives as long as the runtime.
  Operator& open(const std::string& name, const Overrides& overrides = {});

  // Reads the modules of the path again. Each operator that still takes the same arguments gets a successor.
  void reload();

  // Warns, once for each, of the names in KILN_TUNED's tables that `is_suspect` picks and that no module has.
  void warn_of_unknown_modules(const std::function<bool(const std::string&)>& is_suspect);

 private:
  Operator& open(const Module& module, const Overrides& overrides);
  Operator* open_generic(const Module& module, const Overrides& overrides);
  void rehearse_stand_ins(const std::string& kernels_module, const Device& device);

  Settings settings_;
  std::shared_ptr<Registry> modules_;
  Services services_;
  bool has_parent_ = false;  // whose callback it shares
  Mutex mutex_;
  std::set<std::string> names_checked_;
  std::set<std::pair<std::string, const Device*>> rehearsed_;
  std::map<std::pair<const Module*, Overrides>, Operator> operators_;
};

}  // namespace kiln::core
