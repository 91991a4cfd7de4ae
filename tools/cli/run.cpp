// kiln run MODULE --in FILE --out FILE
#include <algorithm>
#include <set>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/warn.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/measure/owned_call.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/disco_inputs.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/contents.hpp"
#include "tools/common/safetensors.hpp"

namespace kiln::core {
namespace {

using Tensors = std::map<std::size_t, HostTensor>;

std::string letters_of(std::string_view name) {
  std::string letters = lower_case(name);
  std::erase_if(letters, [](char c) { return std::string_view("_-. ").find(c) != std::string_view::npos; });
  return letters;
}

// A file may hold more than one operator needs. But a name that differs from an absent input's only in its
// case or its marks was meant for that input, and the result would be wrong without it.
void name_unused(const std::set<std::string>& unused, const Words& absent, const Invocation& invocation) {
  constexpr std::size_t kMostShown = 50;
  Words shown;
  for (const std::string& name : unused) {
    if (const auto meant = std::ranges::find(absent, letters_of(name), letters_of); meant != absent.end()) {
      fail(KILN_INVALID_ARGUMENT, "{} has a tensor '{}', which {} would not use; did you mean '{}'?",
           invocation.input, name, invocation.module, *meant);
    }
    if (shown.size() == kMostShown) continue;
    const std::string hint = suggest(name, absent);
    shown.push_back(hint.ends_with('?') ? fmt::format("{} ({})", name, hint) : name);
  }
  if (unused.size() > shown.size()) shown.push_back(fmt::format("and {} more", unused.size() - shown.size()));
  if (!shown.empty())
    warn("{} does not use these tensors of {}: {}", invocation.module, invocation.input, join(shown));
}

Tensors read_inputs(const Module& module, const SafetensorsFile& file, const Invocation& invocation,
                    DerivedInputs derived, Problem& problem) {
  const Assignments settings = invocation.assignments();
  const Words names = file.names();
  std::set<std::string> unused(names.begin(), names.end());
  for (const std::string& name : derived.sources) unused.erase(name);
  Words absent;
  Tensors inputs;
  for (std::size_t i = 0; i < module.args.size(); ++i) {
    const Argument& argument = module.args[i];
    const std::string& name = argument.name;
    const bool is_set = assigned(settings, name) != nullptr || assigned(derived.settings, name) != nullptr;
    if (argument.kind == Argument::Kind::kOut) continue;
    if (const auto known = derived.tensors.find(name); known != derived.tensors.end()) {
      inputs[i] = std::move(known->second);
    } else if (problem.has_tensor(i) || (!is_set && file.contains(name))) {
      inputs[i] = file.read(name);
      unused.erase(name);
    } else if (argument.per_row && file.contains(name)) {
      fail(KILN_INVALID_ARGUMENT, "'{}' is given twice, by --set and as a tensor of {}; keep one", name,
           invocation.input);
    } else if (!is_set) {
      absent.push_back(name);
    }
    if (inputs.contains(i)) problem.learn(i, inputs[i].layout);
  }
  name_unused(unused, absent, invocation);
  return inputs;
}

}  // namespace

int run_run(Runtime& runtime, const Invocation& invocation) {
  Operator& op = runtime.open(invocation.module, invocation.overrides());
  const Module& module = op.module();
  check_runs_alone(module);
  invocation.protect({invocation.input});
  check_replaces_only_tensors(invocation.output);
  invocation.warn_of_layouts(module);
  const SafetensorsFile file(invocation.input);
  DerivedInputs derived = disco_inputs(module, file, invocation.assignments());
  Problem problem(module, overridden(invocation.assignments(), derived.settings));
  Tensors tensors = read_inputs(module, file, invocation, std::move(derived), problem);
  for (std::size_t i = 0; i < module.args.size(); ++i) {
    if (module.args[i].kind == Argument::Kind::kOut && problem.wants_tensor(i))
      tensors[i].layout = problem.layout_of(i);
  }

  Device& device = device_named(invocation.device);
  OwnedCall call(problem);
  for (auto& [position, tensor] : tensors) {
    void* memory = call.add_tensor(position, tensor.layout, device);
    tensor.bytes.resize(tensor.layout.bytes());  // an output starts as zeros
    device.copy(memory, tensor.bytes.data(), tensor.bytes.size(), nullptr);
  }
  const Workspace workspace(op, call.args(), device);
  Frame frame;
  bind_call(module, call.args(), frame);
  check_contents(module, frame, tensors);
  op.call(call.args(), workspace.options());

  std::map<std::string, HostTensor> results;
  Report outputs = Report::array();
  for (auto& [position, tensor] : tensors) {
    const Argument& argument = module.args[position];
    if (!argument.is_written()) continue;
    device.copy(tensor.bytes.data(), call.data(position), tensor.bytes.size(), nullptr);
    outputs.push_back(
        {{"name", argument.name}, {"dtype", tensor.layout.dtype->name}, {"shape", tensor.layout.shape}});
    results[argument.name] = std::move(tensor);
  }
  write_safetensors(invocation.output, results);

  const kiln_stats stats = runtime.store().stats();
  const DeviceFacts& facts = device.facts();
  const auto [variant, params] = choice_of(op.choose(call.args(), Destination::of(facts)).plan);
  if (invocation.json) {
    print_json({{"module", module.name},
                {"variant", variant},
                {"params", params},
                {"device", facts.name},
                {"target", facts.target.name},
                {"compiles", stats.compiles},
                {"disk_hits", stats.disk_hits},
                {"bundle_hits", stats.bundle_hits},
                {"compile_seconds", stats.compile_seconds},
                {"outputs", outputs}});
    return 0;
  }
  fmt::print("Ran {} (variant {}) on {}: {} compiled, {} from the cache, {} from bundles. Wrote {}:\n",
             module.name, variant, facts.name, stats.compiles, stats.disk_hits, stats.bundle_hits,
             invocation.output);
  print_table(outputs, {"name", "dtype", "shape"});
  return 0;
}

}  // namespace kiln::core
