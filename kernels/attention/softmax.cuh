// The running softmax of one unit's rows, and their results.
//
// Each tile's weights are relative to an earlier large logit, and the sums are rescaled when a far larger one
// comes. A tile that a row does not see changes none of its bits, which is what `batch_invariant` rests on.
#pragma once

#include "kiln/tile/mma.cuh"
#include "kiln/tile/store.cuh"
#include "mask.cuh"

// How a block divides a job among its units. Each has one slab of the rows. Where a row's sums do not fit in
// one unit's registers, COLUMN_PARTS units have the same weights, and each sums COLUMNS of the values.
// With WIDENS_LATE, an 8-bit cache stays narrow in shared memory, and is widened on its way to each product.
template <class Unit, int ROWS, int KEYS, int COLUMN_PARTS, int COLUMNS, bool WIDENS_LATE = false>
struct Tiling {
  using Stored = kiln::Conditional<WIDENS_LATE, KV, T>;
  using Mma = kiln::Mma<T, Unit>;
  static constexpr int kRows = ROWS, kKeys = KEYS, kSlab = Mma::Layout::kRows;
  static constexpr int kUnits = ROWS / kSlab * COLUMN_PARTS, kThreads = kUnits * Mma::kThreads;
  static constexpr int kValueColumns = COLUMN_PARTS * COLUMNS;
  static_assert(ROWS % kSlab == 0 && kValueColumns >= VALUE_WIDTH, "the units must cover the tile");

  using Scores = typename Mma::template Accumulator<kSlab, KEYS>;
  using Sums = kiln::RegTile<float, kSlab, COLUMNS,
                             kiln::Conditional<WIDENS_LATE, kiln::EvenOddLayout, typename Mma::Layout>>;

  static KILN_DEVICE int first_row() { return ROWS == kSlab ? 0 : Mma::index() / COLUMN_PARTS * kSlab; }
  static KILN_DEVICE int first_column() {
    return COLUMN_PARTS == 1 ? 0 : Mma::index() % COLUMN_PARTS * COLUMNS;
  }
};

// Some of a job's rows of the output, as kiln/tile/store.cuh takes them.
template <class Element>
struct OutputTile {
  KILN_DEVICE OutputTile moved(int down, int right) const {
    return {problem,
            {tensor.data + right, tensor.token_stride, tensor.head_stride},
            {of.first_token, of.kv_head, of.first + down, of.count - down},
            rows - down,
            columns - right};
  }

  KILN_DEVICE bool has(int row, int column) const { return row < rows && column < columns; }
  KILN_DEVICE Element* at(int row, int column) const {
    return tensor.at(of.token(*problem, row), of.head(*problem, row)) + column;
  }

  const Problem* problem;
  Heads<Element> tensor;
  Rows of;
  int rows;
  int columns;
};

template <class Tiling>
class Softmax {
 public:
  using Scores = typename Tiling::Scores;
  using Sums = typename Tiling::Sums;
  static constexpr int kSlots = Scores::kSlots;

  struct Running {
    float largest[kSlots];  // to base 2, and up to kSlack less than the true one
    float totals[kSlots];   // of this thread's weights only
  };

  // What the last tile did to the earlier weights.
  struct Corrections {
    float of[kSlots];
  };

  KILN_DEVICE Softmax(const Call& call, const Problem& problem, const Job& job)
      : problem_(problem), job_(job), logits_(call, problem, job, Tiling::first_row()) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      running.largest[slot] = -kiln::infinity(), running.totals[slot] = 0.0f;
  }

  // Turns a tile's products into its weights.
  KILN_DEVICE void weigh(Scores& scores, const KeyTiles<Tiling::kKeys>& tiles) {
    logits_.apply(scores, tiles);
    const float factor = logits_.factor();
    float own[kSlots], offsets[kSlots], factors[kSlots];
    scores.reduce_own(kiln::Max{}, own);
    bool is_usual = true;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      own[slot] = __fmul_rn(own[slot], factor);
      offsets[slot] = running.largest[slot], factors[slot] = factor, corrections.of[slot] = 1.0f;
      is_usual &= own[slot] - offsets[slot] <= kSlack && fabsf(offsets[slot]) < kHuge;
    }
    // On CDNA the branch would cost more registers than wide values leave.
    if (kiln::kWaveSize == 64 || kiln::ballot(!is_usual) != 0)
      raise_offsets(own, offsets), round_huge_rows(scores, offsets, factors);
