#include "runtime/dispatch/runtime.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/stand_ins.hpp"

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
      modules_(std::make_shared<Registry>(settings_.module_path.value)),
      services_(settings_) {}

Runtime::Runtime(Runtime& parent, const kiln_runtime_options& changes)
    : settings_(parent.settings_.changed_by(changes)),
      modules_(parent.modules_),
      services_(settings_),
      has_parent_(true) {
  store().monitor().listener = parent.store().monitor().listener;
  store().remote().share(parent.store().remote());
}

Runtime::~Runtime() {
  services_.background.abandon([&] { services_.store.cancel(); });
  store().flush();
  if (!has_parent_) store().monitor().listener.close();
}

void Runtime::wait() {
  const std::shared_ptr<void> in_any_case(nullptr, [&](void*) { store().flush(); });
  services_.background.wait();
}

void Runtime::warn_of_unknown_modules(const std::function<bool(const std::string&)>& is_suspect) {
  for (const auto& [name, place] : services_.tuned.modules_named()) try {
      if (!is_suspect(name)) continue;
      if (const std::scoped_lock lock(mutex_); !names_checked_.insert(name).second) continue;
      modules_->find(name);
    } catch (const Error& error) {
      log(LogLevel::kWarn,
          fmt::format("skipping tuned rows: {}: {}", place, split(error.what(), '\n').front()));
    }
}

// A fault in it is no reason to refuse the module.
Operator* Runtime::open_generic(const Module& module, const Overrides& overrides) try {
  if (!module.has_generic || !StandIns::can_serve(module, overrides, settings_)) return nullptr;
  return &open(module.name + std::string(kGenericSuffix));
} catch (const Error& error) {
  store().warn_once(fmt::format("{} goes without its generic form: {}", module.name, error.what()));
  return nullptr;
}

// A program may yet add a module that a table names, so only names that are nearly this one's are doubted.
Operator& Runtime::open(const std::string& name, const Overrides& overrides) {
  return open(modules_->find(name), overrides);
}

Operator& Runtime::open(const Module& module, const Overrides& overrides) {
  const std::string& name = module.name;
  std::vector<Operator*> callees(module.callees.size());
  std::ranges::transform(module.callees, callees.begin(),
                         [&](const Module* callee) { return &open(*callee, {}); });
  Operator* generic = open_generic(module, overrides);
  std::unique_lock lock(mutex_);
  const auto [place, is_new] =
      operators_.try_emplace({&module, overrides}, module, overrides, services_, std::move(callees), generic);
  lock.unlock();
  if (is_new)
    warn_of_unknown_modules([&](const std::string& other) { return suggest(other, {name}).ends_with('?'); });
  return place->second;
}

void Runtime::reload() {
  modules_->reload();
  std::vector<Operator*> open_ones;
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [key, op] : operators_) open_ones.push_back(&op);
  }
  const auto is_alike = [](const Argument& a, const Argument& b) {
    return a.name == b.name && a.describe() == b.describe();
  };
  for (Operator* op : open_ones) {
    const Module& latest = modules_->find(op->module().name);
    if (&latest != &op->module() && std::ranges::equal(latest.args, op->module().args, is_alike))
      op->hand_over_to(open(latest, op->overrides()));
  }
}

// A bundle may have kernels of modules that this program lacks.
void Runtime::rehearse_stand_ins(const std::string& kernels_module, const Device& device) try {
  if (!kernels_module.ends_with(kGenericSuffix)) return;
  if (const std::scoped_lock lock(mutex_); !rehearsed_.emplace(kernels_module, &device).second) return;
  open(kernels_module.substr(0, kernels_module.size() - kGenericSuffix.size()))
      .rehearse_stand_ins(device.facts().id);
} catch (const Error& error) {
  log(LogLevel::kDebug, error.what());
}

void Runtime::preload_bundle(const std::string& path, Device& device) {
  const auto bundle = std::make_shared<const Bundle>(path);
  bundle->for_each_slot([&](const Bundle::Slot& slot) {
    services_.background.submit([this, bundle, slot, &device] {
      const Entry entry = bundle->entry_in(slot);
      store().preload(entry, device);
      if (settings_.jit_mode == Jit::kBackground)
        rehearse_stand_ins(summary_in(entry.metadata).module, device);
    });
  });
}

}  // namespace kiln::core
