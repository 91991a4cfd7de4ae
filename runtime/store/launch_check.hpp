// Whether a kernel can be launched on its target, as far as that is known with no call and no device.
#pragma once

#include "cache/entry.hpp"
#include "runtime/compile/resources.hpp"
#include "runtime/module/launch_plan.hpp"
#include "runtime/store/kernel_request.hpp"

namespace kiln::core {

// Throws if an extent or a size that no call can change is past the target's limit.
void check_fixed_launches(const KernelRequest& request);

// The same, and also if the binary lacks an entry, or has one that does not fit its launch. The binary may be
// for one of the target's substitutes.
void check_launchable(const KernelRequest& request, const Entry& entry);

// Throws if the kernel needs more than the target has for such a block.
void check_fit(const KernelResources& kernel, const CheckedGeometry& launch, const Target& target);

}  // namespace kiln::core
