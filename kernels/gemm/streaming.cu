// y = a w^T on Hopper, for 4-bit weights and up to sixteen rows of a. split.cuh shares out K among blocks.
//
// Here it is the decoding that must keep up with memory, which takes four warps for each scheduler and an
// even load on the multiprocessors. So this kernel uses mma.sync: its warps wait for no others, and a tile
// can have any multiple of 16 rows of w. A warp has one panel of 64 terms, of every PHASES-th stage, for one
// of BANDS parts of those rows.
#include "kiln/nvidia/mma.cuh"
#include "kiln/tile/register.cuh"
#include "split.cuh"

constexpr int kPanels = DEPTH / 64, kPhases = SLICES / kPanels;
static_assert(STAGES % kPhases == 0,
              "a warp that skipped one of a stage's turns could mistake its barrier's phase");

// Where a panel has one scale and one zero point, applying those to its sums halves the decoding. In f16 the
// offset is so large that the sums would lose too many bits, and sixteen rows have too many sums to gain by
// it.
constexpr bool kScalesSumsOfPanels =
    kind == kind_int4 && GROUP >= 64 && TILE_M == 8 && kiln::kIsSame<T, kiln::bf16>;

// Sixty-four terms of the tile's rows of a, as mma.sync's right operands.
class PanelOfA {
 public:
  KILN_DEVICE PanelOfA(const Stage& stage, u32 panel) {
    const u32 start = kiln::shared_address(&stage.a.panel(panel)), lane = kiln::lane_index();
#pragma unroll
    for (int i = 0; i < 2 * kEights; ++i)
      halves_[i / 2][i % 2] =
          kiln::Matrices::load(start + kiln::swizzled<128>(i / 2 * 8 + lane % 8, i % 2 * 64 + lane / 8 * 16));
  }

  // With sixteen rows of w.
  KILN_DEVICE void multiply_add(const u32 (&pairs)[16], float* sums) const {
#pragma unroll
    for (int i = 0; i < 4 * kEights; ++i) {
      const int k = i / kEights, eight = i % kEights;
      const u32 *w = pairs + 4 * k, *terms = halves_[eight][k / 2].words + k % 2 * 2;
      kiln::mma::multiply_add<T>({{w[0], w[1], w[2], w[3]}}, {{terms[0], 0, terms[1], 0}}, 0,
                                 sums + 4 * eight);
    }
  }

 private:
  static constexpr int kEights = TILE_M / 8;

  kiln::Matrices halves_[kEights][2];
};

class WarpSummer {
 public:
  KILN_DEVICE explicit WarpSummer(Shared& shared) : shared_(shared) {}

  template <class Notice>
  KILN_DEVICE void multiply(const Call&, const Job& job, Notice notice) {
    auto state = kiln::RingCursor<STAGES>::after(slice_ / kPanels);
#pragma unroll 1
    for (int step = slice_ / kPanels; step < job.steps.count(); step += kPhases, state.advance(kPhases)) {
      notice(step);
      shared_.pipeline.wait(state);
      Factors& factors = shared_.pipeline.factors[state.index];
      add_panel(shared_.stages[state.index], factors, slice_ % kPanels * 64);
      kiln::fence_proxy_async();  // Without it, TMA could refill a stage that ldmatrix is still reading.
      factors.used.arrive();
      __syncwarp();
      shared_.pipeline.release(state.index);
    }
  }

  KILN_DEVICE void put_down() const {
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i)
      shared_.sums[slice_ * TILE_M + Sums::column(i)][place_of(top_ + Sums::row(i))] = sums_[i];
  }

 private:
  using Sums = kiln::RegTile<float, TILE_N / BANDS, TILE_M, kiln::QuadLayout<32>>;

  KILN_DEVICE void add_panel(const Stage& stage, const Factors& factors, u32 panel) {
    const PanelOfA a(stage, panel);
    kScalesSumsOfPanels ? add_codes(a, stage, factors, panel) : add_weights(a, stage, factors, panel);
  }

  KILN_DEVICE void add_weights(const PanelOfA& a, const Stage& stage, const Factors& factors, u32 panel) {
#pragma unroll
    for (int slab = 0; slab < Sums::kSlabs; ++slab) {
      u32 weights[16];
      factors.decode(stage.w, top_ + 16 * slab, panel, weights);
      a.multiply_add(weights, sums_.values + slab * Sums::kInASlab);
    }
  }

  // The sum of (code - zero) a is that of (offset + code) a, less (offset + zero) times that of a.
  KILN_DEVICE void add_codes(const PanelOfA& a, const Stage& stage, const Factors& factors, u32 panel) {
    u32 pairs[16];
    float sums_of_a[Sums::kInASlab] = {};
#pragma unroll
    for (int i = 0; i < 16; ++i) pairs[i] = kiln::pack_pair<T>(1.0f, 1.0f);
    a.multiply_add(pairs, sums_of_a);
#pragma unroll
    for (int slab = 0; slab < Sums::kSlabs; ++slab) {
      const int top = top_ + 16 * slab;
      Factors::for_each_pair(stage.w, top, panel, [&](int i, u32 word, int pair) {
        pairs[i] = Decoder<>::with_offset(word, pair);
      });
      float sums[Sums::kInASlab];
#pragma unroll
      for (int i = 0; i < Sums::kInASlab; ++i)
        sums[i] =
            -(Decoder<>::kOffset + factors.zero(top + Sums::row(i), panel)) * sums_of_a[i / 4 * 4 + i % 2];
      a.multiply_add(pairs, sums);
#pragma unroll
      for (int i = 0; i < Sums::kInASlab; ++i)
        sums_[slab * Sums::kInASlab + i] +=
            static_cast<float>(factors.scale(top + Sums::row(i), panel)) * sums[i];
    }
  }

  Shared& shared_;
  const u32 warp_ = kiln::uniform(kiln::wave_index());
  const u32 slice_ = warp_ % SLICES;
  const int top_ = BANDS > 1 ? warp_ / SLICES* Sums::kRows : 0;
  Sums sums_ = {};
};

extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
    gemm_streaming(const __grid_constant__ Call call, const __grid_constant__ kiln::TensorMap a,
                   const __grid_constant__ kiln::TensorMap last_of_a,
                   const __grid_constant__ kiln::TensorMap w) {
  run_split<WarpSummer, kPhases>(call, {a, last_of_a, w});
}
