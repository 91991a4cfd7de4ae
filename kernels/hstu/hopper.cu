// HSTU attention on WGMMA and TMA. passes.cuh has the algorithm.
//
// Blocks stay on their multiprocessors and take job after job. A block's last warpgroup only loads
// (loaders.cuh). The others are consumers, with 64 rows each. A step is one tile of columns for one head. A
// consumer finds the tile's bias while the tensor cores multiply features, and the activation while they
// multiply payloads or work for another consumer. Weights go back to them from registers, and that product
// runs on into the next step.
#include "kiln/nvidia/wgmma.cuh"
#include "loaders.cuh"
#include "prepare.cuh"
#include "sums.cuh"

namespace wgmma = kiln::wgmma;

// Starts on 64 rows times the columns, transposed.
template <class RowTile, class ColumnTile>
KILN_DEVICE void start_products(const RowTile& rows, int first_row, const ColumnTile& columns,
                                PairValues& products) {
  using Descriptor = wgmma::Descriptor<RowTile::kRowBytes>;
  const Descriptor a(kiln::shared_address(rows.bytes[0][first_row])), b(kiln::shared_address(&columns));
  wgmma::begin();
#pragma unroll
  for (int k = 0; k < RowTile::kColumns; k += 16) {
    wgmma::multiply<T, TILE_N>(a.moved(0, RowTile::panel_of(k) + RowTile::byte_of(k)),
                               b.moved(0, ColumnTile::panel_of(k) + ColumnTile::byte_of(k)), products, k > 0);
  }
  wgmma::commit();
}

// Starts to add the weights times the columns.
template <class Tile, int COUNT>
KILN_DEVICE void start_adding(Weights weights, const Tile& columns, float (&sums)[COUNT]) {
  const wgmma::Descriptor<Tile::kRowBytes> b(kiln::shared_address(&columns), Tile::kPanelBytes);
#pragma unroll
  for (kiln::Matrices& step : weights.steps) wgmma::settle(step.words);
  wgmma::begin();
#pragma unroll
  for (int step = 0; step < Weights::kSteps; ++step)
    wgmma::multiply_add<T, 2 * COUNT>(weights.steps[step], b.moved(16 * step, 0), sums);
  wgmma::commit();
}

template <class Pass>
class Consumer {
 public:
  // The shuffle tells the compiler that a warp agrees on its row.
  KILN_DEVICE Consumer(const Context& context, Shared<Pass>& shared)
      : context_(context),
        shared_(shared),
        first_row_(kiln::shuffle(threadIdx.x / wgmma::kThreads, 0) * wgmma::kRows) {}

  KILN_DEVICE void run(const Job& job, u32 jobs_done) {
    rows_ = kiln::RingCursor<JOBS_IN_FLIGHT>::after(jobs_done);
    const Sweep sweep = Sweep::over<Pass>(job.sequence, job.first_row, TILE_M);
    const Sweep own = Sweep::over<Pass>(job.sequence, job.first_row + first_row_, wgmma::kRows);
    Pairs<Pass> pairs(context_, job);
    HeadSums sums[HEADS];
    settle(sums);
    for_each_row_tile([&](kiln::Ring<kRowSlots>& ring, int slot) { ring.full[slot].await(rows_.lap); });

    int column = sweep.begin;
    for (; column < min(own.begin, sweep.end); column = sweep.after(column)) pass_over();
#pragma unroll 1
    for (; column < min(own.end, sweep.end); column = sweep.after(column)) {
#pragma unroll
      for (int head = 0; head < HEADS; ++head) step(pairs, column, head, sums[head]);
    }
    for_each_row_tile([&](kiln::Ring<kRowSlots>& ring, int slot) { hand_back(ring.empty[slot]); });
    wgmma::await<0>();
    hand_back_weighted();
    settle(sums);
    for (; column < sweep.end; column = sweep.after(column)) pass_over();
#pragma unroll
    for (int head = 0; head < HEADS; ++head) sums[head].store(context_.call, job, job.head + head);
  }

