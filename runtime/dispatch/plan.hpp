#pragma once

#include <atomic>
#include <map>
#include <string>
#include <vector>

#include "runtime/device/device.hpp"
#include "runtime/dispatch/hot_table.hpp"
#include "runtime/dispatch/inner_call.hpp"
#include "runtime/dispatch/map_plan.hpp"
#include "runtime/dispatch/parameters.hpp"
#include "runtime/dispatch/row_reader.hpp"
#include "runtime/dispatch/schedule.hpp"
#include "runtime/dispatch/tuned_index.hpp"

namespace kiln::core {

// One variant with everything that is compiled in decided. Its own schedule is for the whole device.
struct Plan : Schedule {
  Plan(const Module& module, const Variant& variant, const Target& target, const Frame& known);

  [[gnu::always_inline]] bool takes(Frame& frame) const { return when.empty() || when.run(frame) == nullptr; }

  // The schedule for a context that has less, which is made when it is first needed.
  const Schedule& for_any_context(const Target& target);

  std::atomic<const Kernels*> kernels = nullptr;  // one a launch, once loaded
  Program when;
  std::vector<MapPlan> maps;
  std::vector<InnerCall> calls;

  const Variant& variant;
  std::vector<std::int64_t> compiled_in;  // the frame's named slots
  SlowMutex loading;

  // The processes that are loading it in the background, for a warm-up and for a call that took a stand-in.
  std::atomic<int> queued_in = 0;
  std::atomic<int> missed_in = 0;

 private:
  std::unique_ptr<const Schedule> flexible_;
  std::atomic<const Schedule*> published_flexible_ = nullptr;
};

// A host that a bundle is built for may not have the vendors' libraries that this one has.
enum class VendorLibraries : std::uint8_t { kAtHand, kNone };

// A module on one target, with one set of types and specialised values: the variants that may run, in order.
class Specialization {
 public:
  struct Tuned {
    Plan* plan;
    const TunedChoice* choice;
  };

  // `call` is a frame that bind_call filled. `tuned` has the rows with its key.
  Specialization(const Module& module, const Overrides& overrides, const Target& target, int multiprocessors,
                 const Frame& call, std::span<const TunedChoice* const> tuned);

  // A tuned row's plan, else the first whose `when` holds. Those with a cost are tried in the place of their
  // first, from the cheapest on. Throws, with each variant's reason, if there is none.
  [[gnu::always_inline]] Plan& choose(Frame& frame, VendorLibraries libraries = VendorLibraries::kAtHand) {
    if (const Tuned* tuned = find_tuned(frame, libraries)) return *tuned->plan;
    for (const auto& plan : plans_) {
      if (plan.get() == first_costed_) {
        if (Plan* cheapest = ranking_->choose(frame)) return *cheapest;
      } else if (plan->takes(frame)) {
        return *plan;
      }
    }
    fail_to_choose();
  }

  // Likewise, among those whose clusters fit in that partition.
  Plan& choose_within(const Partition& partition, Frame& frame);

  [[gnu::always_inline]] const Tuned* find_tuned(Frame& frame, VendorLibraries libraries) const {
    return index_ ? index_->find(
                        frame,
                        [&](const Tuned& tuned) {
                          return tuned.choice->conditions_hold(frame) && tuned.plan->takes(frame) &&
                                 (libraries == VendorLibraries::kAtHand || !tuned.plan->variant.is_library());
                        })
                  : nullptr;
  }

 private:
  // The variants that have a cost. They are ranked, each with its cheapest parameters, once for each set of
  // the sizes that their costs read.
  class Ranking {
   public:
    struct Costed {
      const Variant& variant;
      Frame known;
      Candidates candidates;
    };

    Ranking(const Module& module, std::vector<Costed> costed, Target target);

    // The cheapest that takes the call, or null.
    Plan* choose(Frame& call);

   private:
    using Ranked = std::vector<Plan*>;

    const Ranked& rank(const Frame& call);

    const Module& module_;
    Target target_;
    std::vector<Costed> costed_;
    Program sizes_;
    std::vector<Slot> size_slots_;
    std::unique_ptr<HotTable<Ranked>> ranked_;
    SlowMutex mutex_;
    std::map<Overrides, std::unique_ptr<Plan>> plans_;
  };

  void add_tuned(const Module& module, const Target& target, const Frame& call, Frame& known,
                 std::span<const TunedChoice* const> tuned);
  [[noreturn]] void fail_to_choose() const;

  std::unique_ptr<TunedIndex<Tuned>> index_;  // null with no rows
  std::vector<std::unique_ptr<Plan>> plans_;
  std::unique_ptr<Ranking> ranking_;  // null with no costs
  const Plan* first_costed_ = nullptr;
  std::map<Overrides, std::unique_ptr<Plan>> tuned_plans_;
  std::string reasons_;
};

// Why the variant that `choice` names cannot run that call with those parameters; empty if it can.
std::string why_not(const Module& module, const Overrides& choice, const Target& target, const Frame& call,
                    int multiprocessors = 0);

// Whether it can, and meets the variant's `worth_tuning` too.
bool is_worth_tuning(const Module& module, const Overrides& choice, const Target& target, int multiprocessors,
                     const Frame& call);

// Empty if the variant has no `cost`, or cannot run there.
std::optional<std::int64_t> cost_of(const Module& module, const Overrides& choice, const Target& target,
                                    int multiprocessors, const Frame& call);

// The variant and all its parameters.
Overrides choice_of(const Plan& plan);

// Throws unless the choice can run that call. For tools that try many, which an Operator would keep for good.
std::unique_ptr<Plan> plan_for(const Module& module, const Overrides& choice, const Target& target,
                               int multiprocessors, const Frame& call);

// The frame to render a plan with.
Frame compile_time_frame(const Plan& plan);

}  // namespace kiln::core
