// What a thread sums for its two rows of one head, and how that reaches the outputs.
#pragma once

#include "kiln/quad.cuh"
#include "workspace.cuh"

// The widths are Dqk and Dv, rounded up as the products need.
template <class Pass, int FEATURE_WIDTH, int PAYLOAD_WIDTH>
struct Sums {
  template <class AnyCall>
  KILN_DEVICE void store(const AnyCall& call, const Job& job, int head) const {
    const float scale = 1.0f / static_cast<float>(call.max_seq_len);
    if constexpr (Pass::kRowsAreKeys) {
      if constexpr (Pass::kSumsValues) store<Dv>(values, scale, dv_of(call), job, head);
      if constexpr (Pass::kSumsGradients) store<Dqk>(gradients, scale * call.alpha, dk_of(call), job, head);
    } else if constexpr (Pass::kSumsValues) {
      store<Dv>(values, scale, out_of(call), job, head);
    } else {
      store<Dqk>(gradients, scale * call.alpha, dq_of(call), job, head);
    }
  }

  float values[Pass::kSumsValues ? PAYLOAD_WIDTH / 2 : 1] = {};
  float gradients[Pass::kSumsGradients ? FEATURE_WIDTH / 2 : 1] = {};

 private:
  // Where outputs are aligned, lanes trade their parts of 16 columns, so that each stores 16 bytes.
  template <int COLUMNS, int COUNT>
  static KILN_DEVICE void store(const float (&sums)[COUNT], float scale, Jagged<T> output, const Job& job,
                                int head) {
    const auto row_in = [&](int half) -> T* {
      const int row = job.first_row + Fragment::row(half);
      return row < job.sequence.length ? output.at(Pass::Rows::start(job.sequence) + row, head) : nullptr;
    };
    if constexpr (TENSOR_CORES) {
      T* row = row_in(threadIdx.x % 2);
      const auto scaled = [&](int i) { return sums[i] * scale; };
      kiln::for_each_piece_of_sums<T, COLUMNS>(scaled, [&](int column, uint4 piece) {
        if (row != nullptr && column < COLUMNS) *reinterpret_cast<uint4*>(row + column) = piece;
      });
    } else {
      T* const rows[2] = {row_in(0), row_in(1)};
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        T* row = rows[Fragment::half(i)];
        if (row != nullptr && Fragment::column(i) < COLUMNS) row[Fragment::column(i)] = T(sums[i] * scale);
      }
    }
  }
};
