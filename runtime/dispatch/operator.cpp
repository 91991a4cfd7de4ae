#include "runtime/dispatch/operator.hpp"

#include "runtime/base/error.hpp"
#include "runtime/dispatch/binder.hpp"

namespace kiln::core {
namespace {

[[gnu::noinline]] void check_workspace(std::int64_t needed, const kiln_call_options& options) {
  if (options.workspace == nullptr || std::cmp_less(options.workspace_bytes, needed)) {
    fail(KILN_INVALID_ARGUMENT,
         "this call needs {} bytes of workspace, and was given {}; query the operator for the size", needed,
         options.workspace != nullptr ? options.workspace_bytes : 0);
  }
  if (reinterpret_cast<std::uintptr_t>(options.workspace) % kWorkspaceAlignment != 0) {
    fail(KILN_INVALID_ARGUMENT, "the workspace must be aligned to {} bytes", kWorkspaceAlignment);
  }
}

}  // namespace

Operator::Operator(const Module& module, Overrides overrides, KernelStore& store)
    : module_(module),
      binder_(module),
      table_(module.key_slots),
      overrides_(std::move(overrides)),
      store_(store) {
  overrides_.check(module);
}

[[gnu::noinline]] Operator::OnDevice& Operator::specialize(kiln_device id, const Frame& frame) {
  Device& device = device_with_id(id);
  const DeviceFacts& facts = device.facts();
  return table_.insert(id, frame,
                       std::make_unique<OnDevice>(OnDevice{
                           device, {module_, overrides_, facts.target, facts.multiprocessors, frame}}));
}

[[gnu::noinline]] const Kernels& Operator::load(const Resolved& resolved) {
  Plan& plan = resolved.plan;
  const std::scoped_lock lock(plan.loading);
  if (plan.kernels.load() == nullptr) {
    const KernelRequest request(module_, plan.variant, compile_time_frame(plan),
                                resolved.device.facts().target);
    plan.kernels = &store_.load(request, resolved.device);
  }
  return *plan.kernels;
}

[[gnu::always_inline]] inline Operator::Resolved Operator::resolve(Args args, void* workspace, Frame& frame) {
  kiln_device id{};
  if (!binder_.bind(args, frame, id)) [[unlikely]]
    id = bind_call(module_, args, frame);
  OnDevice* found = table_.find(id, frame);
  OnDevice& entry = found != nullptr ? *found : specialize(id, frame);
  Plan& plan = entry.specialization.choose(frame);
  frame[kWorkspaceSlot] = reinterpret_cast<std::intptr_t>(workspace);
  plan.program.run(frame);
  return {entry.device, plan};
}

template <class Launch>
[[gnu::always_inline]] inline void Operator::for_each_launch(Args args, const kiln_call_options& options,
                                                             Frame& frame, const Launch& launch) {
  const Resolved resolved = resolve(args, options.workspace, frame);
  const Plan& plan = resolved.plan;
  if (const std::int64_t needed = plan.workspace_bytes.read(frame); needed != 0) [[unlikely]]
    check_workspace(needed, options);

  // Every step is checked before any is queued.
  std::array<CheckedGeometry, kMaxSteps> geometries;
  const std::size_t steps = plan.launches.size();
  for (std::size_t step = 0; step < steps; ++step) plan.launches[step].fill(frame, geometries[step]);
  for (std::size_t step = 0; step < steps; ++step) {
    const auto& [x, y, z] = geometries[step].grid;
    if (x == 0 || y == 0 || z == 0) [[unlikely]]
      continue;
    const Kernels* kernels = plan.kernels.load(std::memory_order_acquire);
    if (kernels == nullptr) [[unlikely]]
      kernels = &load(resolved);
    const std::vector<Slot>& slots = plan.launches[step].parameters();
    std::array<void*, kMaxPassed> parameters;
    std::ranges::transform(slots, parameters.begin(), [&](Slot slot) { return &frame[slot]; });
    launch(*(*kernels)[step], geometries[step], std::span(parameters.data(), slots.size()));
  }
}

[[gnu::hot]] void Operator::call(Args args, const kiln_call_options& options) try {
  Frame frame;
  for_each_launch(args, options, frame,
                  [&](const Kernel& kernel, const auto& geometry, std::span<void*> parameters) {
                    kernel.launch(geometry, parameters.data(), options.stream);
                  });
} catch (const Error& error) {
  fail_in(module_.name, error);
}

std::unique_ptr<BoundCall> Operator::bind(Args args, const kiln_call_options& options) try {
  auto bound = std::make_unique<BoundCall>();
  bound->module_name = module_.name;
  for_each_launch(args, options, bound->frame,
                  [&](const Kernel& kernel, const auto& geometry, std::span<void*> parameters) {
                    bound->launches.push_back({&kernel, geometry, {parameters.begin(), parameters.end()}});
                  });
  return bound;
} catch (const Error& error) {
  fail_in(module_.name, error);
}

void Operator::prepare(Args args) try {
  Frame frame;
  load(resolve(args, nullptr, frame));
} catch (const Error& error) {
  fail_in(module_.name, error);
}

Operator::Outlook Operator::query(Args args) try {
  Frame frame;
  const Plan& plan = resolve(args, nullptr, frame).plan;
  return {plan.variant, static_cast<std::size_t>(plan.workspace_bytes.read(frame))};
} catch (const Error& error) {
  fail_in(module_.name, error);
}

KernelRequest Operator::request(Args args, const Target& target) const try {
  Frame call;
  bind_call(module_, args, call);
  // The multiprocessor count reaches only the launch, so any will do.
  Specialization specialization(module_, overrides_, target, 1, call);
  const Plan& plan = specialization.choose(call);
  return {module_, plan.variant, compile_time_frame(plan), target};
} catch (const Error& error) {
  fail_in(module_.name, error);
}

}  // namespace kiln::core
