// The calls of modules that make up a layer, and how they share its workspace.
#pragma once

#include <algorithm>
#include <bit>

#include "runtime/ops/disco/plan.hpp"

namespace kiln::core::disco {

using Count = std::int64_t;

// Makes the calls; or only checks them, and adds up their workspace. That begins with any sums that the
// pieces share, and a piece of the spread tensor.
class Steps {
 public:
  Steps(const Plan& plan, const kiln_call_options* options)
      : options_(options),
        start_{options != nullptr ? options->workspace : std::bit_cast<void*>(kWorkspaceAlignment),
               plan.device.facts().id,
               0,
               plan.dtype.dlpack,
               nullptr,
               nullptr,
               0} {}

  // Before any piece.
  kiln_tensor sums_of(Count elements) {
    kiln_tensor sums = start_;
    sums.dtype = dtype_named("f32").dlpack;
    sums_bytes_ = aligned_bytes_of(elements, sums);
    return sums;
  }

  kiln_tensor piece_of(Count elements) {
    kiln_tensor piece = start_;
    piece.byte_offset = sums_bytes_;
    tensor_bytes_ = sums_bytes_ + aligned_bytes_of(elements, piece);
    largest_piece_ = std::max(largest_piece_, tensor_bytes_ - sums_bytes_);
    return piece;
  }

  void take(Operator& op, Operator::Args args) {
    if (options_ == nullptr) {
      workspace_bytes_ = std::max(workspace_bytes_, tensor_bytes_ + op.query(args).workspace_bytes);
    } else {
      op.call(args,
              {sizeof(kiln_call_options), options_->stream, static_cast<char*>(start_.data) + tensor_bytes_,
               options_->workspace_bytes - tensor_bytes_});
    }
  }

  Count workspace_bytes() const { return static_cast<Count>(workspace_bytes_); }
  Count largest_piece() const { return static_cast<Count>(largest_piece_); }

 private:
  static std::size_t aligned_bytes_of(Count elements, const kiln_tensor& tensor) {
    return (bytes_of(elements, tensor.dtype) + kWorkspaceAlignment - 1) / kWorkspaceAlignment *
           kWorkspaceAlignment;
  }

  const kiln_call_options* options_;
  kiln_tensor start_;
  std::size_t sums_bytes_ = 0;
  std::size_t tensor_bytes_ = 0;  // of the sums and the piece
  std::size_t largest_piece_ = 0;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace kiln::core::disco
