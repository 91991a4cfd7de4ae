// The passes, for variants whose block goes through its tiles in step. The includer defines Products<Pass>,
// which brings in the operands and multiplies them.
#pragma once

#include "accumulators.cuh"
#include "kiln/tile/scheduler.cuh"
#include "pairs.cuh"
#include "prepare.cuh"

template <class Pass>
struct Shared {
  typename Products<Pass>::Memory operands;
  OnlyIf<Pass::kSumsTables, Windows<THREADS>> windows;
  Job job;
};

template <class Pass>
KILN_DEVICE void run_job(const Context& context, Shared<Pass>& shared) {
  using Multiplier = Products<Pass>;
  const Job& job = shared.job;
  const Sweep sweep = Sweep::over<Pass>(job.sequence, job.first_row, TILE_M);
  const Sweep own = Sweep::over<Pass>(
      job.sequence, job.first_row + (Fragment::row(0) & -Multiplier::kRowsInStep), Multiplier::kRowsInStep);
  Multiplier products(context.call, job, sweep, shared.operands);
  Pairs<Pass> pairs(context, job, own.begin);
  Accumulators<Pass, Multiplier::width_for(QK_WIDTH), Multiplier::width_for(V_WIDTH)> sums[HEADS];

#pragma unroll 1
  for (int column = sweep.begin; column < sweep.end; column = sweep.after(column)) {
    if (own.spans(column)) pairs.enter(column, sweep.after(column), own);
#pragma unroll
    for (int head = 0; head < HEADS; ++head) {
      products.enter(column, head);
      if (own.spans(column)) {
        PairValues scores, weights;
        products.multiply_qk(scores);
        pairs.score(scores);
        pairs.activate(scores, weights);
        if constexpr (Pass::kSumsValues) products.add_v(weights, sums[head].values);
        if constexpr (Pass::kSumsGradients) {
          PairValues gradients;
          products.multiply_v(gradients);
          pairs.differentiate(scores, gradients);
          products.add_qk(gradients, sums[head].gradients);
          if constexpr (Pass::kSumsTables) pairs.add_to_tables(head, gradients, shared.windows.only.own());
        }
      }
      products.leave();
    }
  }
#pragma unroll
  for (int head = 0; head < HEADS; ++head) sums[head].store(context.call, job, job.head + head);
}

template <class Pass>
KILN_DEVICE void run(const Call& call, kiln::u8* scratch) {
  if constexpr (Pass::kRuns) {
    auto& shared = shared_as<Shared<Pass>>();
    const Context context = Context::of(call, scratch, shared);
    if constexpr (Pass::kSumsTables) shared.windows.only.clear();
    kiln::for_each_job(
        shared.job, [&] { return context.workspace.take_job<Pass>(); },
        [&](const Job&) KILN_INLINED { run_job(context, shared); });
  }
}

extern "C" __global__ void hstu_out(const Call call, kiln::u8* scratch) { run<OutPass>(call, scratch); }
extern "C" __global__ void hstu_dq(const Call call, kiln::u8* scratch) { run<DqPass>(call, scratch); }
extern "C" __global__ void hstu_dk(const Call call, kiln::u8* scratch) { run<DkPass>(call, scratch); }
extern "C" __global__ void hstu_dv(const Call call, kiln::u8* scratch) { run<DvPass>(call, scratch); }
