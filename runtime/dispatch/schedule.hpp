#pragma once

#include <vector>

#include "runtime/device/device.hpp"
#include "runtime/module/launch_plan.hpp"

namespace kiln::core {

// A variant's launches, with what is left to each call flattened. It needs nothing of the module.
struct Schedule {
  // With kVariesWithDevice in `open` it serves any context, and otherwise the one in `known`.
  Schedule(const Variant& variant, const Target& target, const Frame& known, unsigned open);

  // Runs the program of one that serves any context.
  void fit(const Partition& partition, Frame& frame) const;

  // Calls `visit(step, geometry, parameters)` for each step that has blocks, while it returns true. Every
  // step is checked before any is visited.
  template <class Visit>
  [[gnu::always_inline]] void for_each_launch(Frame& frame, const Visit& visit) const {
    const LaunchPlan* const first = launches.data();
    const LaunchPlan* const end = first + launches.size();
    CheckedGeometry geometry;
    for (const LaunchPlan* later = first + 1; later != end; ++later) later->fill(frame, geometry);
    std::size_t step = 0;
    for (const LaunchPlan* each = first; each != end; ++each, ++step) {
      each->fill(frame, geometry);
      if (geometry.is_empty()) [[unlikely]]
        continue;
      std::array<void*, kMaxPassed> parameters;
      std::size_t count = 0;
      for (const Slot slot : each->parameters()) parameters[count++] = &frame[slot];
      if (!visit(step, geometry, std::span(parameters.data(), count))) return;
    }
  }

  // Once the program has run. `ready` gives the kernels, and is not called if there is nothing to launch. If
  // the stream's context has less than this assumes, nothing is launched, and what it has is returned.
  template <class Ready>
  [[gnu::always_inline]] const Partition* launch(Frame& frame, Stream stream, const Ready& ready) const {
    const Kernels* kernels = nullptr;
    const Partition* less = nullptr;
    for_each_launch(
        frame, [&](std::size_t step, const CheckedGeometry& geometry, std::span<void*> parameters) {
          if (kernels == nullptr) kernels = &ready();
          less = (*kernels)[step]->launch_unless(assumes_whole_device, geometry, parameters.data(), stream);
          return less == nullptr;
        });
    return less;
  }

  // For a variant that also calls other modules: `make` gets each of the `calls`, in its place among the
  // launches. These are planned for the whole device, since the calls before them cannot be taken back.
  template <class Calls, class Ready, class Make>
  void launch_among(const Calls& calls, Frame& frame, Stream stream, const Ready& ready,
                    const Make& make) const {
    auto next = calls.begin();
    const auto make_calls_before = [&](std::size_t step) {
      for (; next != calls.end() && next->launches_before <= step; ++next) make(*next);
    };
    if (!launches.empty()) {
      for_each_launch(frame,
                      [&](std::size_t step, const CheckedGeometry& geometry, std::span<void*> parameters) {
                        const Kernels& kernels = ready();
                        make_calls_before(step);
                        kernels[step]->launch(geometry, parameters.data(), stream);
                        return true;
                      });
    }
    make_calls_before(launches.size());
  }

  Program program;  // computes all that the members below read
  Operand workspace_bytes;
  std::vector<LaunchPlan> launches;
  std::uint32_t fixed_cluster = 1;  // the most blocks that a context must be able to run as one cluster
  bool assumes_whole_device = false;
};

}  // namespace kiln::core
