// HSTU attention on WGMMA and TMA. passes.cuh has the algorithm.
//
// Blocks stay on their multiprocessors and take job after job. A block's last warpgroup only loads
// (loaders.cuh). The others are consumers, with 64 rows each. A step is one tile of columns for one head. A
// consumer finds the tile's bias while the tensor cores multiply q by k, and the activation while they
// multiply dout by v or work for another consumer. Weights go back to them from registers, and that product
// runs on into the next step.
#include "accumulators.cuh"
#include "kiln/tile/wgmma.cuh"
#include "loaders.cuh"
#include "prepare.cuh"

using Mma = kiln::Mma<T, Unit>;

template <class Pass>
class Consumer {
 public:
  KILN_DEVICE Consumer(const Context& context, Shared<Pass>& shared)
      : context_(context), shared_(shared), first_row_(Mma::index() * Mma::Layout::kRows) {}

  KILN_DEVICE void run(const Job& job, u32 jobs_done) {
    rows_ = kiln::RingCursor<JOBS_IN_FLIGHT>::after(jobs_done);
    const Sweep sweep = Sweep::over<Pass>(job.sequence, job.first_row, TILE_M);
    const Sweep own = Sweep::over<Pass>(job.sequence, job.first_row + first_row_, Mma::Layout::kRows);
    Pairs<Pass> pairs(context_, job, own.begin);
    HeadSums sums[HEADS];
    fence(sums);
    for_each_row_tile([&](Pipeline<kRowSlots>& rows, u32 slot) { rows.wait({slot, rows_.phase}); });

    int column = sweep.begin;
    for (; column < min(own.begin, sweep.end); column = sweep.after(column)) pass_over();
#pragma unroll 1
    for (; column < min(own.end, sweep.end); column = sweep.after(column)) {
      take_tile(pairs, [&] { pairs.enter(column, sweep.after(column), own); }, sums);
    }
    for_each_row_tile([&](Pipeline<kRowSlots>& rows, u32 slot) { rows.release(slot); });
    Mma::wait();
    release_weighted();
    fence(sums);
    for (; column < sweep.end; column = sweep.after(column)) pass_over();
#pragma unroll
    for (int head = 0; head < HEADS; ++head) sums[head].store(context_.call, job, job.head + head);
  }

 private:
  using HeadSums =
      Accumulators<Pass, ColumnQk::kPanels * ColumnQk::kPanelWidth, ColumnV::kPanels * ColumnV::kPanelWidth>;
  static constexpr int kQk = Shared<Pass>::kQk, kV = Shared<Pass>::kV;
  static constexpr int kNone = -1;

  // Where the registers allow, the next head's scores go to the tensor cores before this one's weights, whose
  // product then runs during that head's activation.
  static constexpr bool kLooksAhead = !Pass::kSumsGradients && HEADS > 1 && HAS_SPARE_REGISTERS;

  KILN_DEVICE void start_scores(int head, kiln::RingCursor<RING> at, PairValues& scores) {
    shared_.columns[kQk].wait(at);
    Mma::multiply(scores, kiln::rows_of(shared_.row_qk[rows_.index * HEADS + head], first_row_),
                  kiln::rows_of(shared_.column_qk[at.index]));
  }

  template <class EnterTile>
  KILN_DEVICE void take_tile(Pairs<Pass>& pairs, EnterTile enter_tile, HeadSums (&sums)[HEADS]) {
    PairValues scores[HEADS];
#pragma unroll
    for (int head = 0; head < HEADS; ++head)
      step(pairs, enter_tile, head, scores[head], scores[(head + 1) % HEADS], sums[head]);
  }

  template <class EnterTile>
  KILN_DEVICE void step(Pairs<Pass>& pairs, EnterTile enter_tile, int head, PairValues& scores,
                        PairValues& next_scores, HeadSums& sums) {
    const auto at = columns_;
    if (kLooksAhead && head > 0) {
      Mma::wait<1>(scores);
    } else {
      start_scores(head, at, scores);
      Mma::wait<1>();
      release_weighted();
      if (head == 0) enter_tile();
      if constexpr (!kLooksAhead) shared_.columns[kV].wait(at);
      Mma::wait(scores);
    }
    if constexpr (!Pass::kSumsGradients) shared_.columns[kQk].release(at.index);
    pairs.score(scores);

    PairValues weights, gradients;
    if constexpr (Pass::kSumsGradients) {
      Mma::fence(scores);
      Mma::multiply(gradients, kiln::rows_of(shared_.row_v.only[rows_.index * HEADS + head], first_row_),
                    kiln::rows_of(shared_.column_v[at.index]));
    }
    pairs.activate(scores, weights);
    auto of_v = kiln::as_operand<T>(weights);
    if constexpr (Pass::kSumsGradients) {
      Mma::fence(scores);
      Mma::wait(gradients);
      if constexpr (!Pass::kSumsValues) shared_.columns[kV].release(at.index);
      pairs.differentiate(scores, gradients);
      Mma::multiply_add(sums.gradients, kiln::as_operand<T>(gradients),
                        kiln::columns_of(shared_.column_qk[at.index]));
    } else if constexpr (kLooksAhead) {
      kiln::wgmma::fence_operands(of_v.words);
      auto next = at;
      next.advance();
      if (head + 1 < HEADS) start_scores(head + 1, next, next_scores);
      shared_.columns[kV].wait(at);
    }
    if constexpr (Pass::kSumsValues)
      Mma::multiply_add(sums.values, of_v, kiln::columns_of(shared_.column_v[at.index]));
    if constexpr (Pass::kSumsTables) pairs.add_to_tables(head, gradients, shared_.windows.only.own());
    if (kLooksAhead && head > 0) {
      head + 1 < HEADS ? Mma::wait<2>() : Mma::wait<1>();
      release_weighted();
    }
    weighted_stage_ = at.index;
    columns_.advance();
  }

