// y = a w^T on WGMMA, for outputs with too few tiles to fill the GPU. split.cuh shares out K.
//
// Where the tile allows, the product is TRANSPOSED: w supplies WGMMA's 64 rows, and a its width, which can be
// as little as 8.
#include "mainloop.cuh"
#include "split.cuh"

class WarpgroupSummer {
 public:
  KILN_DEVICE explicit WarpgroupSummer(Shared& shared)
      : shared_(shared), consumer_(shared.stages, shared.pipeline) {}

  template <class Notice>
  KILN_DEVICE void multiply(const Call& call, const Job& job, Notice notice) {
    Normalizer normalizer(call, job, shared_.norms);
    consumer_.has_end_of_k = job.steps.end == steps_of(call);
    int step = 0;
    const auto prepare = [&](Stage& stage, const Factors& factors) {
      notice(step++), normalizer.apply(stage, factors);
    };
    consumer_.multiply(job.steps.count(), sums_, prepare, [](int) {});
    normalizer.finish();
  }

  KILN_DEVICE void put_down() const {
#pragma unroll
    for (int i = 0; i < Accumulator::kCount; ++i) {
      const int row = consumer_.first_row + Accumulator::row(i), column = Accumulator::column(i);
      (TRANSPOSED ? shared_.sums[column][place_of(row)] : shared_.sums[row][place_of(column)]) = sums_[i];
    }
  }

 private:
  Shared& shared_;
  Consumer<STAGES> consumer_;
  Accumulator sums_;
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    gemm_split(const __grid_constant__ Call call, const __grid_constant__ kiln::TensorMap a,
               const __grid_constant__ kiln::TensorMap last_of_a, const __grid_constant__ kiln::TensorMap w) {
  run_split<WarpgroupSummer>(call, {a, last_of_a, w});
}