 private:
  using HeadSums = Sums<Pass, ColumnFeatures::kPanels * ColumnFeatures::kPanelWidth,
                        ColumnPayloads::kPanels * ColumnPayloads::kPanelWidth>;
  static constexpr int kFeatures = Shared<Pass>::kFeatures, kPayloads = Shared<Pass>::kPayloads;
  static constexpr int kNone = -1;

  KILN_DEVICE void step(Pairs<Pass>& pairs, int column, int head, HeadSums& sums) {
    const int stage = columns_.index;
    const int slot = rows_.index * HEADS + head;
    PairValues scores, weights;
    shared_.columns[kFeatures].await_full(columns_);
    start_products(shared_.row_features[slot], first_row_, shared_.column_features[stage], scores);
    wgmma::await<1>();
    hand_back_weighted();
    if (head == 0) pairs.enter(column);
    shared_.columns[kPayloads].await_full(columns_);
    wgmma::await<0>();
    wgmma::settle(scores);
    if constexpr (!Pass::kSumsGradients) hand_back(shared_.columns[kFeatures].empty[stage]);
    pairs.score(scores);

    PairValues gradients;
    if constexpr (Pass::kSumsGradients) {
      wgmma::settle(scores);
      start_products(shared_.row_payloads.only[slot], first_row_, shared_.column_payloads[stage], gradients);
    }
    pairs.activate(scores, weights);
    const Weights of_payloads(weights);
    if constexpr (Pass::kSumsGradients) {
      wgmma::settle(scores);
      wgmma::await<0>();
      wgmma::settle(gradients);
      if constexpr (!Pass::kSumsValues) hand_back(shared_.columns[kPayloads].empty[stage]);
      pairs.differentiate(scores, gradients);
    }
    const Weights of_features(gradients);
    if constexpr (Pass::kSumsGradients)
      start_adding(of_features, shared_.column_features[stage], sums.gradients);
    if constexpr (Pass::kSumsValues) start_adding(of_payloads, shared_.column_payloads[stage], sums.values);
    if constexpr (Pass::kSumsTables) pairs.add_to_tables(head, gradients, shared_.windows.only.own());
    weighted_stage_ = stage;
    columns_.advance();
  }

  // A tile of columns that only other consumers need.
  KILN_DEVICE void pass_over() {
#pragma unroll 1
    for (int head = 0; head < HEADS; ++head, columns_.advance()) {
      for (kiln::Ring<RING>& ring : shared_.columns) ring.await_full(columns_);
      __syncwarp();
      for (kiln::Ring<RING>& ring : shared_.columns) hand_back(ring.empty[columns_.index]);
    }
  }

  // Once the products by the last step's weights are done.
  KILN_DEVICE void hand_back_weighted() {
    if (weighted_stage_ == kNone) return;
    if constexpr (Pass::kSumsGradients) hand_back(shared_.columns[kFeatures].empty[weighted_stage_]);
    if constexpr (Pass::kSumsValues) hand_back(shared_.columns[kPayloads].empty[weighted_stage_]);
    weighted_stage_ = kNone;
  }

  static KILN_DEVICE void hand_back(kiln::Barrier& empty) {
    if (kiln::lane_index() == 0) empty.arrive();
  }

  template <class Visit>
  KILN_DEVICE void for_each_row_tile(Visit visit) {
    __syncwarp();
#pragma unroll
    for (int head = 0; head < HEADS; ++head) {
      visit(shared_.rows[kFeatures], rows_.index * HEADS + head);
      if constexpr (Pass::kSumsGradients) visit(shared_.rows[kPayloads], rows_.index * HEADS + head);
    }
  }

  static KILN_DEVICE void settle(HeadSums (&sums)[HEADS]) {
#pragma unroll
    for (HeadSums& of_head : sums) {
      if constexpr (Pass::kSumsValues) wgmma::settle(of_head.values);
      if constexpr (Pass::kSumsGradients) wgmma::settle(of_head.gradients);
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
      wgmma::shrink_registers<LOADER_REGISTERS>();
      run_loaders(context.workspace, maps, shared);
    } else {
      wgmma::grow_registers<CONSUMER_REGISTERS>();
      Consumer<Pass> consumer(context, shared);
      shared.for_each_job([&](const Job& job, u32 done) { consumer.run(job, done); });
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
