#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/base/error.hpp"
#include "runtime/dispatch/schedule.hpp"

namespace kiln::core {

// A call that was checked and resolved once, so that only its launches are left. It needs nothing of the
// runtime that made it. Its parameters point into its own frame, so it stays where it was made.
struct BoundCall {
  struct Launch {
    const Kernel* kernel;
    Geometry<std::uint32_t> geometry;
    std::vector<void*> parameters;
  };

  // One that the caller did not give, and that each launch draws.
  struct Seed {
    Slot slot;
    std::string name;
    bool may_be_captured;
  };

  // A step that calls another module.
  struct Inner {
    std::size_t launches_before;
    std::unique_ptr<BoundCall> call;
  };

  BoundCall() = default;
  BoundCall(const BoundCall&) = delete;
  BoundCall& operator=(const BoundCall&) = delete;

  void launch(Stream stream) const try {
    if (seed || !inner.empty()) [[unlikely]]
      return launch_from_a_copy(stream, nullptr);
    for (const Launch& each : launches) {
      const Partition* less =
          each.kernel->launch_unless(assumes_whole_device, each.geometry, each.parameters.data(), stream);
      if (less != nullptr) [[unlikely]]
        return launch_from_a_copy(stream, less);
    }
  } catch (const Error& error) {
    fail_in(module_name, error);
  }

  std::vector<Launch> launches;
  bool assumes_whole_device = false;
  std::optional<Seed> seed;
  std::vector<Inner> inner;
  std::string module_name;

  // These are set unless there is nothing to launch.
  Device* device = nullptr;
  const Kernels* kernels = nullptr;
  std::unique_ptr<const Schedule> for_whole_device;
  std::unique_ptr<const Schedule> for_any_context;
  kiln_call_options workspace{};
  Frame frame{};

 private:
  // Several threads may launch at once, so a launch that changes the frame has its own.
  void launch_from_a_copy(Stream stream, const Partition* less) const;
};

}  // namespace kiln::core
