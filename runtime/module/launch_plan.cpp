#include "runtime/module/launch_plan.hpp"

#include "runtime/base/error.hpp"

namespace kiln::core {

// NVIDIA's limits hold on the CPU too, so that a launch that passes there passes on a GPU.
LaunchPlan::LaunchPlan(const Step& step, const Target& target, const Frame& known, unsigned open,
                       Program& program) {
  const auto plan = [&](std::uint32_t& place, const char* name, const Formula& formula, std::int64_t lowest,
                        std::int64_t highest) {
    const Operand value = program.compute(fold(formula, known, open));
    place = static_cast<std::uint32_t>(value.constant);
    if (value.slot == kZeroSlot && value.constant >= lowest && value.constant <= highest) return;
    varying_.push_back({value, lowest, highest,
                        reinterpret_cast<std::byte*>(&place) - reinterpret_cast<std::byte*>(&fixed_), name});
  };
  const auto& [grid, block, cluster, shared, overlaps, cooperative] = step.launch;
  fixed_.overlaps = overlaps && target.sm >= 90;
  fixed_.cooperative = cooperative;
  const auto times = [](Expr a, Expr b) {
    return make_operation(Opcode::kMultiply, ValueType::kInteger, std::move(a), std::move(b));
  };
  const Formula threads{"the block's size", times(block[0].expr, times(block[1].expr, block[2].expr))};

  plan(fixed_.threads, "threads in a block", threads, 1, kMaxBlockThreads);
  plan(fixed_.block[0], "threads along x", block[0], 1, kMaxBlockThreads);
  plan(fixed_.block[1], "threads along y", block[1], 1, kMaxBlockThreads);
  plan(fixed_.block[2], "threads along z", block[2], 1, 64);
  plan(fixed_.grid[0], "blocks along x", grid[0], 0, std::numeric_limits<std::int32_t>::max());
  plan(fixed_.grid[1], "blocks along y", grid[1], 0, 65535);
  plan(fixed_.grid[2], "blocks along z", grid[2], 0, 65535);
  for (std::size_t i = 0; i < cluster.size(); ++i) {
    plan(fixed_.cluster[i], "blocks in a cluster", cluster[i], 1, largest_cluster_of(target));
  }
  plan(fixed_.shared, "bytes of shared memory", shared, 0, target.shared_limit);

  for (const Passed& passed : step.pass) {
    const Slot first = parameters_.emplace_back(program.compute_in_slot(fold(passed.value, known, open)));
    for (std::size_t i = 0; i < passed.words.size(); ++i)
      program.compute_into(fold(passed.words[i], known, open), static_cast<Slot>(first + i));
  }
}

std::uint32_t LaunchPlan::fixed_cluster() const {
  std::uint32_t blocks = 1;
  for (const std::uint32_t extent : fixed_.cluster) blocks *= std::max(extent, 1U);
  return blocks;
}

void LaunchPlan::refuse(const Field& field, std::int64_t value) {
  fail(KILN_INVALID_ARGUMENT, "the launch would have {} {}; the device allows from {} to {}", value,
       field.name, field.lowest, field.highest);
}

}  // namespace kiln::core