  // A tile of columns that only other consumers need.
  KILN_DEVICE void pass_over() {
#pragma unroll 1
    for (int head = 0; head < HEADS; ++head, columns_.advance()) {
      for (Pipeline<RING>& each : shared_.columns) each.wait(columns_);
      __syncwarp();
      for (Pipeline<RING>& each : shared_.columns) each.release(columns_.index);
    }
  }

  // Once the products by the last step's weights are done.
  KILN_DEVICE void release_weighted() {
    if (weighted_stage_ == kNone) return;
    if constexpr (Pass::kSumsGradients) shared_.columns[kQk].release(weighted_stage_);
    if constexpr (Pass::kSumsValues) shared_.columns[kV].release(weighted_stage_);
    weighted_stage_ = kNone;
  }

  template <class Visit>
  KILN_DEVICE void for_each_row_tile(Visit visit) {
    __syncwarp();
#pragma unroll
    for (int head = 0; head < HEADS; ++head) {
      visit(shared_.rows[kQk], rows_.index * HEADS + head);
      if constexpr (Pass::kSumsGradients) visit(shared_.rows[kV], rows_.index * HEADS + head);
    }
  }

  static KILN_DEVICE void fence(HeadSums (&sums)[HEADS]) {
#pragma unroll
    for (HeadSums& of_head : sums) {
      if constexpr (Pass::kSumsValues) Mma::fence(of_head.values);
      if constexpr (Pass::kSumsGradients) Mma::fence(of_head.gradients);
    }
  }

  const Context& context_;
  Shared<Pass>& shared_;
  int first_row_;
  kiln::RingCursor<JOBS_IN_FLIGHT> rows_;
  kiln::RingCursor<RING> columns_;
  int weighted_stage_ = kNone;
};

template <class Pass>
KILN_DEVICE void run(const Call& call, kiln::u8* scratch, const Maps& maps) {
  if constexpr (Pass::kRuns) {
    auto& shared = shared_as<Shared<Pass>>();
    const Context context = Context::of(call, scratch, shared);
    if (threadIdx.x == 0) shared.init();
    if constexpr (Pass::kSumsTables) shared.windows.only.clear();
    __syncthreads();
    if (threadIdx.x >= kConsumers) {
      kiln::wgmma::shrink_registers<LOADER_REGISTERS>();
      run_loaders(context.workspace, maps, shared);
    } else {
      kiln::wgmma::grow_registers<CONSUMER_REGISTERS>();
      Consumer<Pass> consumer(context, shared);
      shared.jobs.for_each([&](const Job& job, u32 done) { consumer.run(job, done); });
    }
  }
}

#define HSTU_MAP const __grid_constant__ kiln::TensorMap

extern "C" __global__ void hstu_out(const Call call, kiln::u8* scratch, HSTU_MAP q, HSTU_MAP k, HSTU_MAP v) {
  run<OutPass>(call, scratch, {q, k, v});
}

extern "C" __global__ void hstu_dq(const Call call, kiln::u8* scratch, HSTU_MAP q, HSTU_MAP k, HSTU_MAP v,
                                   HSTU_MAP dout) {
  run<DqPass>(call, scratch, {q, k, v, &dout});
}

extern "C" __global__ void hstu_dk(const Call call, kiln::u8* scratch, HSTU_MAP q, HSTU_MAP k, HSTU_MAP v,
                                   HSTU_MAP dout) {
  run<DkPass>(call, scratch, {k, q, dout, &v});
}

extern "C" __global__ void hstu_dv(const Call call, kiln::u8* scratch, HSTU_MAP q, HSTU_MAP k,
                                   HSTU_MAP dout) {
  run<DvPass>(call, scratch, {k, q, dout});
}
