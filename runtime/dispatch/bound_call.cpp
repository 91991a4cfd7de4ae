#include "runtime/dispatch/bound_call.hpp"

#include "runtime/dispatch/call_checks.hpp"
#include "runtime/dispatch/fresh_seed.hpp"

namespace kiln::core {

void BoundCall::launch_from_a_copy(Stream stream, const Partition* less) const {
  Frame own = frame;
  const auto ready = [&]() -> const Kernels& { return *kernels; };
  if (seed) {
    if (!seed->may_be_captured && device->is_capturing(stream)) refuse_capture_without(seed->name);
    own[seed->slot] = static_cast<std::int64_t>(draw_seed());
  }
  if (!inner.empty())
    return for_whole_device->launch_among(inner, own, stream, ready,
                                          [&](const Inner& each) { each.call->launch(stream); });
  if (seed) less = for_whole_device->launch(own, stream, ready);
  if (less == nullptr) return;
  if (std::cmp_greater(for_any_context->fixed_cluster, less->largest_cluster)) {
    fail(KILN_INVALID_ARGUMENT,
         "the call was bound to clusters of {} blocks, and the stream's context can run {}; make it unbound",
         for_any_context->fixed_cluster, less->largest_cluster);
  }
  for_any_context->fit(*less, own);
  if (const std::int64_t needed = for_any_context->workspace_bytes.read(own); needed != 0)
    check_workspace(needed, workspace);
  for_any_context->launch(own, stream, ready);
}

}  // namespace kiln::core
