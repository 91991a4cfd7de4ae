#pragma once

#include <random>

#include "runtime/measure/owned_call.hpp"
#include "runtime/measure/packed_call.hpp"

namespace kiln::core {

// Fills one module's inputs as their `random` says. The same calls in the same order get the same values.
class RandomInputs {
 public:
  explicit RandomInputs(Device& device) : device_(device) {}

  // Throws if the call leaves no valid values.
  void fill(const PackedCall& call, std::size_t position, char* memory);

 private:
  struct Pool {
    DeviceMemory memory;
    std::size_t bytes = 0;
  };

  std::string generate(const PackedCall& call, std::size_t position, std::size_t count, std::size_t row);

  Device& device_;
  std::mt19937_64 random_{1};
  // Values are slow to make, so tensors are filled from random places in a pool. There is one for each
  // argument, type, length of row and set of bounds.
  std::map<std::tuple<std::size_t, const DType*, std::size_t, double, double, double>, Pool> pools_;
};

}  // namespace kiln::core
