#include "runtime/dispatch/overlap.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <utility>

namespace kiln::core {
namespace {

constexpr int kMostTrials = 1'000'000;

// `step` bytes, taken from 0 to `most` times.
struct Term {
  bool operator==(const Term&) const = default;

  std::uint64_t step;
  std::uint64_t most;
};

std::uint64_t address_of(const kiln_tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
}

bool is_empty(const kiln_tensor& tensor) {
  return std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0;
}

// From an element's own bytes outwards, but for the axes of one element. A step backwards wraps round.
template <class Visit>
void for_each_term(const kiln_tensor& tensor, const Visit& visit) {
  const std::uint64_t element_bytes = bytes_of(1, tensor.dtype);
  visit(Term{1, element_bytes - 1});
  std::uint64_t packed = 1;
  for (int axis = tensor.ndim; axis-- > 0; packed *= tensor.shape[axis]) {
    const std::uint64_t stride = tensor.strides != nullptr ? tensor.strides[axis] : packed;
    if (tensor.shape[axis] > 1)
      visit(Term{stride * element_bytes, static_cast<std::uint64_t>(tensor.shape[axis] - 1)});
  }
}

bool is_backwards(Term term) { return static_cast<std::int64_t>(term.step) < 0; }

// Whether a number is a sum of terms. Counting one tensor's bytes up from its first, and the other's down
// from its last, they meet if the distance between those two is such a sum.
class SumSearch {
 public:
  void add(const kiln_tensor& tensor) {
    for_each_term(tensor, [&](Term term) {
      if (term.step != 0 && term.most != 0)
        terms_[count_++] = {is_backwards(term) ? -term.step : term.step, term.most};
    });
  }

  bool finds(std::uint64_t sum) {
    std::sort(terms_.begin(), terms_.begin() + static_cast<std::ptrdiff_t>(count_),
              [](Term a, Term b) { return a.step < b.step; });
    join_terms();
    for (std::size_t i = 0; i < count_; ++i) {
      largest_[i + 1] = largest_[i] + (terms_[i].step * terms_[i].most);
      divisor_[i + 1] = std::gcd(divisor_[i], terms_[i].step);
    }
    return finds_among(count_, sum);
  }

 private:
  // A term that fills the gaps between a longer one's steps makes one term with it. For slices of one tensor
  // that leaves at most two choices for each.
  void join_terms() {
    std::size_t kept = 0;
    for (const Term term : std::span(terms_).first(count_)) {
      Term& last = terms_[kept > 0 ? kept - 1 : 0];
      if (kept > 0 && term.step % last.step == 0 && term.step / last.step <= last.most + 1) {
        last.most += term.step / last.step * term.most;
      } else {
        terms_[kept++] = term;
      }
    }
    count_ = kept;
  }

  // Among so many of the shortest.
  bool finds_among(std::size_t count, std::uint64_t sum) {
    if (sum == 0 || ++trials_ > kMostTrials) return true;
    if (sum > largest_[count] || sum % divisor_[count] != 0) return false;
    const auto [step, most] = terms_[count - 1];
    const std::uint64_t rest = largest_[count - 1];
    for (std::uint64_t times = sum > rest ? ((sum - rest - 1) / step) + 1 : 0;
         times <= std::min(most, sum / step); ++times) {
      if (finds_among(count - 1, sum - (times * step))) return true;
    }
    return false;
  }

  static constexpr std::size_t kMostTerms = std::size_t{2} * (KILN_MAX_RANK + 1);

  std::array<Term, kMostTerms> terms_{};
  std::size_t count_ = 0;
  // The largest sum of so many of the shortest terms, and what divides each of their sums.
  std::array<std::uint64_t, kMostTerms + 1> largest_{};
  std::array<std::uint64_t, kMostTerms + 1> divisor_{};
  int trials_ = 0;
};

// With neighbours joined where one stride walks both, so that flattening changes nothing.
std::array<Term, KILN_MAX_RANK + 1> terms_in_order(const kiln_tensor& tensor) {
  std::array<Term, KILN_MAX_RANK + 1> terms{};
  std::size_t count = 0;
  for_each_term(tensor, [&](Term term) {
    if (count > 0 && term.step == terms[count - 1].step * (terms[count - 1].most + 1)) {
      terms[count - 1].most += (terms[count - 1].most + 1) * term.most;
    } else {
      terms[count++] = term;
    }
  });
  return terms;
}

}  // namespace

Footprint footprint_of(const kiln_tensor& tensor) {
  if (is_empty(tensor)) return {0, 0};
  Footprint footprint{address_of(tensor), address_of(tensor) + 1};
  for_each_term(tensor, [&](Term term) {
    (is_backwards(term) ? footprint.begin : footprint.end) += term.step * term.most;
  });
  return footprint;
}

bool tensors_overlap(const kiln_tensor& a, const kiln_tensor& b) {
  const Footprint of_a = footprint_of(a);
  const Footprint of_b = footprint_of(b);
  if (!of_a.meets(of_b)) return false;
  SumSearch search;
  search.add(a);
  search.add(b);
  return search.finds(of_b.end - 1 - of_a.begin);
}

bool tensor_overlaps(const kiln_tensor& tensor, const void* memory, std::int64_t bytes) {
  return tensors_overlap(
      tensor, {const_cast<void*>(memory), tensor.device, 1, {KILN_UINT, 8, 1}, &bytes, nullptr, 0});
}

bool are_same_view(const kiln_tensor& a, const kiln_tensor& b) {
  return address_of(a) == address_of(b) && a.dtype.bits == b.dtype.bits &&
         terms_in_order(a) == terms_in_order(b);
}

std::optional<std::size_t> overlapping_axis(const kiln_tensor& tensor) {
  __extension__ using Wide = unsigned __int128;
  const auto step_of = [&](int axis) {
    const auto stride = static_cast<std::uint64_t>(tensor.strides[axis]);
    return Wide{tensor.strides[axis] < 0 ? 0 - stride : stride};
  };
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.ndim; ++axis) {
    Wide covered = 1;
    for (int inner = 0; inner < tensor.ndim; ++inner) {
      if (std::pair(step_of(inner), axis) < std::pair(step_of(axis), inner))
        covered += step_of(inner) * static_cast<std::uint64_t>(tensor.shape[inner] - 1);
    }
    if (tensor.shape[axis] > 1 && step_of(axis) < covered) return axis;
  }
  return std::nullopt;
}

}  // namespace kiln::core
