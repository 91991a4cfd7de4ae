// What a thread sums for its two rows of one head, and how that reaches the outputs.
#pragma once

#include "kiln/wave.cuh"
#include "workspace.cuh"

// Within each four lanes, word j of lane i changes places with word i of lane j.
KILN_DEVICE void transpose_in_quads(u32 (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
    const bool is_upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & distance) != 0) continue;
      const u32 other = kiln::shuffle_xor(is_upper ? words[low] : words[low + distance], distance);
      words[low] = is_upper ? other : words[low];
      words[low + distance] = is_upper ? words[low + distance] : other;
    }
  }
}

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
#pragma unroll
      for (int first = 0; first < COLUMNS / 2; first += 8) {
        u32 words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          words[i] = kiln::pack_pair<T>(sums[first + 2 * i] * scale, sums[first + 2 * i + 1] * scale);
        transpose_in_quads(words);
        const int column = 2 * first + threadIdx.x % 4 / 2 * 8;
        if (row != nullptr && column < COLUMNS)
          *reinterpret_cast<uint4*>(row + column) = kiln::bit_cast<uint4>(words);
      }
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
