// The C entry points of kiln/disco.h.
#include "runtime/api/boundary.hpp"
#include "runtime/ops/disco/layer.hpp"
#include "runtime/ops/disco/psi.hpp"

namespace {

using namespace kiln::core;

const disco::Plan& plan_of(const kiln_disco_plan* plan) {
  return *reinterpret_cast<const disco::Plan*>(non_null(plan, "plan"));
}

}  // namespace

kiln_status kiln_disco_psi_create(const kiln_disco_filter* filter, const kiln_disco_psi** psi) {
  return guarded([&] {
    non_null(psi, "psi");
    *psi = new disco::BuiltPsi(read_sized(non_null(filter, "filter")));
  });
}

void kiln_disco_psi_destroy(const kiln_disco_psi* psi) { delete static_cast<const disco::BuiltPsi*>(psi); }

kiln_status kiln_disco_plan_create(kiln_runtime* runtime, const kiln_disco_psi* psi,
                                   const kiln_disco_plan_options* options, kiln_disco_plan** plan) {
  return guarded([&] {
    non_null(plan, "plan");
    *plan = reinterpret_cast<kiln_disco_plan*>(new disco::Plan(
        unwrap(runtime), read_sized(non_null(psi, "psi")), read_sized(non_null(options, "options"))));
  });
}

void kiln_disco_plan_destroy(kiln_disco_plan* plan) { delete reinterpret_cast<disco::Plan*>(plan); }

kiln_status kiln_disco_contract(const kiln_disco_plan* plan, const kiln_tensor* x, const kiln_tensor* y,
                                const kiln_call_options* options) {
  return guarded([&] { plan_of(plan).contract(*non_null(x, "x"), *non_null(y, "y"), read_sized(options)); });
}

kiln_status kiln_disco_contract_adjoint(const kiln_disco_plan* plan, const kiln_tensor* grad_y,
                                        const kiln_tensor* grad_x, const kiln_call_options* options) {
  return guarded([&] {
    plan_of(plan).contract_adjoint(*non_null(grad_y, "grad_y"), *non_null(grad_x, "grad_x"),
                                   read_sized(options));
  });
}

kiln_status kiln_disco_plan_args(const kiln_disco_plan* plan, int32_t adjoint, const kiln_arg** args,
                                 size_t* count) {
  return guarded([&] {
    const disco::Contractions& both = *plan_of(plan).given;
    const std::span table = (adjoint != 0 ? both.adjoint : both.forward).table_args();
    *non_null(args, "args") = table.data();
    *non_null(count, "count") = table.size();
  });
}

kiln_status kiln_disco_layer_workspace(const kiln_disco_plan* plan, const kiln_disco_layer_call* call,
                                       size_t* bytes) {
  return guarded([&] {
    *non_null(bytes, "bytes") = layer_workspace_bytes(plan_of(plan), read_sized(non_null(call, "call")));
  });
}

kiln_status kiln_disco_layer(const kiln_disco_plan* plan, const kiln_disco_layer_call* call,
                             const kiln_call_options* options) {
  return guarded([&] { run_layer(plan_of(plan), read_sized(non_null(call, "call")), read_sized(options)); });
}
