// The convolution layer and its transpose, as sequences of calls to modules.
#pragma once

#include "runtime/ops/disco/plan.hpp"

namespace kiln::core::disco {

// Both throw, before anything is queued, if the tensors do not fit the plan or each other.
std::size_t layer_workspace_bytes(const Plan& plan, const kiln_disco_layer_call& call);
void run_layer(const Plan& plan, const kiln_disco_layer_call& call, const kiln_call_options& options);

}  // namespace kiln::core::disco
