// Runs both directions of HSTU attention on one variant.
#pragma once

#include <kiln/ops/hstu.hpp>

#include "tests/kernels/hstu_reference.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::test {

// What random problems are made from. Types, heads, sizes and which tables there are select the kernel.
struct HstuShape {
  Integers lengths{0, 1, 150, 0, 64, 33};
  std::int64_t heads = 2, qk_size = 32, v_size = 32;
  int buckets = 40, positions = 100;  // 0 for no such table
  TimeRule time{};
  std::int64_t longest_pause = 1500;
  Integers targets{};
  int window = 0, context = 0;
  bool causal = true;
};

// How a problem is given to the kernels.
struct HstuSetup {
  DType type = bf16;
  DType table_type = f32;
  DType index_type = i64;
  Gaps gaps{};  // after each head
  std::vector<kiln_param> params{};
};

// A problem's inputs on a device, and poisoned outputs.
class HstuTensors {
 public:
  // With `last_queries`, the problem's q has only so many rows a sequence.
  HstuTensors(Device device, const HstuProblem& problem, const HstuSetup& setup, int last_queries = 0);

  HstuInputs inputs() const;
  HstuOutput output() const { return {tensors_.at("out"), last_queries_}; }
  HstuGradients gradients() const;
  Numbers read(const std::string& name) const;

 private:
  void add_heads(const std::string& name, Matrix rows);
  void add_table(const std::string& name, const Numbers& weights, DType dtype);
  void add_integers(const std::string& name, const Integers& values, DType dtype, const Dims& shape);
  const Tensor* find(const std::string& name) const;

  Device device_;
  const HstuProblem& problem_;
  int last_queries_;
  std::map<std::string, Matrix> matrices_;
  std::vector<Buffer> integers_;
  std::map<std::string, Tensor> tensors_;
};

class HstuFixture : public OnDevice {
 protected:
  void SetUp() override;

  bool on_tensor_cores() const { return GetParam().variant != "portable"; }

  // Every value is exact in bf16 and in f16.
  HstuProblem random_problem(const HstuShape& shape);

  Numbers forward(const HstuProblem& problem, const HstuSetup& setup = {}, int last_queries = 0);
  HstuResults backward(const HstuProblem& problem, const HstuSetup& setup = {});
  HstuResults both_ways(const HstuProblem& problem, const HstuSetup& setup = {});

  void expect_results(const HstuProblem& problem, const HstuSetup& setup, const HstuResults& wanted);
  void check_problem(const HstuProblem& problem, const HstuSetup& setup = {});
  void check(const HstuShape& shape, const HstuSetup& setup = {}) {
    check_problem(random_problem(shape), setup);
  }

  std::mt19937_64 random{8};

 private:
  void call(const std::string& module, Args args, const HstuSetup& setup);
};

// Each variant on each device that can run or emulate it.
std::vector<Place> hstu_places();

}  // namespace kiln::test
