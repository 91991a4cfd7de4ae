#include "runtime/python/xla_target.hpp"

#include <map>
#include <mutex>
#include <tuple>

namespace kiln::python {
namespace {

kiln_call_options options_for(const XlaCall& call, std::size_t workspace_bytes) {
  kiln_call_options options{sizeof(options), call.stream, nullptr, workspace_bytes};
  if (workspace_bytes == 0) return options;
  // XLA promises less alignment than a workspace needs.
  std::size_t room = workspace_bytes + kWorkspaceAlignment;
  void* address = call.allocate(room);
  if (address == nullptr)
    fail_call(KILN_OUT_OF_MEMORY, "there is no room for a workspace of " + std::to_string(room) + " bytes");
  options.workspace = std::align(kWorkspaceAlignment, workspace_bytes, address, room);
  return options;
}

class DiscoLayer {
 public:
  DiscoLayer(kiln_runtime* runtime, Psi psi, bool is_transposed)
      : runtime_(runtime), psi_(std::move(psi)), is_transposed_(is_transposed) {}

  void run(const XlaCall& call) {
    const auto tensor = [&](std::size_t i) {
      return i < call.args.size() && call.args[i].kind == KILN_ARG_TENSOR ? call.args[i].value.tensor
                                                                          : nullptr;
    };
    const kiln_disco_layer_call layer{sizeof(layer), is_transposed_ ? 1 : 0,
                                      tensor(0),     tensor(1),
                                      tensor(2),     tensor(3),
                                      tensor(4),     tensor(5),
                                      tensor(6),     tensor(7)};
    if (layer.input == nullptr) fail_call(KILN_INVALID_ARGUMENT, "a layer needs 'input'");
    const kiln_disco_plan* plan = plan_for(call.device, layer.input->dtype);
    std::size_t bytes = 0;
    detail::check(kiln_disco_layer_workspace(plan, &layer, &bytes));
    const kiln_call_options options = options_for(call, bytes);
    detail::check(kiln_disco_layer(plan, &layer, &options));
  }

 private:
  const kiln_disco_plan* plan_for(kiln_device device, kiln_dtype dtype) {
    const std::scoped_lock lock(planning_);
    std::shared_ptr<kiln_disco_plan>& known = plans_[{device.type, device.index, dtype.code, dtype.bits}];
    if (!known) {
      const kiln_disco_plan_options options{sizeof(options), device, dtype, 0, nullptr};
      kiln_disco_plan* plan = nullptr;
      detail::check(kiln_disco_plan_create(runtime_, psi_.get(), &options, &plan));
      known.reset(plan, kiln_disco_plan_destroy);
    }
    return known.get();
  }

  kiln_runtime* runtime_;
  Psi psi_;
  bool is_transposed_;
  std::mutex planning_;
  std::map<std::tuple<int, int, int, int>, std::shared_ptr<kiln_disco_plan>> plans_;
};

}  // namespace

XlaTarget module_target(const Op& op) {
  return [handle = op.handle(), may_need_workspace = op.may_need_workspace()](const XlaCall& call) {
    kiln_call_info info{sizeof(info), nullptr, 0};
    if (may_need_workspace) detail::check(kiln_op_query(handle, call.args.data(), call.args.size(), &info));
    const kiln_call_options options = options_for(call, info.workspace_bytes);
    detail::check(kiln_op_call(handle, call.args.data(), call.args.size(), &options));
  };
}

XlaTarget disco_layer_target(kiln_runtime* runtime, Psi psi, bool is_transposed) {
  return std::bind_front(&DiscoLayer::run,
                         std::make_shared<DiscoLayer>(runtime, std::move(psi), is_transposed));
}

}  // namespace kiln::python
