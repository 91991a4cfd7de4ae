#pragma once

#include "runtime/dispatch/operator.hpp"

namespace kiln::core {

// What KILN_JIT=background does for one operator. A call whose kernel is not at hand has it compiled in the
// background, and runs on a stand-in: the module's generic form, or else a neighbour, which is the module's
// kernel for another variant or other parameters. Thread-safe.
class StandIns {
 public:
  using Args = Operator::Args;

  // Not where the caller has named a kernel, nor where ranks must all run the same one.
  static bool can_serve(const Module& module, const Overrides& overrides, const Settings& settings);

  StandIns(Operator& op, Operator* generic);

  // Both return whether they have launched the call. If not, it is to load its own kernel, or wait for that.
  bool serve_before_choosing(kiln_device id, Args args, const kiln_call_options& options, const Frame& call);
  bool serve(const Operator::Resolved& own, Args args, const kiln_call_options& options, Frame& call);

  // Does what the first calls on the generic form would otherwise wait for, such as reading its headers. It
  // loads and compiles nothing.
  void rehearse(kiln_device device);

  // That of the generic form. A neighbour is used only if it needs no more than the caller has.
  std::size_t workspace_bytes(Args args, const Frame& call) const;

 private:
  using Reach = KernelStore::Reach;

  bool is_allowed(Device& device, Stream stream, const Frame& call) const;
  bool load_if_at_hand(Operator& op, const Operator::Resolved& resolved, const Frame& call, Reach reach);
  static void load_in_turn(Operator& op, const Operator::Resolved& resolved, const Frame& call);
  void load_in_background(Operator& op, const Operator::Resolved& resolved, const Frame& call);
  void run_in_background(std::function<void()> work);
  bool serve_on_generic(Args args, const kiln_call_options& options, Reach reach);
  bool serve_on_neighbour(const Operator::Resolved& own, Args args, const kiln_call_options& options,
                          Frame call);
  std::vector<Overrides> choices_near(const Plan& own, const Target& target) const;
  Plan* find_neighbour(const Operator::Resolved& own, const Frame& call);

  Operator& op_;
  Operator* generic_;
  Services& services_;
  HotTable<std::atomic<int>> choosing_in_;  // the process that is choosing for that key
  Mutex mutex_;
  std::map<const Plan*, std::vector<std::unique_ptr<Plan>>>
      neighbours_;  // those that are loaded, for each plan
};

}  // namespace kiln::core
