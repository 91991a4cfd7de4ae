#include "runtime/measure/packed_call.hpp"

#include "runtime/base/args.hpp"
#include "runtime/dispatch/binder.hpp"

namespace kiln::core {

PackedCall::PackedCall(const Module& module, const Assignments& assignments)
    : module(module), problem(module, assignments) {
  problem.assume_scalars();
  std::vector<kiln_arg> args = problem.scalars();
  std::vector<kiln_tensor> views(args.size());
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (!problem.wants_tensor(i)) continue;
    const Layout& layout = layouts[i] = problem.layout_of(i);
    bytes += layout.bytes() * (module.args[i].kind == Argument::Kind::kInOut ? 2 : 1);
    if (module.args[i].is_written() && layout.bytes() > 0) is_empty = false;
    views[i] = view_of(layout, std::bit_cast<void*>(kFullAlignment), {KILN_DEVICE_CPU, 0});
    args[i] = tensor_arg(views[i]);
  }
  bind_call(module, args, frame);
  flops = static_cast<double>(evaluate(module.flops, frame));
}

void check_runs_alone(const Module& module) {
  const auto shared = std::ranges::find_if(module.args, &Argument::is_symmetric);
  if (shared == module.args.end()) return;
  fail(KILN_INVALID_ARGUMENT,
       "{} needs a communicator for '{}', so only a program can call it; `kiln bench` times all_reduce, "
       "all_reduce_rmsnorm, reduce_scatter and all_gather",
       module.name, shared->name);
}

}  // namespace kiln::core
