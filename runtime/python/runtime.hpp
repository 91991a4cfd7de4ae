#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/python/errors.hpp"

namespace kiln::python {

using Texts = std::map<std::string, std::string>;

class Runtime {
 public:
  explicit Runtime(const Texts& settings) {
    const auto setting = [&](const char* name) {
      return settings.contains(name) ? settings.at(name).c_str() : nullptr;
    };
    const kiln_runtime_options options{
        sizeof(options),        setting("cache_dir"),        setting("cache_max_size"),
        setting("module_path"), setting("bundles"),          setting("tuned"),
        setting("jit"),         setting("record"),           setting("nvrtc"),
        setting("hiprtc"),      setting("compile_timeout"),  setting("lock_timeout"),
        setting("log"),         setting("read_only_caches"), setting("remote_timeout"),
        setting("debug")};
    kiln_runtime* runtime = nullptr;
    check(kiln_runtime_create(&options, &runtime));
    handle_.reset(runtime);
  }

  kiln_runtime* handle() const { return handle_.get(); }

  std::string modules() const {
    const char* json = nullptr;
    check(kiln_runtime_list_modules(handle(), &json));
    return json;
  }

  std::string describe(const std::string& name) const {
    const char* json = nullptr;
    check(kiln_op_describe(open(name, {}, {}), &json));
    return json;
  }

  void add_module(const std::string& config, const Texts& sources) const {
    std::vector<kiln_source> files;
    files.reserve(sources.size());
    for (const auto& [name, text] : sources) files.push_back({name.c_str(), text.c_str()});
    check(kiln_runtime_add_module(handle(), config.c_str(), files.data(), files.size()));
  }

  void reload() const {
    check_without_gil([&] { return kiln_runtime_reload(handle()); });
  }

  kiln_op* open(const std::string& name, const std::optional<std::string>& variant,
                const std::map<std::string, std::int64_t>& params) const {
    std::vector<kiln_param> values;
    values.reserve(params.size());
    for (const auto& [parameter, value] : params) values.push_back({parameter.c_str(), value});
    const kiln_op_options options{sizeof(options), variant ? variant->c_str() : nullptr, values.data(),
                                  values.size()};
    kiln_op* op = nullptr;
    check(kiln_op_open(handle(), name.c_str(), &options, &op));
    return op;
  }

  void preload(const std::string& path, const std::string& device_name) const {
    const kiln_device device = device_named(device_name);
    check_without_gil([&] { return kiln_runtime_preload(handle(), path.c_str(), device); });
  }

  void wait() const {
    check_without_gil([&] { return kiln_runtime_wait(handle()); });
  }

  void freeze(int mode) const { check(kiln_runtime_freeze(handle(), static_cast<kiln_freeze>(mode))); }

  nb::dict stats(const std::optional<std::string>& module) const {
    kiln_stats stats{};
    stats.size = sizeof(stats);
    check(module ? kiln_runtime_module_stats(handle(), module->c_str(), &stats)
                 : kiln_runtime_stats(handle(), &stats));
    nb::dict named;
    named["compiles"] = stats.compiles;
    named["disk_hits"] = stats.disk_hits;
    named["bundle_hits"] = stats.bundle_hits;
    named["misses"] = stats.misses;
    named["compile_seconds"] = stats.compile_seconds;
    named["misses_while_frozen"] = stats.misses_while_frozen;
    named["cold_seconds"] = stats.cold_seconds;
    named["remote_hits"] = stats.remote_hits;
    named["remote_failures"] = stats.remote_failures;
    named["failed_compiles"] = stats.failed_compiles;
    named["stand_in_calls"] = stats.stand_in_calls;
    return named;
  }

 private:
  // It waits for callbacks, which need the GIL.
  static void destroy(kiln_runtime* runtime) {
    without_gil([&] { kiln_runtime_destroy(runtime); });
  }

  std::unique_ptr<kiln_runtime, void (*)(kiln_runtime*)> handle_{nullptr, destroy};
};

}  // namespace kiln::python
