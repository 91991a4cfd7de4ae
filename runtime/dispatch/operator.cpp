#include "runtime/dispatch/operator.hpp"

#include "runtime/base/error.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/vendor/libraries.hpp"

namespace kiln::core {
namespace {

// Adds to a count while it lives.
class Counted {
 public:
  Counted(std::atomic<int>& count, bool counts) : count_(count), amount_(counts ? 1 : 0) {
    count_ += amount_;
  }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { count_ -= amount_; }

 private:
  std::atomic<int>& count_;
  int amount_;
};

}  // namespace

[[gnu::noinline]] void check_workspace(std::int64_t needed, const kiln_call_options& options) {
  if (options.workspace == nullptr || std::cmp_less(options.workspace_bytes, needed)) {
    fail(KILN_INVALID_ARGUMENT,
         "this call needs {} bytes of workspace, and was given {}; ask for the size first", needed,
         options.workspace != nullptr ? options.workspace_bytes : 0);
  }
  if (reinterpret_cast<std::uintptr_t>(options.workspace) % kWorkspaceAlignment != 0) {
    fail(KILN_INVALID_ARGUMENT, "the workspace must be aligned to {} bytes", kWorkspaceAlignment);
  }
}

Operator::Operator(const Module& module, Overrides overrides, Services& services)
    : module_(module),
      binder_(module),
      table_(module.key_slots),
      overrides_(std::move(overrides)),
      services_(services) {
  overrides_.check(module);
  if (services.trace) recorder_ = std::make_unique<Recorder>(module, overrides_, *services.trace);
}

// A caller who names a variant or a parameter has overruled the tuner.
Specialization Operator::specialization_for(const Destination& destination, const Frame& frame) const {
  const auto& [target, multiprocessors] = destination;
  std::span<const TunedChoice> tuned;
  if (overrides_.empty()) tuned = services_.tuned.select(module_, target, multiprocessors);
  return {module_, overrides_, target, multiprocessors, frame, tuned};
}

[[gnu::noinline]] Operator::OnDevice& Operator::specialize(kiln_device id, const Frame& frame) {
  Device& device = device_with_id(id);
  const DeviceFacts& facts = device.facts();
  return table_.insert(
      id, frame,
      std::make_unique<OnDevice>(OnDevice{device, specialization_for(Destination::of(facts), frame)}));
}

std::string Operator::precompile_command(const Target& target, const Frame& call) const {
  std::string command = fmt::format("kiln precompile {} --arch {}", module_.name, target.name);
  for (const auto& [name, text] : CallShape(module_).describe(call))
    command += fmt::format(" --set {0}{1}={2}{0}", name.ends_with(')') ? "'" : "", name, text);
  if (!overrides_.variant.empty()) command += " --variant " + overrides_.variant;
  for (const auto& [name, value] : overrides_.params) command += fmt::format(" --param {}={}", name, value);
  return command + " -o kernels.kilnb";
}

[[gnu::noinline]] const Kernels& Operator::load(const Resolved& resolved, const Frame& call) {
  const Counted waiting(services_.callers_waiting, !Background::is_this_thread());
  Plan& plan = resolved.plan;
  const Target& target = resolved.device.facts().target;
  const std::scoped_lock lock(plan.loading);
  try {
    if (plan.kernels.load() == nullptr) {
      plan.kernels = plan.variant.is_library()
                         ? &library_call(module_, plan.variant, compile_time_frame(plan), resolved.device)
                         : &services_.store.load(request(plan, target), resolved.device);
    }
  } catch (const Error& error) {
    if (error.status() != KILN_NOT_PRECOMPILED) throw;
    fail(error.status(), "{}\nTo build it: {}", error.what(), precompile_command(target, call));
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
  if (recorder_) [[unlikely]]
    recorder_->note(frame);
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
      kernels = &load(resolved, frame);
    for (const MapPlan& map : plan.maps) map.encode(resolved.device, frame);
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
  load(resolve(args, nullptr, frame), frame);
} catch (const Error& error) {
  fail_in(module_.name, error);
}

void Operator::prepare_in_background(Args args) try {
  Frame frame;
  const Resolved resolved = resolve(args, nullptr, frame);
  if (resolved.plan.kernels.load() != nullptr || resolved.plan.queued.exchange(true)) return;
  services_.background.submit([this, resolved, frame] {
    try {
      load(resolved, frame);
    } catch (const Error& error) {
      resolved.plan.queued = false;
      fail_in(module_.name, error);
    }
  });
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

Operator::Choice Operator::choose(Args args, const Destination& destination, VendorLibraries libraries) try {
  Frame call;
  bind_call(module_, args, call);

  const std::scoped_lock lock(choosing_);
  std::shared_ptr<Specialization>& known =
      elsewhere_[{destination.target.name, destination.multiprocessors, module_.key_of(call)}];
  if (!known) known = std::make_shared<Specialization>(specialization_for(destination, call));
  const Specialization::Tuned* tuned = known->find_tuned(call, libraries);
  return {known->choose(call, libraries), tuned != nullptr ? tuned->choice->row : nullptr};
} catch (const Error& error) {
  fail_in(module_.name, error);
}

KernelRequest Operator::request(const Plan& plan, const Target& target) const {
  return {module_, plan.variant, compile_time_frame(plan), target};
}

std::vector<Destination> Operator::destinations_for(const Target& target) const {
  std::set<int, std::greater<>> counts{0};
  for (const TunedRow* row : services_.tuned.rows_of(module_)) {
    if (row->target.processor == target.processor && overrides_.empty()) counts.insert(row->multiprocessors);
  }
  std::vector<Destination> destinations;
  destinations.reserve(counts.size());
  for (const int count : counts) destinations.push_back({target, count});
  return destinations;
}

}  // namespace kiln::core
