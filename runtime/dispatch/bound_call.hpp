#pragma once

#include <string>
#include <vector>

#include "runtime/base/error.hpp"
#include "runtime/device/device.hpp"
#include "runtime/module/expression.hpp"

namespace kiln::core {

// A call that was checked and resolved once, so that only its launches are left. It needs nothing of the
// runtime that made it. Its parameters point into its own frame, so it stays where it was made.
struct BoundCall {
  struct Launch {
    const Kernel* kernel;
    Geometry<std::uint32_t> geometry;
    std::vector<void*> parameters;
  };

  BoundCall() = default;
  BoundCall(const BoundCall&) = delete;
  BoundCall& operator=(const BoundCall&) = delete;

  void launch(Stream stream) const try {
    for (const Launch& each : launches) each.kernel->launch(each.geometry, each.parameters.data(), stream);
  } catch (const Error& error) {
    fail_in(module_name, error);
  }

  std::vector<Launch> launches;
  std::string module_name;
  Frame frame{};
};

}  // namespace kiln::core
