// The persistent kernel's epilogue, on the sums where WGMMA left them. The tensor cores rest meanwhile, so it
// waits for no global memory: a spare warp has fetched the scales and the bias, and the residual comes in the
// stages after the tile's last.
#pragma once

#include "epilogue.cuh"
#include "producer.cuh"
#include "results.cuh"

// A tile's scales and bias, in shared memory.
class StagedScales {
 public:
  KILN_DEVICE void init() { fetched_.init(32), used_.init(kConsumerThreads); }

  // One warp, for the block's tile of that number.
  KILN_DEVICE void fetch(const Call& call, Position origin, u32 number) {
    used_.await(~number & 1);
#pragma unroll 2
    for (u32 i = kiln::lane_index(); i < TILE_N; i += 32)
      of_w[i] = ScaleAndBias::of(call, origin.moved_within(call, 0, i % kTileColumns),
                                 PARTS == 1 ? 0 : i / kTileColumns);
#pragma unroll 2
    for (int i = kiln::lane_index(); i < TILE_M; i += 32)
      of_a[i] = a_scale_at(call, origin.moved_within(call, i, 0));
    fetched_.arrive();
  }

  // Every consumer, before and after it reads them.
  KILN_DEVICE void await(u32 number) { fetched_.await(number & 1); }
  KILN_DEVICE void release() { used_.arrive(); }

  alignas(16) ScaleAndBias of_w[TILE_N];  // one part after the other
  float of_a[TILE_M];

 private:
  kiln::Barrier fetched_;
  kiln::Barrier used_;
};

// A tile's residual, in panels of CHUNK columns. Where it has 32 bits or would take more than all COUNT
// stages, it is read from global memory instead.
template <int COUNT>
struct StagedResidual {
  using Panel = kiln::SharedTile<O, TILE_M, CHUNK>;
  static constexpr int kPanels = kTileColumns / CHUNK;
  static constexpr int kInAStage = sizeof(Stage) / sizeof(Panel);
  static constexpr int kWanted = kiln::cdiv(kPanels, kInAStage);
  static constexpr int kStages = RESIDUAL && sizeof(O) == 2 && kWanted <= COUNT ? kWanted : 0;

  static KILN_DEVICE void load(const Call& call, const kiln::TensorMap& map, const Job& job,
                               Producer<COUNT>& producer) {
#pragma unroll 1
    for (u32 first = 0; kStages > 0 && first < kPanels; first += kInAStage) {
      const u32 count = min(kPanels - first, u32{kInAStage});
      producer.fill(count * sizeof(Panel::bytes), [&](Stage& stage, kiln::Barrier& full) {
#pragma unroll 1
        for (u32 i = 0; i < count; ++i)
          kiln::tma_load(map, {job.batch_in(call.residual_batch), job.m, job.n + (first + i) * CHUNK},
                         reinterpret_cast<Panel*>(&stage)[i], full);
      });
    }
  }

  // Sixteen rows and columns from that place in the tile, laid out as a warp's results are.
  KILN_DEVICE kiln::Matrices read(int row, u32 column) const {
    const u32 panel = column / CHUNK, stage = first_stage + panel / kInAStage,
              byte = column % CHUNK * sizeof(O);
    const u32 address = kiln::shared_address(stages + (stage < COUNT ? stage : stage - COUNT)) +
                        panel % kInAStage * sizeof(Panel);
    return TRANSPOSED ? kiln::Matrices::load_transposed(
                            address + kiln::mma::transposed_lane_offset<Panel::kRowBytes>(row, byte))
                      : kiln::Matrices::load(address + kiln::mma::lane_offset<Panel::kRowBytes>(row, byte));
  }

  const Stage* stages;
  u32 first_stage;
};

template <int COUNT>
struct TileHolder {
  static constexpr int kCount = Results::kCount;

  // Of an output, in the block's tile.
  KILN_DEVICE int row(int i) const { return TRANSPOSED ? Results::column(i) : first + Results::row(i); }
  KILN_DEVICE int column(int i) const { return TRANSPOSED ? first + Results::row(i) : Results::column(i); }

  KILN_DEVICE Position position(int i) const { return origin.moved_within(call, row(i), column(i)); }
  KILN_DEVICE float a_scale(int i) const { return scales.of_a[row(i)]; }
  KILN_DEVICE ScaleAndBias scale_and_bias(int part, int i) const {
    return scales.of_w[part * kTileColumns + column(i)];
  }

  KILN_DEVICE void add_residual(float (&values)[kCount]) const {
    if constexpr (StagedResidual<COUNT>::kStages == 0) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] += residual_row(call, position(i))[position(i).n];
    } else {
#pragma unroll
      for (int i = 0; i < kCount; i += 8) {
        const int down = first + i / Results::kInASlab * Slab::kRows + kiln::wave_index() % 4 * 16;
        const int right = Mma::Layout::step(i % Results::kInASlab);
        const auto eight = kiln::bit_cast<kiln::Vector<O, 16 / sizeof(O)>>(
            TRANSPOSED ? residual.read(right, down) : residual.read(down, right));
#pragma unroll
        for (int j = 0; j < 8; ++j) values[i + j] += eight[j];
      }
    }
  }

  const Call& call;
  Position origin;
  int first;  // the warpgroup's first row of the tile, or if TRANSPOSED its first column
  const StagedScales& scales;
  StagedResidual<COUNT> residual;
};
