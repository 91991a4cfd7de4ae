#include "runtime/tune/screening.hpp"

#include "runtime/base/text.hpp"
#include "runtime/store/entry_metadata.hpp"
#include "runtime/store/launch_check.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kMostOfALog = 2000;
constexpr std::int64_t kTolerableSpillBytes = 512;

KernelRequest request_for(const Module& module, const Plan& plan, const Target& target) {
  return {module, plan.variant, compile_time_frame(plan), target};
}

// A compiler that was killed or held up looks like one that cannot take the source, until it is asked again.
Entry build_with_a_second_try(KernelStore& store, const KernelRequest& request,
                              const DeviceFacts& device) try {
  return store.build_for(request, device);
} catch (const Error&) {
  return store.build_for(request, device);
}

}  // namespace

void Screened::drop_if_it_spills(std::int64_t defaults_spill_bytes) {
  const std::int64_t limit = std::max(kTolerableSpillBytes, defaults_spill_bytes);
  if (!trial.is_timed() || spill_bytes <= limit) return;
  trial.outcome = Trial::Outcome::kSpills;
  trial.detail = fmt::format("it spills {} bytes of registers; the limit is {}", spill_bytes, limit);
}

Screened screen(KernelStore& store, const Module& module, const Overrides& choice, const DeviceFacts& device,
                const Frame& call) {
  Screened screened{{choice}};
  Trial::Outcome if_it_throws = Trial::Outcome::kUnfit;
  try {
    const std::unique_ptr<Plan> plan = plan_for(module, choice, device.target, device.multiprocessors, call);
    Frame frame = call;
    plan->program.run(frame);
    std::vector<CheckedGeometry> launches(plan->launches.size());
    for (std::size_t step = 0; step < launches.size(); ++step)
      plan->launches[step].fill(frame, launches[step]);

    if (!plan->variant.has_source()) return screened;

    if_it_throws = Trial::Outcome::kFailed;
    const KernelRequest request = request_for(module, *plan, device.target);
    screened.trial.key = request.key.hex();
    screened.kernel = build_with_a_second_try(store, request, device);

    if_it_throws = Trial::Outcome::kUnfit;
    const std::vector<KernelResources> kernels = resources_in(screened.kernel);
    for (std::size_t step = 0; step < launches.size(); ++step) {
      const KernelResources* kernel = find_named(kernels, plan->variant.steps[step].entry);
      if (kernel == nullptr) continue;
      check_fit(*kernel, launches[step], device.target);
      screened.spill_bytes = std::max(screened.spill_bytes, kernel->spill_bytes);
    }
  } catch (const Error& error) {
    screened.trial.outcome = if_it_throws;
    screened.trial.detail = std::string_view(error.what()).substr(0, kMostOfALog);
  }
  return screened;
}

std::string key_of(const Module& module, const Overrides& choice, const DeviceFacts& device,
                   const Frame& call) {
  if (!module.variant_named(choice.variant).has_source()) return {};
  return request_for(module, *plan_for(module, choice, device.target, device.multiprocessors, call),
                     device.target)
      .key.hex();
}

}  // namespace kiln::core
