#pragma once

#include <span>

#include "runtime/dispatch/bound_call.hpp"
#include "runtime/dispatch/call_checks.hpp"
#include "runtime/dispatch/hot_table.hpp"
#include "runtime/dispatch/plan.hpp"
#include "runtime/dispatch/recorder.hpp"
#include "runtime/dispatch/services.hpp"

namespace kiln::core {

// A kind of device, which need not be here.
struct Destination {
  static Destination of(const DeviceFacts& device) { return {device.target, device.multiprocessors}; }

  Target target;
  int multiprocessors = 0;  // decides among tuned rows; 0 takes only those for any number
  int standard_count = 0;   // with 0 above, the one that defaults are chosen for; or 0 for the largest
};

class StandIns;

// A module as it is called: bind, look up, launch. Thread-safe. Errors begin with the module's name.
class Operator {
 public:
  using Args = std::span<const kiln_arg>;

  struct CallInfo {
    const Variant& variant;
    std::size_t workspace_bytes;
  };

  // `callees` are the operators of the module's own. `generic` is that of its generic form, or null.
  Operator(const Module& module, Overrides overrides, Services& services, std::vector<Operator*> callees,
           Operator* generic);
  Operator(const Operator&) = delete;
  Operator& operator=(const Operator&) = delete;
  ~Operator();

  const Module& module() const { return module_; }
  const Overrides& overrides() const { return overrides_; }

  // Its callers are to use that one from now on, whose module has been read again.
  void hand_over_to(Operator& successor) { latest_.store(&successor, std::memory_order_release); }
  Operator& latest() const { return *latest_.load(std::memory_order_acquire); }

  // For a tool's own calls, which are no part of the workload.
  void stop_recording() { recorder_.reset(); }

  void call(Args args, const kiln_call_options& options) {
    is_watched_ ? call_watched(args, options) : call_unwatched(args, options);
  }
  std::unique_ptr<BoundCall> bind(Args args, const kiln_call_options& options);
  void prepare(Args args);
  void prepare_in_background(Args args);
  // The same, but not for the modules that it calls.
  const Plan& prepare_own_in_background(Args args);
  CallInfo query(Args args);
  // Spares the first calls on a stand-in what can be done before their shapes are known.
  void rehearse_stand_ins(kiln_device device);

  struct Choice {
    const Plan& plan;
    const TunedRow* row;  // that selected it, if one did
  };

  // What such a call would run there, and that kernel rendered. Neither takes a device.
  Choice choose(Args args, const Destination& destination,
                VendorLibraries libraries = VendorLibraries::kAtHand);
  KernelRequest request(const Plan& plan, const Target& target) const;
  KernelRequest request(Args args, const Destination& destination) {
    return request(choose(args, destination).plan, destination.target);
  }

  // Visits the calls to other modules that a plan from `choose` makes.
  void for_each_inner_call(Args args, const Plan& plan,
                           const std::function<void(Operator&, Args)>& visit) const;

  // One for each number of multiprocessors that tuned rows tell apart, and then those for any other.
  std::vector<Destination> destinations_for(const Target& target) const;

 private:
  friend class StandIns;

  struct OnDevice {
    Device& device;
    Specialization specialization;
  };

  struct Resolved {
    Device& device;
    Specialization& specialization;
    Plan& plan;
  };

  kiln_device locate(kiln_device id, Stream stream, Frame& frame);
  kiln_device bind_to_launch(Args args, Stream stream, Frame& frame);
  OnDevice& entry_for(kiln_device id, const Frame& frame);
  Resolved resolve(OnDevice& entry, const kiln_call_options& options, Frame& frame);
  Resolved resolve_to_launch(OnDevice& entry, Args args, const kiln_call_options& options, Frame& frame);
  Resolved resolve_to_prepare(Args args, Frame& frame);
  Resolved resolve_to_launch(Args args, const kiln_call_options& options, Frame& frame);
  OnDevice& specialize(kiln_device id, const Frame& frame);
  Specialization specialization_for(const Destination& destination, const Frame& frame) const;
  const Kernels& load(const Resolved& resolved, const Frame& call);
  void queue_to_load(const Resolved& resolved, const Frame& frame);
  const Kernels& load_for_call(const Resolved& resolved, const Frame& call);
  KernelRequest request(const Resolved& resolved, const Frame& call) const;
  const Kernels& make_ready(const Resolved& resolved, Frame& frame);
  void launch(const Resolved& resolved, Args args, const kiln_call_options& options, Frame& frame);
  void launch_stand_in(const Resolved& resolved, Args args, const kiln_call_options& options, Frame& frame);
  void call_watched(Args args, const kiln_call_options& options);
  void call_unwatched(Args args, const kiln_call_options& options);
  std::string precompile_command(const Target& target, const Frame& call) const;

  void check_workspace_for(Args args, std::int64_t needed, const kiln_call_options& options) const;
  // Null if the module has no fresh seed, or the call gives one.
  const FreshSeed* missing_seed(Args args) const;
  void call_within(const Partition& partition, const Resolved& usual, Args args,
                   const kiln_call_options& options, Frame& frame);

  void complete_key_on(kiln_device id, Frame& frame);

  // These are for plans that call other modules. Each of those has in turn the workspace after this one's
  // regions.
  template <class Visit>
  void for_each_inner_call(Args args, const Resolved& resolved, const Frame& frame, const Visit& visit) const;
  std::int64_t whole_workspace(Args args, const Resolved& resolved, const Frame& frame) const;
  void check_to_launch(Args args, const kiln_call_options& options);
  kiln_call_options ready_inner_calls(Args args, const Resolved& resolved, const kiln_call_options& options,
                                      const Frame& frame) const;
  void call_with_inner_calls(Args args, const Resolved& resolved, const kiln_call_options& options,
                             Frame& frame);

  std::atomic<Operator*> latest_ = this;
  const Module& module_;
  HotTable<OnDevice> table_;
  HotTable<int> standard_counts_{std::span<const Slot>()};
  std::vector<Operator*> callees_;
  bool is_watched_;  // by a profiler, or for its bounds
  std::unique_ptr<Recorder> recorder_;
  std::unique_ptr<StandIns> stand_ins_;  // null unless its calls may run on them
  Overrides overrides_;
  Services& services_;
  SlowMutex choosing_;
  std::map<std::tuple<std::string, int, int, std::vector<std::int64_t>>, std::shared_ptr<Specialization>>
      elsewhere_;
};

}  // namespace kiln::core
