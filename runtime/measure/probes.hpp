// The tools' own kernels, from tools/probes. They are no part of a recorded workload.
#pragma once

#include "runtime/dispatch/runtime.hpp"
#include "runtime/measure/timing.hpp"

namespace kiln::core {

// What a device was measured to do at best.
struct Roofline {
  double launch_seconds = 0;  // of a kernel that does next to nothing
  double bytes_per_second = 0;
  double flops_per_second = 0;  // in f32, without matrix instructions
};

class Probes {
 public:
  struct Mismatches {
    std::uint64_t count = 0;
    std::uint64_t first = UINT64_MAX;
  };

  // One for each runtime.
  Probes(Runtime& runtime, Device& device);

  // The time to read one tensor once, going round the copies; 0 if there is nothing to read.
  double read_seconds(const Rotation& rotation, std::size_t position, std::size_t bytes) const;

  Roofline roofline() const;

  // The elements that are not within `absolute + relative * |wanted|`. The type is a float, or u8.
  Mismatches compare(const char* got, const char* wanted, std::size_t bytes, const DType& dtype,
                     double absolute = 0, double relative = 0) const;

 private:
  Device& device_;
  Operator& read_floor_;
  Operator& multiply_add_;
  Operator& compare_;
  DeviceMemory scratch_;
};

}  // namespace kiln::core
