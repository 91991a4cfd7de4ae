#include "runtime/dispatch/operator.hpp"

#include <fmt/ranges.h>

#include "runtime/base/error.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/module/render.hpp"

namespace kiln::core {
namespace {

using Extents = std::array<std::int64_t, 3>;

template <class Action>
[[gnu::always_inline]] inline decltype(auto) in_the_name_of(const Module& module, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.status(), "{}: {}", module.name, error.what());
  }
}

Extents read(const std::array<Operand, 3>& operands, const Frame& frame) {
  return {operands[0].read(frame), operands[1].read(frame), operands[2].read(frame)};
}

bool within(const Extents& extents, std::int64_t lowest, const Extents& highest) {
  const auto fits = [&](std::size_t i) { return extents[i] >= lowest && extents[i] <= highest[i]; };
  return fits(0) && fits(1) && fits(2);
}

std::array<std::uint32_t, 3> narrow(const Extents& extents) {
  return {static_cast<std::uint32_t>(extents[0]), static_cast<std::uint32_t>(extents[1]), static_cast<std::uint32_t>(extents[2])};
}

// NVIDIA's limits hold on the CPU too, so that what runs there runs on a GPU.
Geometry<std::uint32_t> checked_geometry(const Geometry<Operand>& planned, const Target& target, const Frame& frame) {
  constexpr Extents kMaxGrid{std::numeric_limits<std::int32_t>::max(), 65535, 65535};
  constexpr Extents kMaxBlock{kMaxBlockThreads, kMaxBlockThreads, 64};
  const Extents grid = read(planned.grid, frame);
  const Extents block = read(planned.block, frame);
  const Extents cluster = read(planned.cluster, frame);
  const std::int64_t shared = planned.shared.read(frame);
  const std::int64_t max_cluster = target.has_clusters() ? 16 : 1;
  if (!within(grid, 0, kMaxGrid)) [[unlikely]] {
    fail(KILN_INVALID_ARGUMENT, "the grid would be {}; the limits are {}", Extents(grid), kMaxGrid);
  }
  if (!within(block, 1, kMaxBlock) || block[0] * block[1] * block[2] > kMaxBlockThreads) [[unlikely]] {
    fail(KILN_INVALID_ARGUMENT, "the block would be {}; the limits are {}, and {} threads", Extents(block), kMaxBlock, kMaxBlockThreads);
  }
  if (!within(cluster, 1, {max_cluster, max_cluster, max_cluster})) [[unlikely]] {
    fail(KILN_INVALID_ARGUMENT, "the cluster would be {}; {} allows from 1 to {} blocks", Extents(cluster), target.name, max_cluster);
  }
  if (shared < 0 || shared > target.shared_limit) [[unlikely]] {
    fail(KILN_INVALID_ARGUMENT, "a block would need {} bytes of shared memory; {} allows {}", shared, target.name, target.shared_limit);
  }
  return {narrow(grid), narrow(block), narrow(cluster), static_cast<std::uint32_t>(shared)};
}

void check_workspace(std::int64_t needed, const kiln_call_options& options) {
  if (options.workspace == nullptr || std::cmp_less(options.workspace_bytes, needed)) {
    fail(KILN_INVALID_ARGUMENT, "this call needs {} bytes of workspace, and was given {}; query the operator for the size",
         needed, options.workspace != nullptr ? options.workspace_bytes : 0);
  }
  if (reinterpret_cast<std::uintptr_t>(options.workspace) % kWorkspaceAlignment != 0) {
    fail(KILN_INVALID_ARGUMENT, "the workspace must be aligned to {} bytes", kWorkspaceAlignment);
  }
}

}  // namespace

Operator::Operator(const Module& module, Overrides overrides, KernelStore& store)
    : module_(module), table_(module.key_slots), overrides_(std::move(overrides)), store_(store) {
  overrides_.check(module);
}

