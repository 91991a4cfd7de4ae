#include "runtime/dispatch/runtime.hpp"

#include "runtime/base/log.hpp"
#include "runtime/dispatch/problem.hpp"

namespace kiln::core {
namespace {

// The level is the process's, so a runtime that was told nothing leaves another's choice alone.
Settings with_log_level_set(Settings settings) {
  if (!settings.log.is_default()) set_log_level(settings.log.value);
  return settings;
}

}  // namespace

Runtime::Runtime(const kiln_runtime_options& options)
    : settings_(with_log_level_set(Settings(options))),
      modules_(settings_.module_path.value),
      services_(settings_) {}

Runtime::~Runtime() {
  services_.background.abandon([&] { services_.store.cancel(); });
}

Operator& Runtime::open(const std::string& name, const Overrides& overrides) {
  const Module& module = modules_.find(name);
  const std::scoped_lock lock(mutex_);
  return operators_.try_emplace({name, overrides}, module, overrides, services_).first->second;
}

void Runtime::preload(const std::string& path, Device& device) {
  if (!Bundle::is_one(InputFile::open_existing(path))) {
    read_trace(path, [&](const TracedCall& traced) {
      Operator& op = open(traced.module, traced.overrides);
      op.prepare_in_background(PlaceholderCall(op.module(), traced.call, device.facts().id).args());
    });
    return;
  }
  const auto bundle = std::make_shared<const Bundle>(path);
  bundle->for_each_slot([&](const Bundle::Slot& slot) {
    services_.background.submit(
        [this, bundle, slot, &device] { store().preload(bundle->entry_in(slot), device); });
  });
}

}  // namespace kiln::core
