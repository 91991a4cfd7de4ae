#include "runtime/ops/collectives/modules.hpp"

#include "runtime/base/args.hpp"
#include "runtime/dispatch/problem.hpp"

namespace kiln::core::collectives {

Modules::Modules(Runtime& runtime)
    : all_reduce(runtime.open("all_reduce")),
      quantized(runtime.open("all_reduce_quantized")),
      fused(runtime.open("all_reduce_rmsnorm")),
      reduce_scatter(runtime.open("reduce_scatter")),
      all_gather(runtime.open("all_gather")),
      all_to_all(runtime.open("all_to_all")),
      send_receive(runtime.open("send_receive")),
      dispatch(runtime.open("expert_dispatch")),
      combine(runtime.open("expert_combine")),
      clear(runtime.open("expert_clear")),
      rmsnorm(runtime.open("rmsnorm")) {}

// They compile in nothing but their types, and their cases list those.
void Modules::load(const Device& device, bool with_heap) const {
  std::vector ops{&clear};
  if (with_heap) {
    ops.insert(ops.end(), {&all_reduce, &quantized, &fused, &reduce_scatter, &all_gather, &all_to_all,
                           &send_receive, &dispatch, &combine});
  }
  for (const auto prepare : {&Operator::prepare_in_background, &Operator::prepare}) {
    for (Operator* op : ops) {
      for (const Assignments& each : op->module().cases)
        (op->*prepare)(PlaceholderCall(op->module(), each, device.facts().id).args());
    }
  }
}

void launch(Operator& op, const Heap& heap, Stream stream, std::initializer_list<kiln_arg> args,
            Operator::Args more) {
  std::array<kiln_arg, 16> all{tensor_arg(heap.working_part()), integer_arg(heap.plan.blocks),
                               integer_arg(heap.plan.slot_bytes)};
  kiln_arg* end = std::ranges::copy(more, std::ranges::copy(args, all.data() + 3).out).out;
  op.call({all.data(), end}, on(stream));
}

}  // namespace kiln::core::collectives
