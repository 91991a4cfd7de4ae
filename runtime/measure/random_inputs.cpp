#include "runtime/measure/random_inputs.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "runtime/base/error.hpp"
#include "runtime/base/host_floats.hpp"

namespace kiln::core {
namespace {

using enum Distribution::Kind;
using Row = std::span<double>;

constexpr std::size_t kMostInAPool = 1 << 20;
// Integers pass through doubles.
constexpr double kLargestExactInteger = 0x1p53;

std::pair<double, double> range_of(const DType& dtype) {
  if (dtype.dlpack.code == KILN_BOOL) return {0, 1};
  const bool is_signed = dtype.dlpack.code == KILN_INT;
  const double count =
      std::min(std::ldexp(1.0, dtype.dlpack.bits - (is_signed ? 1 : 0)), kLargestExactInteger);
  return {is_signed ? -count : 0, count - 1};
}

std::string encode(const std::vector<double>& values, const DType& dtype) {
  if (dtype.is_float()) return encode_floats(values, dtype);
  const auto [lowest, highest] = range_of(dtype);
  std::string bytes(dtype.bytes(values.size()), '\0');
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::int64_t word = std::llround(std::clamp(values[i], lowest, highest));
    std::memcpy(&bytes[dtype.bytes(i)], &word, dtype.bytes(1));
  }
  return bytes;
}

class RowMaker {
 public:
  RowMaker(const Distribution& wanted, const DType& dtype, const Frame& call, std::mt19937_64& random)
      : wanted_(wanted),
        dtype_(dtype),
        lowest_(wanted.lowest.value(call)),
        highest_(wanted.highest.value(call)),
        longest_(wanted.longest.value(call)),
        random_(random) {
    if (lowest_ > highest_) fail(KILN_INVALID_ARGUMENT, "no value lies from {} to {}", lowest_, highest_);
    check_fits(lowest_);
    check_fits(highest_);
  }

  void fill(Row row) {
    switch (wanted_.kind) {
      case kUnstated: return dtype_.is_float() ? fill_normal(row) : void();
      case kNormal: return fill_normal(row);
      case kUniform: return fill_uniform(row);
      case kSorted: return fill_sorted(row);
      case kOffsets: return fill_offsets(row);
      case kPermutation: return fill_permutation(row);
      case kProbabilities: return fill_probabilities(row);
    }
  }

 private:
  void check_fits(double value) const {
    if (const auto [lowest, highest] = range_of(dtype_);
        !dtype_.is_float() && (value < lowest || value > highest))
      fail(KILN_INVALID_ARGUMENT, "{} does not fit in {}", value, dtype_.name);
  }

  void fill_normal(Row row) {
    std::normal_distribution<double> normal;
    for (double& value : row) value = wanted_.mean + (wanted_.deviation * normal(random_));
  }

  void fill_uniform(Row row) {
    std::uniform_real_distribution<double> unit;
    const double width = highest_ - lowest_;
    for (double& value : row)
      value = lowest_ + (dtype_.is_float() ? unit(random_) * width : std::floor(unit(random_) * (width + 1)));
  }

  void fill_sorted(Row row) {
    fill_uniform(row);
    std::ranges::sort(row);
  }

  // Random cuts, each then moved as little as keeps every step, and those still to come, short enough.
  void fill_offsets(Row row) {
    const auto most_in = [&](std::size_t steps) {
      return steps > 0 ? static_cast<double>(steps) * longest_ : 0;
    };
    if (highest_ > most_in(row.size() - 1)) {
      fail(KILN_INVALID_ARGUMENT, "{} steps of at most {} cannot reach {}", row.size() - 1, longest_,
           highest_);
    }
    fill_sorted(row);
    row[0] = 0;
    for (std::size_t i = 1; i < row.size(); ++i) {
      row[i] = std::clamp(row[i], std::max(row[i - 1], highest_ - most_in(row.size() - 1 - i)),
                          row[i - 1] + longest_);
    }
  }

  void fill_permutation(Row row) {
    check_fits(static_cast<double>(row.size() - 1));
    std::iota(row.begin(), row.end(), 0.0);
    std::ranges::shuffle(row, random_);
  }

  void fill_probabilities(Row row) {
    fill_normal(row);
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (double& value : row) sum += value = std::exp(value - largest);
    for (double& value : row) value /= sum;
  }

  const Distribution& wanted_;
  const DType& dtype_;
  double lowest_;
  double highest_;
  double longest_;
  std::mt19937_64& random_;
};

}  // namespace

std::string RandomInputs::generate(const PackedCall& call, std::size_t position, std::size_t count,
                                   std::size_t row) {
  const Argument& argument = call.module.args[position];
  const DType& dtype = *call.layouts.at(position).dtype;
  std::vector<double> values(count);
  try {
    RowMaker maker(argument.random, dtype, call.frame, random_);
    for (std::size_t first = 0; first < count; first += row) maker.fill(Row(values).subspan(first, row));
  } catch (const Error& error) {
    fail_in(fmt::format("cannot generate '{}' as its `random` says", argument.name), error);
  }
  return encode(values, dtype);
}

// Rows that have a structure are pooled whole.
void RandomInputs::fill(const PackedCall& call, std::size_t position, char* memory) {
  const Layout& layout = call.layouts.at(position);
  const std::size_t bytes = layout.bytes();
  if (bytes == 0) return;
  const Distribution& wanted = call.module.args[position].random;
  const bool has_structure = wanted.kind != kUnstated && wanted.kind != kNormal && wanted.kind != kUniform;
  const std::size_t row = has_structure && !layout.shape.empty() ? layout.shape.back() : 1;
  const std::size_t row_bytes = layout.dtype->bytes(static_cast<std::int64_t>(row));
  const std::size_t rows = std::clamp<std::size_t>(kMostInAPool / row, 2, 64 * (bytes / row_bytes));
  Pool& pool = pools_[{position, layout.dtype, row, wanted.lowest.value(call.frame),
                       wanted.highest.value(call.frame), wanted.longest.value(call.frame)}];
  if (pool.bytes < rows * row_bytes) {
    const std::string values = generate(call, position, rows * row, row);
    pool = {allocate_on(device_, values.size()), values.size()};
    device_.copy(pool.memory.get(), values.data(), values.size(), nullptr);
  }
  const std::size_t half = rows / 2;
  for (std::size_t done = 0; done < bytes; done += half * row_bytes) {
    device_.copy(memory + done, pool.memory.get() + (random_() % (half + 1) * row_bytes),
                 std::min(half * row_bytes, bytes - done), nullptr);
  }
}

}  // namespace kiln::core
