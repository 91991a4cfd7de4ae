#include "runtime/dispatch/schedule.hpp"

namespace kiln::core {
namespace {

bool reads_partition(const Step& step) {
  const auto reads = [](const Formula& formula) { return (formula.expr->varies & kVariesWithDevice) != 0; };
  const auto& [grid, block, cluster, shared, overlaps, cooperative] = step.launch;
  return std::ranges::any_of(grid, reads) || std::ranges::any_of(block, reads) ||
         std::ranges::any_of(cluster, reads) || reads(shared) ||
         std::ranges::any_of(step.pass, reads, &Passed::value);
}

}  // namespace

Schedule::Schedule(const Variant& variant, const Target& target, const Frame& known, unsigned open)
    : program(variant.first_free_slot),
      workspace_bytes(program.compute(fold(variant.workspace_bytes, known, open))) {
  for (const Step& step : variant.steps)
    fixed_cluster =
        std::max(fixed_cluster, launches.emplace_back(step, target, known, open, program).fixed_cluster());
  assumes_whole_device = (open & kVariesWithDevice) == 0 &&
                         (fixed_cluster > 1 || std::ranges::any_of(variant.steps, reads_partition));
}

void Schedule::fit(const Partition& partition, Frame& frame) const {
  frame[kMultiprocessorsSlot] = partition.multiprocessors;
  frame[kLargestClusterSlot] = partition.largest_cluster;
  program.run(frame);
}

}  // namespace kiln::core
