// Lays an attention problem out as an engine would, and runs it on one variant.
#pragma once

#include <kiln/ops/attention.hpp>
#include <list>

#include "tests/kernels/attention_reference.hpp"

namespace kiln::test {

enum class CacheForm : std::uint8_t { kPaged, kPacked, kDense };

struct Lengths {
  int queries, keys;
};

// The types, the page size, the parameters and invariance select the kernel, with the problem's head sizes,
// its cap and its slopes.
struct AttentionSetup {
  DType type = bf16;
  DType cache_type = type;
  CacheForm form = CacheForm::kPaged;
  int page_rows = 16;
  bool heads_first = false;  // within a page
  int padding = 0;           // Sequence b has b times so many rows before its keys.
  Gaps gaps{};               // around each head
  int max_q_len = 0;
  bool batch_invariant = false;
  std::vector<kiln_param> params{};
};

// Keys and values lie side by side in one cache. Every slot that no query sees holds NaN, every entry of the
// table that leads only to such slots is wild, and the outputs are poisoned.
class AttentionTensors {
 public:
  AttentionTensors(Device device, const AttentionProblem& problem, const AttentionSetup& setup);
  AttentionTensors(const AttentionTensors&) = delete;
  AttentionTensors& operator=(const AttentionTensors&) = delete;

  std::vector<Arg> args() const;
  AttentionResults results() const;

  // A packed tensor that lasts as long as this does.
  const Tensor& add(DType dtype, const Numbers& values, const Dims& shape);

  AttentionOptions options;

 private:
  void add_queries();
  void add_cache();
  std::vector<Numbers> slots_of_keys(std::int64_t& pages, std::int64_t& page_rows);

  Device device_;
  const AttentionProblem& problem_;
  AttentionSetup setup_;
  std::list<Matrix> memory_;
  std::list<Tensor> views_;
  const Tensor *q_ = nullptr, *q_latent_ = nullptr, *k_ = nullptr, *v_ = nullptr, *out_ = nullptr;
  const Matrix *out_rows_ = nullptr, *lse_rows_ = nullptr;
};

class AttentionFixture : public OnDevice {
 protected:
  void SetUp() override;

  bool on_tensor_cores() const { return GetParam().variant != "portable"; }

  // Adds sequences of random numbers, which the setup's types hold exactly.
  AttentionProblem drawn(AttentionProblem problem, const std::vector<Lengths>& lengths,
                         const AttentionSetup& setup = {});

  // The workspace starts poisoned, and has a guard after it.
  void call(const std::string& module, Args args, const AttentionSetup& setup = {});
  AttentionResults run(const AttentionProblem& problem, const AttentionSetup& setup = {});

  static void expect_near(const AttentionResults& got, const AttentionResults& wanted, DType type);
  void check(const AttentionProblem& problem, const AttentionSetup& setup = {});

  std::mt19937_64 random{25};
};

// Each variant on each device that can run or emulate it.
std::vector<Place> attention_places();

}  // namespace kiln::test
