#include "runtime/dispatch/operator.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/profiler.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/device/cpu/bounds.hpp"
#include "runtime/device/cuda/cuda_device.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/fresh_seed.hpp"
#include "runtime/dispatch/parameters.hpp"
#include "runtime/dispatch/stand_ins.hpp"
#include "runtime/vendor/libraries.hpp"

namespace kiln::core {
namespace {

constexpr double kSecondsInSilence = 1;  // of a call's wait for its kernel

std::string describe_shape(const Module& module, const Frame& call) {
  return describe(CallShape(module, CallShape::Detail::kWithoutLayout).describe(call));
}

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

Operator::Operator(const Module& module, Overrides overrides, Services& services,
                   std::vector<Operator*> callees, Operator* generic)
    : module_(module),
      table_(module.key_slots),
      callees_(std::move(callees)),
      is_watched_(has_profiler() || services.settings.debugging.bounds),
      overrides_(std::move(overrides)),
      services_(services) {
  overrides_.check(module);
  if (services.trace && !module.is_generic())
    recorder_ = std::make_unique<Recorder>(module, overrides_, *services.trace);
  if (StandIns::can_serve(module, overrides_, services.settings))
    stand_ins_ = std::make_unique<StandIns>(*this, generic);
}

Operator::~Operator() = default;

// A caller who names a variant or a parameter has overruled the tuner.
Specialization Operator::specialization_for(const Destination& destination, const Frame& frame) const {
  const auto& [target, multiprocessors, standard_count] = destination;
  TunedChoices::Choices tuned;
  if (overrides_.empty()) tuned = services_.choices.for_key_of(frame, module_, target, multiprocessors);
  return {module_, overrides_, target, multiprocessors != 0 ? multiprocessors : standard_count, frame, tuned};
}

[[gnu::noinline]] Operator::OnDevice& Operator::specialize(kiln_device id, const Frame& frame) {
  Device& device = device_with_id(id);
  const DeviceFacts& facts = device.facts();
  return table_.insert(
      id, frame,
      std::make_unique<OnDevice>(OnDevice{device, specialization_for(Destination::of(facts), frame)}));
}

[[gnu::noinline]] void Operator::complete_key_on(kiln_device id, Frame& frame) {
  const int* count = standard_counts_.find(id, frame);
  if (count == nullptr) {
    const DeviceFacts& facts = device_with_id(id).facts();
    count = &standard_counts_.insert(
        id, frame, std::make_unique<int>(facts.target.standard_count(facts.multiprocessors)));
  }
  complete_key(module_, *count, frame);
}

std::string Operator::precompile_command(const Target& target, const Frame& call) const {
  std::string command = fmt::format("kiln precompile {} --arch {}", module_.name, target.name);
  for (const auto& [name, text] : CallShape(module_).describe(call))
    command += " --set " + shell_word(fmt::format("{}={}", name, text));
  if (!overrides_.variant.empty()) command += " --variant " + overrides_.variant;
  for (const auto& [name, value] : overrides_.params) command += fmt::format(" --param {}={}", name, value);
  const auto& bundles = services_.store.bundles();
  return command + " -o " + shell_word(bundles.empty() ? "kernels.kilnb" : bundles.front().path());
}

KernelRequest Operator::request(const Resolved& resolved, const Frame& call) const {
  KernelRequest made = request(resolved.plan, resolved.device.facts().target);
  if (services_.store.monitor().listener.is_set()) made.shape = describe_shape(module_, call);
  return made;
}

[[gnu::noinline]] const Kernels& Operator::load(const Resolved& resolved, const Frame& call) {
  const Counted waiting(services_.callers_waiting, !services_.background.is_this_thread());
  Plan& plan = resolved.plan;
  const Target& target = resolved.device.facts().target;
  const std::scoped_lock lock(plan.loading);
  try {
    if (plan.kernels.load() == nullptr) {
      plan.kernels = plan.variant.is_library()
                         ? &library_call(module_, plan.variant, compile_time_frame(plan), resolved.device)
                         : &services_.store.load(request(resolved, call), resolved.device);
    }
  } catch (const Error& error) {
    if (error.status() != KILN_NOT_PRECOMPILED) throw;
    fail(error.status(), "{}\nTo add it to a bundle: {}", error.what(), precompile_command(target, call));
  }
  return *plan.kernels;
}

[[gnu::noinline]] const Kernels& Operator::load_for_call(const Resolved& resolved, const Frame& call) {
  const Stopwatch waited;
  const Kernels& kernels = load(resolved, call);
  if (waited.seconds() > kSecondsInSilence) {
    log(LogLevel::kWarn,
        fmt::format("a call of {} waited {:.1f} s for its kernel ({}); warm it up or precompile it",
                    module_.name, waited.seconds(), describe_shape(module_, call)));
  }
  return kernels;
}

// Returns the device that the call runs on, once the frame has all that the table's key needs.
[[gnu::always_inline]] inline kiln_device Operator::locate(kiln_device id, Stream stream, Frame& frame) {
  if (id.type == KILN_DEVICE_CUDA_MANAGED) [[unlikely]]
    id = gpu_for_managed_memory(id, stream);
  if (!module_.device_lets.empty()) [[unlikely]]
    complete_key_on(id, frame);
  return id;
}

[[gnu::always_inline]] inline kiln_device Operator::bind_to_launch(Args args, Stream stream, Frame& frame) {
  const Binding binding = bind_call(module_, args, frame);
  if ((binding.doubts & kMayOverlap) != 0) [[unlikely]]
    check_overlap(module_, args);
  if ((binding.doubts & kMayHaveUnused) != 0) [[unlikely]]
    check_all_are_used(module_, args, frame);
  return locate(binding.device, stream, frame);
}

Operator::OnDevice& Operator::entry_for(kiln_device id, const Frame& frame) {
  OnDevice* found = table_.find(id, frame);
  return found != nullptr ? *found : specialize(id, frame);
}

[[gnu::always_inline]] inline Operator::Resolved Operator::resolve(OnDevice& entry,
                                                                   const kiln_call_options& options,
                                                                   Frame& frame) {
  Plan& plan = entry.specialization.choose(frame);
  if (recorder_) [[unlikely]]
    recorder_->note(frame);
  frame[kWorkspaceSlot] = reinterpret_cast<std::intptr_t>(options.workspace);
  plan.program.run(frame);
  return {entry.device, entry.specialization, plan};
}

Operator::Resolved Operator::resolve_to_prepare(Args args, Frame& frame) {
  return resolve(entry_for(locate(bind_call(module_, args, frame).device, nullptr, frame), frame), {}, frame);
}

[[gnu::always_inline]] inline Operator::Resolved Operator::resolve_to_launch(OnDevice& entry, Args args,
                                                                             const kiln_call_options& options,
                                                                             Frame& frame) {
  const Resolved resolved = resolve(entry, options, frame);
  if (const std::int64_t needed = resolved.plan.workspace_bytes.read(frame);
      needed != 0 && resolved.plan.calls.empty()) [[unlikely]]
    check_workspace_for(args, needed, options);
  return resolved;
}

Operator::Resolved Operator::resolve_to_launch(Args args, const kiln_call_options& options, Frame& frame) {
  return resolve_to_launch(entry_for(bind_to_launch(args, options.stream, frame), frame), args, options,
                           frame);
}

[[gnu::noinline]] void Operator::check_workspace_for(Args args, std::int64_t needed,
                                                     const kiln_call_options& options) const {
  check_workspace(needed, options);
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (args[i].kind == KILN_ARG_TENSOR)
      check_apart_from_workspace(module_.args[i].name, *args[i].value.tensor, needed, options);
  }
}

[[gnu::always_inline]] inline const FreshSeed* Operator::missing_seed(Args args) const {
  const std::optional<FreshSeed>& seed = module_.fresh_seed;
  return seed && (seed->position >= args.size() || args[seed->position].kind == KILN_ARG_DEFAULT) ? &*seed
                                                                                                  : nullptr;
}

[[gnu::always_inline]] inline const Kernels& Operator::make_ready(const Resolved& resolved, Frame& frame) {
  const Kernels* kernels = resolved.plan.kernels.load(std::memory_order_acquire);
  if (kernels == nullptr) [[unlikely]]
    kernels = &load_for_call(resolved, frame);
  for (const MapPlan& map : resolved.plan.maps) map.encode(resolved.device, frame);
  return *kernels;
}

template <class Visit>
void Operator::for_each_inner_call(Args args, const Resolved& resolved, const Frame& frame,
                                   const Visit& visit) const {
  for (const InnerCall& call : resolved.plan.calls)
    visit(*callees_[call.callee], InnerArgs(call, module_, args, frame, resolved.device.facts().id).args(),
          call);
}

std::int64_t Operator::whole_workspace(Args args, const Resolved& resolved, const Frame& frame) const {
  std::size_t most = 0;
  for_each_inner_call(args, resolved, frame, [&](Operator& callee, Args inner, const InnerCall&) {
    most = std::max(most, callee.query(inner).workspace_bytes);
  });
  return resolved.plan.workspace_bytes.read(frame) + static_cast<std::int64_t>(most);
}

// Every call is checked before the first is launched. Returns the options for them.
kiln_call_options Operator::ready_inner_calls(Args args, const Resolved& resolved,
                                              const kiln_call_options& options, const Frame& frame) const {
  const std::int64_t needed = whole_workspace(args, resolved, frame);
  kiln_call_options inner{sizeof(kiln_call_options), options.stream, nullptr, 0};
  if (needed != 0) {
    check_workspace_for(args, needed, options);
    const std::int64_t own = resolved.plan.workspace_bytes.read(frame);
    // NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): the check above refuses a null workspace.
    inner.workspace = static_cast<char*>(options.workspace) + own;
    inner.workspace_bytes = options.workspace_bytes - own;
  }
  for_each_inner_call(args, resolved, frame, [&](Operator& callee, Args given, const InnerCall&) {
    callee.check_to_launch(given, inner);
  });
  return inner;
}

void Operator::check_to_launch(Args args, const kiln_call_options& options) try {
  Frame frame;
  const Resolved resolved = resolve_to_launch(args, options, frame);
  if (!resolved.plan.calls.empty()) ready_inner_calls(args, resolved, options, frame);
} catch (const Error& error) {
  fail_in(module_.name, error);
}

[[gnu::noinline]] void Operator::call_with_inner_calls(Args args, const Resolved& resolved,
                                                       const kiln_call_options& options, Frame& frame) {
  const kiln_call_options inner = ready_inner_calls(args, resolved, options, frame);
  // A call that may not take a stand-in must not get one by way of its callees.
  if (services_.settings.jit_mode == Jit::kBackground && !module_.is_generic() &&
      (!stand_ins_ || evaluate(module_.takes_stand_ins, frame) == 0))
    for_each_inner_call(args, resolved, frame,
                        [](Operator& callee, Args given, const InnerCall&) { callee.prepare(given); });
  resolved.plan.launch_among(
      resolved.plan.calls, frame, options.stream,
      [&]() -> const Kernels& { return make_ready(resolved, frame); },
      [&](const InnerCall& call) {
        callees_[call.callee]->call(InnerArgs(call, module_, args, frame, resolved.device.facts().id).args(),
                                    inner);
      });
}

[[gnu::always_inline]] inline void Operator::launch(const Resolved& resolved, Args args,
                                                    const kiln_call_options& options, Frame& frame) {
  if (const FreshSeed* seed = missing_seed(args)) {
    if (resolved.device.is_capturing(options.stream) && evaluate(seed->capture_if, frame) == 0)
      refuse_capture_without(module_.args[seed->position].name);
    frame[seed->slot] = static_cast<std::int64_t>(draw_seed());
  }
  if (!resolved.plan.calls.empty()) [[unlikely]]
    return call_with_inner_calls(args, resolved, options, frame);
  const Partition* less = resolved.plan.launch(
      frame, options.stream, [&]() -> const Kernels& { return make_ready(resolved, frame); });
  if (less != nullptr) [[unlikely]]
    call_within(*less, resolved, args, options, frame);
}

[[gnu::hot]] void Operator::call_unwatched(Args args, const kiln_call_options& options) try {
  // A value that was just written by a wide store is slow to read back if that store crossed a cache line.
  alignas(64) Frame frame;
  const kiln_device id = bind_to_launch(args, options.stream, frame);
  OnDevice* entry = table_.find(id, frame);
  if (entry == nullptr) [[unlikely]] {
    if (stand_ins_ && stand_ins_->serve_before_choosing(id, args, options, frame)) return;
    entry = &specialize(id, frame);
  }
  const Resolved resolved = resolve_to_launch(*entry, args, options, frame);
  if (resolved.plan.kernels.load(std::memory_order_relaxed) == nullptr) [[unlikely]] {
    if (stand_ins_ && stand_ins_->serve(resolved, args, options, frame)) return;
  }
  launch(resolved, args, options, frame);
} catch (const Error& error) {
  fail_in(module_.name, error);
}

[[gnu::noinline]] void Operator::call_watched(Args args, const kiln_call_options& options) {
  const ProfiledRange range("call", module_.name);
  Bounds bounds;
  // A kernel on a communicator's heap reaches into other ranks' memory.
  if (services_.settings.debugging.bounds && std::ranges::none_of(module_.args, &Argument::is_symmetric)) {
    check_to_launch(args, options);
    for (std::size_t i = 0; i < args.size(); ++i) {
      if (args[i].kind == KILN_ARG_TENSOR)
        bounds.add('\'' + module_.args[i].name + '\'', *args[i].value.tensor, module_.args[i].is_written());
    }
    if (options.workspace != nullptr)
      bounds.add("the workspace", options.workspace, options.workspace_bytes, true);
  }
  call_unwatched(args, options);
}

[[gnu::noinline]] void Operator::launch_stand_in(const Resolved& resolved, Args args,
                                                 const kiln_call_options& options, Frame& frame) {
  launch(resolved, args, options, frame);
}

[[gnu::noinline]] void Operator::call_within(const Partition& partition, const Resolved& usual, Args args,
                                             const kiln_call_options& options, Frame& frame) {
  const Resolved resolved{usual.device, usual.specialization,
                          usual.specialization.choose_within(partition, frame)};
  const Schedule& schedule = resolved.plan.for_any_context(resolved.device.facts().target);
  schedule.fit(partition, frame);
  if (const std::int64_t needed = schedule.workspace_bytes.read(frame); needed != 0)
    check_workspace_for(args, needed, options);
  schedule.launch(frame, options.stream, [&]() -> const Kernels& { return make_ready(resolved, frame); });
}

std::unique_ptr<BoundCall> Operator::bind(Args args, const kiln_call_options& options) try {
  auto bound = std::make_unique<BoundCall>();
  bound->module_name = module_.name;
  const Resolved resolved = resolve_to_launch(args, options, bound->frame);
  Plan& plan = resolved.plan;
  if (!plan.calls.empty()) {
    const kiln_call_options inner = ready_inner_calls(args, resolved, options, bound->frame);
    for_each_inner_call(args, resolved, bound->frame, [&](Operator& callee, Args own, const InnerCall& call) {
      bound->inner.push_back({call.launches_before, callee.bind(own, inner)});
    });
  }
  if (!plan.launches.empty())
    plan.for_each_launch(
        bound->frame, [&](std::size_t step, const CheckedGeometry& geometry, std::span<void*> parameters) {
          if (bound->kernels == nullptr) {
            load(resolved, bound->frame);  // Binding is warming up, so its wait deserves no warning.
            bound->kernels = &make_ready(resolved, bound->frame);
          }
          bound->launches.push_back(
              {(*bound->kernels)[step].get(), geometry, {parameters.begin(), parameters.end()}});
          return true;
        });
  if (bound->launches.empty() && bound->inner.empty()) return bound;

  bound->device = &resolved.device;
  bound->assumes_whole_device = plan.assumes_whole_device;
  bound->for_whole_device = std::make_unique<Schedule>(static_cast<const Schedule&>(plan));
  bound->for_any_context = std::make_unique<Schedule>(plan.for_any_context(resolved.device.facts().target));
  bound->workspace = options;
  if (const FreshSeed* seed = missing_seed(args))
    bound->seed = {seed->slot, module_.args[seed->position].name,
                   evaluate(seed->capture_if, bound->frame) != 0};
  return bound;
} catch (const Error& error) {
  fail_in(module_.name, error);
}

void Operator::prepare(Args args) try {
  Frame frame;
  const Resolved resolved = resolve_to_prepare(args, frame);
  for_each_inner_call(args, resolved, frame,
                      [](Operator& callee, Args inner, const InnerCall&) { callee.prepare(inner); });
  if (!resolved.plan.launches.empty()) load(resolved, frame);
} catch (const Error& error) {
  fail_in(module_.name, error);
}

void Operator::queue_to_load(const Resolved& resolved, const Frame& frame) {
  if (resolved.plan.launches.empty() || resolved.plan.kernels.load() != nullptr ||
      resolved.plan.queued_in.exchange(this_process()) == this_process())
    return;
  services_.background.submit([this, resolved, frame] {
    try {
      load(resolved, frame);
    } catch (const Error& error) {
      resolved.plan.queued_in = 0;
      fail_in(module_.name, error);
    }
  });
}

void Operator::prepare_in_background(Args args) try {
  Frame frame;
  const Resolved resolved = resolve_to_prepare(args, frame);
  for_each_inner_call(args, resolved, frame, [](Operator& callee, Args inner, const InnerCall&) {
    callee.prepare_in_background(inner);
  });
  queue_to_load(resolved, frame);
} catch (const Error& error) {
  fail_in(module_.name, error);
}

// A range has thousands of calls, none of which the program made, so they are not recorded.
const Plan& Operator::prepare_own_in_background(Args args) try {
  Frame frame;
  OnDevice& entry = entry_for(locate(bind_call(module_, args, frame).device, nullptr, frame), frame);
  Plan& plan = entry.specialization.choose(frame);
  queue_to_load({entry.device, entry.specialization, plan}, frame);
  return plan;
} catch (const Error& error) {
  fail_in(module_.name, error);
}

Operator::CallInfo Operator::query(Args args) try {
  Frame frame;
  const Resolved resolved = resolve_to_prepare(args, frame);
  const auto own = static_cast<std::size_t>(whole_workspace(args, resolved, frame));
  return {resolved.plan.variant, stand_ins_ ? std::max(own, stand_ins_->workspace_bytes(args, frame)) : own};
} catch (const Error& error) {
  fail_in(module_.name, error);
}

Operator::Choice Operator::choose(Args args, const Destination& destination, VendorLibraries libraries) try {
  Frame call;
  bind_call(module_, args, call);

  const auto& [target, multiprocessors, standard_count] = destination;
  complete_key(module_, target.standard_count(multiprocessors != 0 ? multiprocessors : standard_count), call);
  std::vector<std::int64_t> key(module_.key_slots.size());
  std::ranges::transform(module_.key_slots, key.begin(), [&](Slot slot) { return call[slot]; });

  const std::scoped_lock lock(choosing_);
  std::shared_ptr<Specialization>& known = elsewhere_[{target.name, multiprocessors, standard_count, key}];
  if (!known) known = std::make_shared<Specialization>(specialization_for(destination, call));
  const Specialization::Tuned* tuned = known->find_tuned(call, libraries);
  return {known->choose(call, libraries), tuned != nullptr ? tuned->choice->row : nullptr};
} catch (const Error& error) {
  fail_in(module_.name, error);
}

void Operator::rehearse_stand_ins(kiln_device device) {
  if (stand_ins_) stand_ins_->rehearse(device);
}

KernelRequest Operator::request(const Plan& plan, const Target& target) const {
  return {module_, plan.variant, compile_time_frame(plan), target, services_.settings.debugging};
}

void Operator::for_each_inner_call(Args args, const Plan& plan,
                                   const std::function<void(Operator&, Args)>& visit) const {
  if (plan.calls.empty()) return;
  Frame frame;
  const kiln_device device = bind_call(module_, args, frame).device;
  for (const InnerCall& call : plan.calls)
    visit(*callees_[call.callee], InnerArgs(call, module_, args, frame, device).args());
}

std::vector<Destination> Operator::destinations_for(const Target& target) const {
  std::set<int, std::greater<>> counts;
  for (const TunedRow* row : services_.tuned.all_rows(module_)) {
    if (row->target.processor == target.processor && row->multiprocessors != 0 && overrides_.empty())
      counts.insert(row->multiprocessors);
  }
  std::vector<Destination> destinations;
  destinations.reserve(counts.size());
  for (const int count : counts) destinations.push_back({target, count});
  for (const int count :
       target.standard_counts().first(module_.chooses_by_count ? target.standard_counts().size() : 1))
    destinations.push_back({target, 0, count});
  return destinations;
}

}  // namespace kiln::core
