// The arguments of a step that calls another module.
#pragma once

#include "runtime/module/module.hpp"

namespace kiln::core {

// With all that does not vary with the call worked out.
InnerCall folded(InnerCall call, const Frame& known);

// It allocates nothing. It points into itself and into the caller's arguments, so it stays where it is made.
class InnerArgs {
 public:
  // `frame` is the caller's, bound to `own`. With no workspace in it, the regions get addresses that are only
  // fit to be checked.
  InnerArgs(const InnerCall& call, const Module& caller, std::span<const kiln_arg> own, const Frame& frame,
            kiln_device device);
  InnerArgs(const InnerArgs&) = delete;
  InnerArgs& operator=(const InnerArgs&) = delete;

  std::span<const kiln_arg> args() const { return {args_.data(), count_}; }

 private:
  struct RegionView {
    kiln_tensor tensor;
    std::array<std::int64_t, KILN_MAX_RANK> shape;
  };

  kiln_arg view_region(const CallArgument& given, const Frame& frame, kiln_device device);

  std::array<kiln_arg, kMaxPassed> args_;
  std::size_t count_ = 0;
  std::array<RegionView, kMaxRegionsPassed> regions_;
  std::size_t regions_used_ = 0;
};

}  // namespace kiln::core
