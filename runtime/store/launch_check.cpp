#include "runtime/store/launch_check.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/store/entry_metadata.hpp"

namespace kiln::core {
namespace {

// The step's launch, with whatever a call or a device decides at its least demanding. LaunchPlan has the
// limits.
CheckedGeometry least_launch(Step step, const KernelRequest& request) {
  const auto settle = [&](Formula& formula, const Expr& if_open) {
    const Expr folded = fold(formula.expr, request.frame);
    const bool is_fixed =
        folded->opcode == Opcode::kConstant && (formula.expr->varies & kVariesWithDevice) == 0;
    formula.expr = is_fixed ? folded : if_open;
  };
  auto& launch = step.launch;
  for (std::size_t axis = 0; axis < launch.grid.size(); ++axis) {
    settle(launch.block[axis], make_constant(1));
    settle(launch.cluster[axis], make_constant(1));
    settle(launch.grid[axis], launch.cluster[axis].expr);
  }
  settle(launch.shared, make_constant(0));
  step.pass.clear();

  Frame frame = request.frame;
  Program program(request.variant.first_free_slot);
  const LaunchPlan plan(step, request.unit.target, frame, kVariesWithCall, program);
  program.run(frame);
  CheckedGeometry geometry{};
  plan.fill(frame, geometry);
  return geometry;
}

void check_clusters(const CheckedGeometry& launch, const Target& target) {
  const auto& [x, y, z] = launch.cluster;
  if (std::cmp_greater(x * y * z, largest_cluster_of(target))) {
    fail(KILN_INVALID_ARGUMENT, "the launch would have {} blocks in a cluster; the device allows up to {}",
         x * y * z, largest_cluster_of(target));
  }
  for (std::size_t axis = 0; axis < launch.grid.size(); ++axis) {
    if (launch.grid[axis] % launch.cluster[axis] == 0) continue;
    fail(KILN_INVALID_ARGUMENT, "the grid has {} blocks along {}, which clusters of {} do not divide",
         launch.grid[axis], "xyz"[axis], launch.cluster[axis]);
  }
}

template <class Check>
void for_each_launch(const KernelRequest& request, const Check& check) try {
  for (const Step& step : request.variant.steps) {
    const CheckedGeometry launch = least_launch(step, request);
    check_clusters(launch, request.unit.target);
    check(step, launch);
  }
} catch (const Error& error) {
  fail_in(request.describe() + " cannot be launched", error);
}

}  // namespace

void check_fixed_launches(const KernelRequest& request) {
  for_each_launch(request, [](const Step&, const CheckedGeometry&) {});
}

// The CPU finds an entry by its C++ name when it compiles, and has no registers or static memory to run out
// of.
void check_launchable(const KernelRequest& request, const Entry& entry) {
  const Target& target = request.unit.target;
  if (target.backend == Backend::kCpu) return check_fixed_launches(request);
  const std::vector<KernelResources> kernels = resources_in(entry);
  const std::vector<EntryPoint> entries = entry_points(request.variant, entry.metadata);
  std::size_t next = 0;
  for_each_launch(request, [&](const Step& step, const CheckedGeometry& launch) {
    const KernelResources* kernel = find_named(kernels, entries.at(next++).name);
    if (kernel == nullptr) fail_no_entry({step.entry});
    if (std::ranges::count(launch.grid, 0U) == 0) check_fit(*kernel, launch, target);
  });
}

// By cuda_occupancy.h, a block has at most 64K registers, given out eight a thread, and counted as for whole
// fours of warps. AMD's compiler keeps within the block size that it reports.
void check_fit(const KernelResources& kernel, const CheckedGeometry& launch, const Target& target) {
  constexpr std::int64_t kBlockRegisters = 65536;
  const auto rounded = [](std::int64_t count, std::int64_t unit) { return (count + unit - 1) / unit * unit; };
  if (std::cmp_greater(launch.threads, kernel.most_threads)) {
    fail(KILN_INVALID_ARGUMENT, "{} has a block of {} threads, and its __launch_bounds__ allow {}",
         kernel.name, launch.threads, kernel.most_threads);
  }
  if (target.backend == Backend::kCuda &&
      rounded(kernel.registers, 8) * rounded(launch.threads, 128) > kBlockRegisters) {
    fail(KILN_INVALID_ARGUMENT,
         "{} has {} threads of {} registers; a block may have {} in all, so give it __launch_bounds__ or "
         "max_registers",
         kernel.name, launch.threads, kernel.registers, kBlockRegisters);
  }
  if (kernel.shared_bytes + launch.shared > target.shared_limit) {
    fail_shared_memory(kernel.name, launch.shared, static_cast<int>(kernel.shared_bytes),
                       static_cast<int>(target.shared_limit));
  }
}

}  // namespace kiln::core
