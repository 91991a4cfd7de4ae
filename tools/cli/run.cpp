// kiln run MODULE --in FILE --out FILE
#include "runtime/base/error.hpp"
#include "runtime/dispatch/binder.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/disco_inputs.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/contents.hpp"
#include "tools/common/owned_call.hpp"
#include "tools/common/safetensors.hpp"

namespace kiln::core {
namespace {

using Tensors = std::map<std::size_t, HostTensor>;

// A per-row tensor in the file wins over a scalar from --set.
Tensors read_inputs(const Module& module, const SafetensorsFile& file, DerivedInputs derived,
                    Problem& problem) {
  Tensors inputs;
  for (std::size_t i = 0; i < module.args.size(); ++i) {
    const Argument& argument = module.args[i];
    const bool set_instead = !argument.per_row && problem.scalars()[i].kind != KILN_ARG_DEFAULT;
    const auto known = derived.tensors.find(argument.name);
    const bool is_derived = known != derived.tensors.end();
    const bool needed = is_derived || (argument.is_tensor() && !argument.optional);
    if (argument.kind == Argument::Kind::kOut || set_instead || (!needed && !file.contains(argument.name)))
      continue;
    inputs[i] = is_derived ? std::move(known->second) : file.read(argument.name);
    problem.learn(i, inputs[i].layout);
  }
  return inputs;
}

}  // namespace

int run_run(Runtime& runtime, const Invocation& invocation) {
  Operator& op = runtime.open(invocation.module, invocation.overrides());
  const Module& module = op.module();
  check_runs_alone(module);
  invocation.protect({invocation.input});
  const SafetensorsFile file(invocation.input);
  DerivedInputs derived = disco_inputs(module, file, invocation.assignments());
  Problem problem(module, overridden(invocation.assignments(), derived.settings));
  Tensors tensors = read_inputs(module, file, std::move(derived), problem);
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
