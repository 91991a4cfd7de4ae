// The sum and its RMSNorm: in one kernel where that can take the rows, and else in two calls.
#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <utility>

#include "runtime/ops/collectives/calls.hpp"
#include "runtime/ops/collectives/operand.hpp"

namespace kiln::core::collectives {
namespace {

// Positions among rmsnorm's arguments.
constexpr std::size_t kX = 0, kWeight = 1, kY = 2, kResidual = 4, kScale = 5, kScales = 7, kRmsnormArgs = 8;

using NormArgs = std::array<kiln_arg, kRmsnormArgs>;

const kiln_tensor* tensor_at(Operator::Args args, std::size_t position) {
  return position < args.size() && args[position].kind == KILN_ARG_TENSOR ? args[position].value.tensor
                                                                          : nullptr;
}

// From a tensor's lowest address to just past its highest, for one that rmsnorm has accepted.
std::pair<std::intptr_t, std::intptr_t> span_of(const kiln_tensor& tensor) {
  const std::int64_t size = dtype_of(tensor.dtype).size();
  std::intptr_t begin =
      reinterpret_cast<std::intptr_t>(tensor.data) + static_cast<std::intptr_t>(tensor.byte_offset);
  std::intptr_t end = begin + size;
  for (std::int64_t axis = tensor.ndim, packed = 1; axis-- > 0; packed *= tensor.shape[axis]) {
    if (tensor.shape[axis] == 0) return {};
    const std::int64_t reach =
        (tensor.shape[axis] - 1) * (tensor.strides != nullptr ? tensor.strides[axis] : packed);
    (reach < 0 ? begin : end) += reach * size;
  }
  return {begin, end};
}

// The sum is stored before rmsnorm could refuse anything, and rounds show it only some of the rows.
void expect_factors_apart(const Module& rmsnorm, Operator::Args args) {
  constexpr std::array<std::array<std::size_t, 2>, 8> kPairs{{{kY, kWeight},
                                                              {kY, kScale},
                                                              {kResidual, kWeight},
                                                              {kResidual, kScale},
                                                              {kScales, kX},
                                                              {kScales, kWeight},
                                                              {kScales, kY},
                                                              {kScales, kResidual}}};
  for (const auto& [written, other] : kPairs) {
    const kiln_tensor *first = tensor_at(args, written), *second = tensor_at(args, other);
    if (first == nullptr || second == nullptr) continue;
    const auto a = span_of(*first), b = span_of(*second);
    if (a.first < b.second && b.first < a.second)
      fail(KILN_INVALID_ARGUMENT, "'{}' and '{}' overlap", rmsnorm.args[written].name,
           rmsnorm.args[other].name);
  }
}

// rmsnorm's arguments for some of a call's rows, with x in other memory. It points into itself.
class Round {
 public:
  Round(Operator::Args all, std::int64_t first, std::int64_t count, void* sums) {
    std::ranges::copy(all, args_.begin());
    const std::int64_t rows = tensor_at(all, kX)->shape[0];
    for (const std::size_t position : {kX, kY, kResidual, kScale, kScales}) {
      if (const kiln_tensor* whole = tensor_at(all, position)) narrow(position, *whole, rows, first, count);
    }
    own_rows_ = views_[kX].tensor;
    views_[kX].tensor.data = sums;
    views_[kX].tensor.byte_offset = 0;
  }
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;

  const kiln_tensor* own_rows() const { return &own_rows_; }
  const kiln_tensor* sums() const { return &views_[kX].tensor; }
  Operator::Args args() const { return args_; }

 private:
  struct View {
    kiln_tensor tensor;
    std::array<std::int64_t, KILN_MAX_RANK> shape;
  };

  // Along its first axis that has as many elements as there are rows. One with none serves every row.
  void narrow(std::size_t position, const kiln_tensor& whole, std::int64_t rows, std::int64_t first,
              std::int64_t count) {
    View& view = views_[position];
    view.tensor = whole;
    view.tensor.shape = view.shape.data();
    args_[position] = tensor_arg(view.tensor);
    const auto end = std::copy_n(whole.shape, whole.ndim, view.shape.begin());
    const auto extent = std::find(view.shape.begin(), end, rows);
    if (extent == end) return;
    const std::int64_t stride = whole.strides != nullptr
                                    ? whole.strides[extent - view.shape.begin()]
                                    : std::reduce(extent + 1, end, std::int64_t{1}, std::multiplies());
    view.tensor.byte_offset += static_cast<std::uint64_t>(first * stride * dtype_of(whole.dtype).size());
    *extent = count;
  }

  NormArgs args_{};
  std::array<View, kRmsnormArgs> views_{};
  kiln_tensor own_rows_{};
};

// An 8-bit y has no room for the sum, and x is the caller's. So it goes through scratch memory, in rounds.
void normalise_in_rounds(Communicator& comm, const Operand& x, Operator::Args args, Call call) {
  Operator& rmsnorm = comm.modules().rmsnorm;
  const std::int64_t rows = x.extent(0),
                     at_once = comm.fit_in_scratch(x.count_from(1) * x.dtype.size(), "a row");
  const auto round_from = [&](std::int64_t first) {
    return Round(args, first, std::min(at_once, rows - first), comm.scratch());
  };
  // A tuned row may give a round another kernel, which must be loaded before any rank waits.
  for (std::int64_t first = 0; first < rows; first += at_once) rmsnorm.prepare(round_from(first).args());
  for (std::int64_t first = 0; first < rows; first += at_once) {
    const Round round = round_from(first);
    all_reduce(comm, round.own_rows(), round.sums(), call);
    rmsnorm.call(round.args(), on(call.stream));
  }
}

}  // namespace

void all_reduce_rmsnorm(Communicator& comm, Operator::Args args, Call call) {
  if (args.size() > kRmsnormArgs)
    fail(KILN_INVALID_ARGUMENT, "{} arguments were given, and it takes {}", args.size(), kRmsnormArgs);
  const Operand x("x", tensor_at(args, kX), comm.device()), y("y", tensor_at(args, kY), comm.device());
  const bool keeps_type = y.dtype.size() > 1;
  if (keeps_type) y.expect_like(x);
  y.expect_apart(x, keeps_type ? 0 : -1);
  if (const kiln_tensor* residual = tensor_at(args, kResidual)) {
    const Operand added("residual", residual, comm.device());
    added.expect_apart(x);
    added.expect_apart(y);
  }
  const kiln_path path = comm.choose(x.bytes(), call.path);
  const std::int64_t row_bytes = x.count_from(1) * x.dtype.size();
  if (path != KILN_PATH_NCCL && row_bytes % 16 == 0 &&
      row_bytes <= std::min<std::int64_t>(kWidestFusedRow, comm.heap().plan.slot_bytes))
    return launch(comm.modules().fused, comm.heap(), call.stream, {integer_arg(path - KILN_PATH_ONE_SHOT)},
                  args);

  Operator& rmsnorm = comm.modules().rmsnorm;
  rmsnorm.prepare(args);  // so that what it refuses is refused before any rank waits
  expect_factors_apart(rmsnorm.module(), args);
  const kiln_comm_call by_that_path{sizeof(by_that_path), call.stream, path, 0};
  if (!keeps_type) return normalise_in_rounds(comm, x, args, by_that_path);
  NormArgs of_sum{};
  std::ranges::copy(args, of_sum.begin());
  of_sum[kX] = args[kY];
  all_reduce(comm, tensor_at(args, kX), tensor_at(args, kY), by_that_path);
  rmsnorm.call(of_sum, on(call.stream));
}

}  // namespace kiln::core::collectives