[[gnu::noinline]] Operator::OnDevice& Operator::specialize(kiln_device id, const Frame& frame) {
  Device& device = device_with_id(id);
  const DeviceFacts& facts = device.facts();
  return table_.insert(id, frame,
                       std::make_unique<OnDevice>(OnDevice{device, {module_, overrides_, facts.target, facts.multiprocessors, frame}}));
}

[[gnu::noinline]] const Kernels& Operator::load(const Resolved& resolved) {
  Plan& plan = resolved.plan;
  const std::scoped_lock lock(plan.loading);
  if (plan.kernels.load() == nullptr) {
    const Frame frame = compile_time_frame(plan);
    const Target& target = resolved.device.facts().target;
    plan.kernels = &store_.load({module_, plan.variant, frame, core::render(module_, plan.variant, target, frame)}, resolved.device);
  }
  return *plan.kernels;
}

[[gnu::always_inline]] inline Operator::Resolved Operator::resolve(Args args, void* workspace, Frame& frame) {
  const kiln_device id = bind_call(module_, args, frame);
  OnDevice* found = table_.find(id, frame);
  OnDevice& entry = found != nullptr ? *found : specialize(id, frame);
  Plan& plan = entry.specialization.choose(frame);
  frame[kWorkspaceSlot] = reinterpret_cast<std::intptr_t>(workspace);
  plan.program.run(frame);
  return {entry.device, plan};
}

void Operator::call(Args args, const kiln_call_options& options) {
  in_the_name_of(module_, [&] {
    Frame frame;
    const Resolved resolved = resolve(args, options.workspace, frame);
    const Plan& plan = resolved.plan;
    if (const std::int64_t needed = plan.workspace_bytes.read(frame); needed != 0) check_workspace(needed, options);

    // Every step is checked before any is queued.
    std::array<Geometry<std::uint32_t>, kMaxSteps> geometries;
    const std::size_t steps = plan.launches.size();
    for (std::size_t step = 0; step < steps; ++step) {
      geometries[step] = checked_geometry(plan.launches[step].geometry, resolved.device.facts().target, frame);
    }
    for (std::size_t step = 0; step < steps; ++step) {
      const auto& [x, y, z] = geometries[step].grid;
      if (x == 0 || y == 0 || z == 0) continue;
      const Kernels* kernels = plan.kernels.load(std::memory_order_acquire);
      if (kernels == nullptr) [[unlikely]] kernels = &load(resolved);
      std::array<void*, kMaxPassed> parameters;
      std::ranges::transform(plan.launches[step].parameters, parameters.begin(), [&](Slot slot) { return &frame[slot]; });
      (*kernels)[step]->launch(geometries[step], parameters.data(), options.stream);
    }
  });
}

void Operator::prepare(Args args) {
  in_the_name_of(module_, [&] {
    Frame frame;
    load(resolve(args, nullptr, frame));
  });
}

Operator::Outlook Operator::query(Args args) {
  return in_the_name_of(module_, [&] {
    Frame frame;
    const Plan& plan = resolve(args, nullptr, frame).plan;
    return Outlook{plan.variant, static_cast<std::size_t>(plan.workspace_bytes.read(frame))};
  });
}

template <class Use>
auto Operator::with_request(Args args, const Target& target, Use use) const {
  return in_the_name_of(module_, [&] {
    Frame call;
    bind_call(module_, args, call);
    // The multiprocessor count reaches only the launch, so any will do.
    Specialization specialization(module_, overrides_, target, 1, call);
    const Plan& plan = specialization.choose(call);
    const Frame frame = compile_time_frame(plan);
    return use(KernelRequest{module_, plan.variant, frame, core::render(module_, plan.variant, target, frame)});
  });
}

TranslationUnit Operator::render(Args args, const Target& target) const {
  return with_request(args, target, [](KernelRequest request) { return std::move(request.unit); });
}

std::string Operator::compile(Args args, const Target& target) const {
  return with_request(args, target, [&](const KernelRequest& request) { return store_.binary(request); });
}

}  // namespace kiln::core
