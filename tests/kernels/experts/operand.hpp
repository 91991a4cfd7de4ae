// Tensors that remember their numbers, and the references in f64 that the experts' tests share.
#pragma once

#include <optional>

#include "tests/support/gating.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::test {

// A tensor with guards around it, and `gap` elements after each row and each matrix. Those hold 0xff, which
// is a NaN or -1.
class Operand : public GuardedTensor {
 public:
  // Every element starts as 0xff too.
  Operand(Device device, DType dtype, const Dims& shape, std::int64_t gap = 0);
  Operand(Device device, DType dtype, const Dims& shape, const Numbers& values, std::int64_t gap = 0);

  std::int64_t size() const { return std::ssize(values_); }

  // What was last written, as the type holds it.
  const Numbers& values() const { return values_; }

  // These keep the address, so that a captured call sees the change.
  void write(const Numbers& values);
  void fill(double value) { write(Numbers(size(), value)); }
  void fill_row(std::int64_t row, double value);

  // All is zero but the given elements, which are counted as in a packed tensor.
  void write_only(const std::map<std::int64_t, double>& elements);

  Numbers read() const { return decoded(read_bytes(), dtype()); }

  Tensor flat() const { return {data(), device(), dtype(), {size()}}; }

 private:
  std::int64_t columns() const { return shape()[shape().size() - 1]; }

  Numbers values_;
};

inline const Tensor* if_present(const std::unique_ptr<Operand>& operand) { return operand.get(); }

template <class Made, class... Arguments>
Made& create(std::unique_ptr<Made>& holder, Arguments&&... arguments) {
  holder = std::make_unique<Made>(std::forward<Arguments>(arguments)...);
  return *holder;
}

inline std::span<const double> row_in(const Numbers& matrix, std::int64_t row, std::int64_t columns) {
  return std::span(matrix).subspan(row * columns, columns);
}

Numbers uniform_numbers(std::mt19937_64& random, std::size_t count, double lowest, double highest);

// The 8-bit float that the device's matrix instructions take.
DType fp8_on(Device device);

enum class Scaling : std::uint8_t { kNone, kTensor, kRows, kBlocks };

// A random matrix or stack of them, with its scales.
struct ScaledOperand {
  struct Form {
    DType dtype;
    Scaling scaling = Scaling::kNone;
    double deviation = 1;           // of the scaled elements, roughly
    std::int64_t block_rows = 128;  // that share a block scale
    bool has_halves = false;        // each half of the rows then has its own block scales
    std::int64_t gap = 0;
  };

  ScaledOperand(Device device, const Dims& shape, const Form& form, std::mt19937_64& random);

  Operand stored;
  std::unique_ptr<Operand> scales;
  Numbers dense;  // each element times its scale
};

// A value, and the error that it is allowed.
struct Estimate {
  double value;
  double slack;
};

// The slack is that share of the terms' norm.
Estimate dot_product(std::span<const double> a, std::span<const double> w, double share);

// The share that summing so many products of that type may lose.
double share_lost(DType dtype, std::int64_t terms);

// One output of a row, where `sum_for` gives the sum for a row of the n in w, with its bias.
Estimate gated_estimate(const Gating& gating, std::int64_t column, std::int64_t n,
                        const std::function<Estimate(std::int64_t)>& sum_for);

// Every number below `count`, or a sample of them if they would take over about 20 million terms.
std::vector<std::int64_t> places_to_check(std::int64_t count, std::int64_t terms_each);

// Runs a call with a workspace full of NaN, and fails the test if it writes beyond the size that it asked
// for.
void run_with_workspace(const Op& op, Args args, Device device);

// Captures a call in a graph, and binds it too. Each replay follows `change` and is followed by `check`.
void replay_with_changes(const Op& op, Args args, Device device, const std::function<void()>& change,
                         const std::function<void()>& check);

constexpr Gating kUngated{.activation = Activation::kNone, .gate = Gate::kNone};
constexpr Gating kSwiGlu{};
constexpr Gating kClampedPairs{.gate = Gate::kInterleaved, .alpha = 1.702F, .limit = 1.5F, .up_offset = 1};

enum class ResidualPlace : std::uint8_t { kNone, kApart, kInPlace };

}  // namespace kiln::test
