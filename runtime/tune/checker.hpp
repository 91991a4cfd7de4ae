#pragma once

#include "runtime/measure/probes.hpp"

namespace kiln::core {

// How far an element may be from the reference's: a share of its own size, plus one of the output's typical
// size.
struct Tolerance {
  double own = 0;
  double typical = 0;
};

Tolerance tolerance_for(const PackedCall& call, std::size_t output);

// Holds candidates to what a reference makes of one call. Outputs and workspace are poisoned before each run,
// and every tensor lies between margins that must stay as they were.
class Checker {
 public:
  struct Mistake {
    std::string what;
    bool is_stray_write = false;  // after which no memory can be trusted
  };

  // With `has_gaps`, tensors whose strides are named are not packed.
  Checker(const PackedCall& call, bool has_gaps, Device& device, const Probes& probes, RandomInputs& inputs);

  Operator::Args args() const { return call_.args(); }

  // Throws if the reference itself writes where it must not, or leaves nothing to compare.
  void learn_from(Operator& reference);

  std::optional<Mistake> check(Operator& candidate) const;

 private:
  struct Tensor {
    const Argument& argument;
    Layout layout;  // of its memory, gaps included
    char* data;
    DeviceMemory before;      // with its margins
    DeviceMemory expected{};  // if it is written
    Tolerance tolerance{};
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

}  // namespace kiln::core
