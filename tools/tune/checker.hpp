#pragma once

#include "tools/measure/probes.hpp"

namespace kiln::core {

// Holds candidates to what a reference makes of one call. Outputs and workspace are poisoned before each run,
// and every tensor lies between margins that must stay as they were.
class Checker {
 public:
  struct Mistake {
    std::string what;
    bool is_stray_write = false;  // after which no memory can be trusted
  };

  Checker(const PackedCall& call, Device& device, const Probes& probes, RandomInputs& inputs);

  Operator::Args args() const { return call_.args(); }

  // Throws if the reference itself writes where it must not, or leaves nothing to compare.
  void learn_from(Operator& reference);

  std::optional<Mistake> check(Operator& candidate) const;

 private:
  struct Tensor {
    const Argument& argument;
    Layout layout;
    char* data;
    DeviceMemory before;      // with its margins
    DeviceMemory expected{};  // if it is written
    double tolerance = 0;
    double typical_size = 0;
  };

  void poison(char* memory, std::size_t bytes, const DType& dtype) const;
  std::optional<Mistake> run(Operator& op) const;
  std::optional<Mistake> mistake_in(const Tensor& output) const;
  std::optional<double> typical_size(const Tensor& output) const;
  std::string element(const char* memory, std::size_t index, const DType& dtype) const;

  Device& device_;
  const Probes& probes_;
  OwnedCall call_;
  std::vector<Tensor> tensors_;
};

// How far an element may be from the reference's, as a share of its size plus the output's typical size.
double tolerance_for(const PackedCall& call, std::size_t output);

}  // namespace kiln::core
