#include "runtime/dispatch/stand_ins.hpp"

#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/module/render.hpp"

namespace kiln::core {
namespace {

// Each takes rendering, while the call waits.
constexpr std::size_t kMostNeighboursTried = 8;

bool launches_anything(const Plan& plan, Frame& call) {
  bool any = false;
  if (!plan.launches.empty()) plan.for_each_launch(call, [&](auto&&...) { return any = true; });
  return any;
}

bool has_workspace_for(const Plan& plan, const Frame& call, const kiln_call_options& options) {
  return std::cmp_less_equal(plan.workspace_bytes.read(call),
                             options.workspace != nullptr ? options.workspace_bytes : 0);
}

// True for the first to ask in this process. A forked child has none of its parent's background work.
bool take_turn(std::atomic<int>& process) { return process.exchange(this_process()) != this_process(); }

}  // namespace

bool StandIns::can_serve(const Module& module, const Overrides& overrides, const Settings& settings) {
  return settings.jit_mode == Jit::kBackground && overrides.empty() && !module.is_generic() &&
         std::ranges::none_of(module.args, &Argument::is_symmetric);
}

StandIns::StandIns(Operator& op, Operator* generic)
    : op_(op), generic_(generic), services_(op.services_), choosing_in_(op.module().key_slots) {}

// A graph would keep the stand-in for good.
bool StandIns::is_allowed(Device& device, Stream stream, const Frame& call) const {
  return evaluate(op_.module().takes_stand_ins, call) != 0 && !services_.store.refuses_new_kernels() &&
         !device.is_capturing(stream);
}

void StandIns::run_in_background(std::function<void()> work) {
  services_.background.submit([this, work = std::move(work)] {
    try {
      work();
    } catch (const Error& error) {
      if (services_.store.is_cancelled()) return;
      services_.store.warn_once(fmt::format("{}: in the background: {}", op_.module().name, error.what()));
      fail_in(op_.module().name, error);
    }
  });
}

bool StandIns::load_if_at_hand(Operator& op, const Operator::Resolved& resolved, const Frame& call,
                               Reach reach) {
  Plan& plan = resolved.plan;
  if (plan.kernels.load() != nullptr) return true;
  if (plan.missed_in == this_process()) return false;
  const Kernels* kernels =
      services_.store.load_if_at_hand(op.request(resolved, call), resolved.device, reach);
  if (kernels != nullptr) plan.kernels = kernels;
  return kernels != nullptr;
}

// One that fails to compile is not tried again, but a frozen runtime may thaw.
void StandIns::load_in_turn(Operator& op, const Operator::Resolved& resolved, const Frame& call) try {
  op.load(resolved, call);
} catch (const Error& error) {
  if (error.status() == KILN_NOT_PRECOMPILED) resolved.plan.missed_in = 0;
  throw;
}

void StandIns::load_in_background(Operator& op, const Operator::Resolved& resolved, const Frame& call) {
  if (take_turn(resolved.plan.missed_in))
    run_in_background([&op, resolved, call] { load_in_turn(op, resolved, call); });
}

bool StandIns::serve_on_generic(Args args, const kiln_call_options& options, Reach reach) {
  if (generic_ == nullptr) return false;
  Frame frame;
  std::optional<Operator::Resolved> resolved;
  try {
    resolved.emplace(generic_->resolve_to_launch(args, options, frame));
    if (!resolved->plan.calls.empty()) generic_->check_to_launch(args, options);
    if (launches_anything(resolved->plan, frame) && !load_if_at_hand(*generic_, *resolved, frame, reach)) {
      if (reach == Reach::kDisk) load_in_background(*generic_, *resolved, frame);
      return false;
    }
  } catch (const Error& error) {
    log(LogLevel::kInfo, fmt::format("{} cannot stand in: {}", generic_->module().name, error.what()));
    return false;
  }
  generic_->launch_stand_in(*resolved, args, options, frame);
  services_.store.monitor().add(op_.module().name, &kiln_stats::stand_in_calls);
  return true;
}

// Choosing a kernel and reading it from disk can each take milliseconds, so a generic kernel that is loaded
// serves through those too.
bool StandIns::serve_before_choosing(kiln_device id, Args args, const kiln_call_options& options,
                                     const Frame& call) {
  if (generic_ == nullptr || !is_allowed(device_with_id(id), options.stream, call) ||
      !serve_on_generic(args, options, Reach::kMemory))
    return false;
  if (op_.recorder_) op_.recorder_->note(call);
  if (take_turn(choosing_in_.insert(id, call, std::make_unique<std::atomic<int>>(0)))) {
    run_in_background([this, id, frame = call]() mutable {
      Operator::OnDevice& entry = op_.entry_for(id, frame);
      const Operator::Resolved own{entry.device, entry.specialization, entry.specialization.choose(frame)};
      own.plan.program.run(frame);
      if (launches_anything(own.plan, frame) && take_turn(own.plan.missed_in)) load_in_turn(op_, own, frame);
    });
  }
  return true;
}

bool StandIns::serve(const Operator::Resolved& own, Args args, const kiln_call_options& options,
                     Frame& call) {
  if (own.plan.variant.is_library() || !launches_anything(own.plan, call) ||
      !is_allowed(own.device, options.stream, call))
    return false;
  if (load_if_at_hand(op_, own, call, Reach::kMemory)) return false;
  if (serve_on_generic(args, options, Reach::kMemory)) {
    load_in_background(op_, own, call);
    return true;
  }
  if (load_if_at_hand(op_, own, call, Reach::kDisk)) return false;
  load_in_background(op_, own, call);
  return serve_on_generic(args, options, Reach::kDisk) || serve_on_neighbour(own, args, options, call);
}

// The kernels that the store knows with this module's constants, and then each variant with its defaults.
std::vector<Overrides> StandIns::choices_near(const Plan& own, const Target& target) const {
  const Module& module = op_.module();
  const std::vector<Constant> constants = constants_of(module, {}, compile_time_frame(own));
  std::vector<Overrides> choices;
  for (const KernelSummary* kernel : services_.store.kernels_of(module.name)) {
    const Variant* variant = find_named(module.variants, kernel->variant);
    const auto has = [&](const Constant& constant) {
      const std::string* text = assigned(kernel->constants, constant.name);
      return text != nullptr && *text == constant.text();
    };
    if (variant == nullptr || !kernel->target.runs_on(target) || !std::ranges::all_of(constants, has))
      continue;
    Overrides& choice = choices.emplace_back(Overrides{variant->name, {}});
    for (const TuneParameter& parameter : variant->tune) {
      if (const std::string* text = assigned(kernel->constants, parameter.name))
        choice.params[parameter.name] = parse_number<std::int64_t>(*text).value_or(0);
    }
  }
  for (const Variant& variant : module.variants) {
    if (variant.has_source() && !variant.cost.expr) choices.push_back({variant.name, {}});
  }
  return choices;
}

// The variants go in their config's order, and each one's kernels by their cost.
Plan* StandIns::find_neighbour(const Operator::Resolved& own, const Frame& call) {
  {
    const std::scoped_lock lock(mutex_);
    for (const std::unique_ptr<Plan>& known : neighbours_[&own.plan]) {
      if (Frame scratch = call; known->takes(scratch)) return known.get();
    }
  }
  const Module& module = op_.module();
  const DeviceFacts& device = own.device.facts();
  std::set<std::tuple<const Variant*, std::int64_t, Overrides>> legal;
  for (const Overrides& choice : choices_near(own.plan, device.target)) {
    const Variant& variant = module.variant_named(choice.variant);
    if (variant.calls.empty() && why_not(module, choice, device.target, call, device.multiprocessors).empty())
      legal.emplace(&variant,
                    cost_of(module, choice, device.target, device.multiprocessors, call).value_or(0), choice);
  }
  for (std::size_t tried = 0; const auto& [variant, cost, choice] : legal) {
    if (tried++ == kMostNeighboursTried) break;
    std::unique_ptr<Plan> plan = plan_for(module, choice, device.target, device.multiprocessors, call);
    plan->kernels = services_.store.load_if_at_hand(
        op_.request({own.device, own.specialization, *plan}, call), own.device, Reach::kDisk);
    if (plan->kernels.load() == nullptr) continue;
    const std::scoped_lock lock(mutex_);
    return neighbours_[&own.plan].emplace_back(std::move(plan)).get();
  }
  return nullptr;
}

bool StandIns::serve_on_neighbour(const Operator::Resolved& own, Args args, const kiln_call_options& options,
                                  Frame call) {
  Plan* plan = nullptr;
  try {
    plan = find_neighbour(own, call);
    if (plan == nullptr || !plan->takes(call)) return false;
    plan->program.run(call);
    if (!has_workspace_for(*plan, call, options) || !launches_anything(*plan, call)) return false;
    if (const std::int64_t needed = plan->workspace_bytes.read(call); needed != 0)
      op_.check_workspace_for(args, needed, options);
  } catch (const Error& error) {
    log(LogLevel::kInfo,
        fmt::format("no other kernel of {} can stand in: {}", op_.module().name, error.what()));
    return false;
  }
  op_.launch_stand_in({own.device, own.specialization, *plan}, args, options, call);
  services_.store.monitor().add(op_.module().name, &kiln_stats::stand_in_calls);
  return true;
}

void StandIns::rehearse(kiln_device device) {
  if (generic_ == nullptr) return;
  for (const Assignments& words : generic_->module().cases) try {
      Frame frame;
      const Operator::Resolved resolved =
          generic_->resolve_to_prepare(PlaceholderCall(generic_->module(), words, device).args(), frame);
      if (!resolved.plan.launches.empty()) generic_->request(resolved, frame);
    } catch (const Error& error) {
      log(LogLevel::kDebug, fmt::format("{} is not rehearsed: {}", generic_->module().name, error.what()));
    }
}

std::size_t StandIns::workspace_bytes(Args args, const Frame& call) const try {
  return generic_ != nullptr && evaluate(op_.module().takes_stand_ins, call) != 0
             ? generic_->query(args).workspace_bytes
             : 0;
} catch (const Error&) {
  return 0;  // It does not take this call.
}

}  // namespace kiln::core
