#pragma once

#include "runtime/device/device.hpp"
#include "runtime/module/module.hpp"

namespace kiln::core {

// One tensor map, with what does not vary with the call worked out beforehand.
class MapPlan {
 public:
  // Throws if the box or the swizzle is not one that the hardware has.
  MapPlan(const TensorMap& map, const Module& module, const Frame& known);

  // Into the map's slots, which are zeros for a tensor that was left out. Throws if the tensor's layout
  // cannot be mapped.
  void encode(Device& device, Frame& frame) const;

 private:
  void encode_anew(Device& device, Frame& frame) const;

  const TensorMap& map_;
  std::int64_t serial_;  // which, unlike its address, no later plan has
  MappedTensor fixed_;
};

}  // namespace kiln::core
