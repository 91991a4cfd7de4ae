// The sum and its RMSNorm: in one kernel where that can take the rows, and else in two calls.
#include <algorithm>
#include <array>

#include "runtime/dispatch/binder.hpp"
#include "runtime/ops/collectives/calls.hpp"
#include "runtime/ops/collectives/operand.hpp"

namespace kiln::core::collectives {
namespace {

// Positions among rmsnorm's arguments. The fused module takes those before the last.
constexpr std::size_t kX = 0, kWeight = 1, kY = 2, kResidual = 4, kScale = 5, kScales = 7, kWeightOffset = 8;
constexpr std::size_t kRmsnormArgs = 9;

const kiln_tensor* tensor_at(Operator::Args args, std::size_t position) {
  return position < args.size() && args[position].kind == KILN_ARG_TENSOR ? args[position].value.tensor
                                                                          : nullptr;
}

// A call that rmsnorm would accept. The sum is stored before rmsnorm could refuse anything, so it is checked
// here.
struct NormCall {
  NormCall(const Module& module, Operator::Args args) : module(module), args(args) {
    bind_call(module, args, frame);
    check_overlap(module, args);
    check_all_are_used(module, args, frame);
  }

  std::int64_t at(std::size_t position, Slot member = 0) const {
    return frame[module.args[position].slot + member];
  }
  std::int64_t extent(std::size_t axis) const { return frame[module.args[kX].axes[axis].slot]; }
  const DType& type_of(std::size_t position) const { return module.type_in(module.args[position], frame); }

  bool suits_fused_kernel() const {
    const auto is_like_x = [&](std::size_t position) { return &type_of(position) == &type_of(kX); };
    return tensor_at(args, kWeight) != nullptr && is_like_x(kWeight) && is_like_x(kResidual) &&
           at(kWeightOffset) == 0 && !type_of(kY).name.starts_with("f8_e5m2") &&
           (at(kScales) == 0 || at(kScales, kRowStride) == 1);
  }

  const Module& module;
  Operator::Args args;
  Frame frame;
};

// rmsnorm's arguments for some of a call's rows, with one leading axis. It points into itself.
class Round {
 public:
  // With `sums`, x is there instead.
  Round(const NormCall& call, std::int64_t first, std::int64_t count, void* sums = nullptr)
      : shape_{count, call.extent(1)} {
    std::ranges::copy(call.args, args_.begin());
    for (const std::size_t position : {kX, kY, kResidual, kScale, kScales}) {
      const kiln_tensor* whole = tensor_at(call.args, position);
      const bool is_shared = position == kScale && (call.at(kScale, kRowFlags) & kSharedByRows) != 0;
      if (whole == nullptr || is_shared) continue;
      const bool is_matrix = position != kScale && position != kScales;
      strides_[position] = {is_matrix ? shape_[1] : call.at(position, kRowStride), 1};
      kiln_tensor& view = views_[position] = *whole;
      view.ndim = is_matrix ? 2 : 1;
      view.shape = shape_.data();
      view.strides = strides_[position].data();
      view.byte_offset += static_cast<std::uint64_t>(bytes_of(first * view.strides[0], view.dtype));
      args_[position] = tensor_arg(view);
    }
    own_rows_ = views_[kX];
    if (sums != nullptr) views_[kX].data = sums, views_[kX].byte_offset = 0;
  }
  Round(const Round&) = delete;
  Round& operator=(const Round&) = delete;

  const kiln_tensor* own_rows() const { return &own_rows_; }
  const kiln_tensor* sums() const { return &views_[kX]; }
  Operator::Args args() const { return args_; }

 private:
  std::array<kiln_arg, kRmsnormArgs> args_{};
  std::array<kiln_tensor, kRmsnormArgs> views_{};
  std::array<std::int64_t, 2> shape_;
  std::array<std::array<std::int64_t, 2>, kRmsnormArgs> strides_{};
  kiln_tensor own_rows_{};
};

// The sum of `at_once` rows goes to `sums`, and is normalised from there.
void normalise_in_rounds(Communicator& comm, const NormCall& whole, std::int64_t at_once, void* sums,
                         Call call) {
  Operator& rmsnorm = comm.modules().rmsnorm;
  const std::int64_t rows = whole.extent(0);
  const auto round_from = [&](std::int64_t first) {
    return Round(whole, first, std::min(at_once, rows - first), sums);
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
  const Operand x("x", tensor_at(args, kX), comm.device()), y("y", tensor_at(args, kY), comm.device());
  const bool keeps_type = y.dtype.bits() > 8;
  if (keeps_type) y.expect_like(x);
  y.expect_apart(x, keeps_type ? 0 : -1);
  if (const kiln_tensor* residual = tensor_at(args, kResidual)) {
    const Operand added("residual", residual, comm.device());
    added.expect_apart(x);
    added.expect_apart(y);
  }
  const NormCall whole(comm.modules().rmsnorm.module(), args);
  const kiln_path path = comm.choose(x.bytes(), call.path);
  const std::int64_t rows = whole.extent(0), row_bytes = x.dtype.bytes(whole.extent(1));
  if (path != KILN_PATH_NCCL && whole.suits_fused_kernel() && row_bytes % 16 == 0 &&
      row_bytes <= std::min<std::int64_t>(kWidestFusedRow, comm.heap().plan.slot_bytes)) {
    return launch(comm.modules().fused, comm.heap(), call.stream, {integer_arg(path - KILN_PATH_ONE_SHOT)},
                  Round(whole, 0, rows).args().first(kWeightOffset));
  }
  const kiln_comm_call by_that_path{sizeof(by_that_path), call.stream, path, 0};
  if (keeps_type) return normalise_in_rounds(comm, whole, rows, y.data, by_that_path);
  // An 8-bit y has no room for the sum, and x is the caller's.
  normalise_in_rounds(comm, whole, comm.fit_in_scratch(row_bytes, "a row"), comm.scratch(), by_that_path);
}

}  // namespace kiln::core::collectives