#pragma unroll
    for (int i = 0; i < Scores::kCount; ++i) {
      scores[i] = kiln::fast_exp2(fmaf(scores[i], factors[Scores::slot(i)], -offsets[Scores::slot(i)]));
      running.totals[Scores::slot(i)] += scores[i];
    }
  }

  // After weigh(), and before that tile's values are added.
  KILN_DEVICE void rescale(Sums& sums) const {
    bool changes = false;
#pragma unroll
    for (const float correction : corrections.of) changes |= correction != 1.0f;
    if (kiln::ballot(changes) == 0) return;
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) sums[i] = __fmul_rn(sums[i], corrections.of[Sums::slot(i)]);
  }

  // A whole unit's result goes to `out`, and a part's to its slot.
  KILN_DEVICE void store(const Sums& sums, const Workspace& workspace) const {
    const Part& part = job_.part;
    const int first_row = Tiling::first_row(), first_column = Tiling::first_column();
    const int own_slot = part.slot(part.index);
    float factors[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int row = first_row + Sums::row_of_slot(slot);
      const float lse = finish(slot, row, factors[slot]);
      if (row >= part.rows.count || first_column + Sums::column(0) > 0) continue;
      if (part.count > 1)
        workspace.lse(own_slot)[row] = lse;
      else if (problem_.lse.data != nullptr)
        *part.rows.in(problem_, problem_.lse, row) = lse;
    }
    // Adding zero makes every zero positive, whichever tiles were visited.
    const auto value = [&](int i) { return fmaf(sums[i], factors[Sums::slot(i)], 0.0f); };
    if (part.count > 1) {
      const int columns = workspace.columns();
      const kiln::GlobalTile<float> to{workspace.values(own_slot), columns, part.rows.count, columns};
      kiln::store_tile_in_pairs<Sums>(to.moved(first_row, first_column), value);
    } else {
      const OutputTile<T> to{&problem_, problem_.out, part.rows, part.rows.count, problem_.value_size};
      kiln::store_aligned_tile<Sums>(to.moved(first_row, first_column), value);
    }
  }

  // A unit that does not weigh the scores itself must be given these.
  Running running;
  Corrections corrections = {};

 private:
  // The weights for 8-bit values are f16 whatever q is, so they start high in its range.
  static constexpr float kLift = sizeof(typename Tiling::Stored) == 1 ? 7.0f : 0.0f;
  // They may grow by 2^8, which f16 still holds. After a row's first tiles, few then need a rescale.
  static constexpr float kSlack = kLift + 8.0f;
  static constexpr float kHuge = 0x1p24f;

  // A row that has seen nothing yet must not subtract one infinity from another.
  static KILN_DEVICE float finite(float largest) { return largest == -kiln::infinity() ? 0.0f : largest; }

  // `own` is the largest of this thread's logits in each row.
  KILN_DEVICE void raise_offsets(const float (&own)[kSlots], float (&offsets)[kSlots]) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float before = running.largest[slot], of_tile = Scores::across_row(own[slot], kiln::Max{});
      running.largest[slot] = of_tile - before > kSlack ? of_tile - kLift : before;
      offsets[slot] = finite(running.largest[slot]);
      corrections.of[slot] = kiln::fast_exp2(before - offsets[slot]);
      running.totals[slot] = __fmul_rn(running.totals[slot], corrections.of[slot]);
    }
  }

  // An offset is rounded, and a fused product is not. Past kHuge the difference could overflow a weight.
  static KILN_DEVICE void round_huge_rows(Scores& scores, const float (&offsets)[kSlots],
                                          float (&factors)[kSlots]) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (__builtin_expect(fabsf(offsets[slot]) < kHuge, 1)) continue;
#pragma unroll
      for (int n = 0; n < Scores::kInARow; ++n)
        scores[Scores::index(slot, n)] = __fmul_rn(scores[Scores::index(slot, n)], factors[slot]);
      factors[slot] = 1.0f;
    }
  }

  // Gives a row's lse, and what its sums are multiplied by. The sink is counted in the first part only.
  KILN_DEVICE float finish(int slot, int row, float& factor) const {
    const Rows& rows = job_.part.rows;
    const bool has_sink = problem_.sinks != nullptr && job_.part.index == 0 && job_.sequence.number >= 0;
    const float sink =
        has_sink ? __fmul_rn(problem_.sinks[rows.head(problem_, row)], kiln::kLog2E) : -kiln::infinity();
    const float offset = finite(fmaxf(running.largest[slot], sink));
    const float correction = kiln::fast_exp2(running.largest[slot] - offset);
    const float total = fmaf(Scores::across_row(running.totals[slot], kiln::Sum{}), correction,
                             kiln::fast_exp2(sink - offset));
    factor =
        total == 0.0f ? 0.0f : problem_.v_scale[rows.kv_head] * correction * kiln::fast_reciprocal(total);
    return (offset + kiln::fast_log2(total)) * kiln::kLn2;
  }

  const Problem& problem_;
  const Job& job_;
  Logits<Scores> logits_;
};
