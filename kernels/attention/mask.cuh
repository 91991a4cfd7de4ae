// Which tiles of keys a job visits, and how their products become logits: the scale, the cap, ALiBi, the
// user's hooks, and last the mask.
#pragma once

#include "schedule.cuh"

// One pair of a query and a key, for the hooks.
struct Site {
  int sequence, head;
  int token;     // the query's row of q
  int position;  // and where it stands among the sequence's keys
  int key;
  int q_len, kv_len;
};

// How many of a tile's pairs `visible` lets through.
enum class Cover { none, some, all };

#include "kiln/hooks/scores"

// A member of that name counts even if it cannot be called, so that a wrong signature is an error.
template <class Own>
constexpr bool kHasScore =
    requires { &Own::score; } || requires(Call call) { Own{}.score(call, Site{}, 0.0f); };
template <class Own>
constexpr bool kHasVisible =
    requires { &Own::visible; } || requires(Call call) { Own{}.visible(call, Site{}); };
template <class Own>
constexpr bool kHasCover =
    requires { &Own::cover; } || requires(Call call) { Own{}.cover(call, Site{}, Site{}); };

KILN_DEVICE Site site_of(const Problem& problem, const Job& job, int row, int key) {
  const Rows& rows = job.part.rows;
  const Sequence& sequence = job.sequence;
  return {sequence.number,
          rows.head(problem, row),
          rows.token(problem, row),
          sequence.position(rows.query(problem, row)),
          key,
          sequence.queries,
          sequence.keys};
}

// Goes through a job's tiles, but for those that `cover` hides. A whole wave makes each call, and each lane
// asks about one of the next tiles, so that the hook's loads are seldom waited for.
template <int TILE_KEYS, class Own = Hooks>
class KeyTiles {
 public:
  KILN_DEVICE KeyTiles(const Call& call, const Job& job)
      : call_(call), job_(job), tile_(kiln::uniform(job.tiles.begin)), end_(kiln::uniform(job.tiles.end)) {
    skip_hidden();
  }

  KILN_DEVICE bool is_done() const { return tile_ >= end_; }
  KILN_DEVICE int left() const { return end_ - tile_; }  // at most
  KILN_DEVICE int first_key() const { return tile_ * TILE_KEYS; }
  KILN_DEVICE bool is_all_visible() const { return (all_visible_ & 1) != 0; }

  KILN_DEVICE void advance() {
    pass(1);
    skip_hidden();
  }

  // Where one of the tile's keys lies. A key that no row sees may hold anything, so it is not loaded.
  KILN_DEVICE Place place(const Problem& problem, int key) const {
    key += first_key();
    return !is_done() && job_.keys.has(key) ? job_.sequence.place(problem, key) : Place{};
  }

 private:
  static constexpr int kAtOnce = 32;

  KILN_DEVICE void pass(int tiles) {
    tile_ += tiles;
    if constexpr (kHasCover<Own>) wanted_ = u64{wanted_} >> tiles, all_visible_ = u64{all_visible_} >> tiles;
  }

  KILN_DEVICE void skip_hidden() {
    if constexpr (kHasCover<Own>) {
      while (wanted_ == 0 && !is_done()) {
        const Cover own = kiln::lane_index() < kAtOnce ? cover(tile_ + kiln::lane_index()) : Cover::none;
        wanted_ = kiln::ballot(own != Cover::none), all_visible_ = kiln::ballot(own == Cover::all);
        if (wanted_ == 0) tile_ += kAtOnce;
      }
      if (wanted_ != 0) pass(kiln::first_lane(wanted_));
    }
  }

  KILN_DEVICE Cover cover(int tile) const {
    if (tile >= end_) return Cover::none;
    const Problem problem = Problem::of(call_);
    Site first = site_of(problem, job_, 0, max(tile * TILE_KEYS, job_.keys.begin));
    Site last =
        site_of(problem, job_, job_.part.rows.count - 1, min((tile + 1) * TILE_KEYS, job_.keys.end) - 1);
    if (first.token != last.token)
      first.head = job_.part.rows.kv_head * problem.group, last.head = first.head + problem.group - 1;
    return Own{}.cover(call_, first, last);
  }

  const Call& call_;
  const Job& job_;
  int tile_;
  int end_;
  u32 wanted_ = 0;  // a bit for each tile from this one on
  u32 all_visible_ = 0;
};

// For one unit's rows of a job.
template <class Scores, class Own = Hooks>
class Logits {
 public:
  KILN_DEVICE Logits(const Call& call, const Problem& problem, const Job& job, int first_row)
      : call_(call),
        problem_(problem),
        job_(job),
        first_row_(first_row),
        scale_(problem.scale * problem.k_scale[job.part.rows.kv_head]) {
    const Rows& rows = job.part.rows;
    seen_by_all_ = job.sequence.seen_by(problem, rows.query(problem, first_row + Scores::kRows - 1),
                                        rows.query(problem, first_row));
#pragma unroll
    for (int slot = 0; slot < Scores::kSlots; ++slot) {
      const int query = rows.query(problem, row(slot));
      seen_[slot] = job.sequence.seen_by(problem, query, query);
      if constexpr (ALIBI) slopes_[slot] = problem.slopes[rows.head(problem, row(slot))];
    }
  }

  // What apply() leaves must still be multiplied by this, to give logits to base 2. It is positive, so it can
  // wait until the maximum is known, and then costs nothing.
  KILN_DEVICE float factor() const { return scales_late() ? scale_ * kiln::kLog2E : 1.0f; }

  template <class Tiles>
  KILN_DEVICE void apply(Scores& scores, const Tiles& tiles) const {
    const int first_key = tiles.first_key();
    const bool is_edge = first_key < seen_by_all_.begin || first_key + Scores::kColumns > seen_by_all_.end;
    if (!scales_late()) adjust(scores, first_key);
    if (is_edge || (kHasScore<Own> && batch_invariant))
      apply_hooks<true>(scores, first_key, tiles.is_all_visible()), mask(scores, first_key);
    else
      apply_hooks<false>(scores, first_key, tiles.is_all_visible());
  }

 private:
  KILN_DEVICE int row(int slot) const { return first_row_ + Scores::row_of_slot(slot); }
  KILN_DEVICE bool scales_late() const { return !SOFTCAP && !ALIBI && !kHasScore<Own> && scale_ > 0.0f; }

  // The instruction for tanh is too coarse, since the cap magnifies its error.
  static KILN_DEVICE float tanh_of(float x) {
    if constexpr (sizeof(T) == 4) return tanhf(x);
    return fmaf(-2.0f, kiln::fast_reciprocal(kiln::fast_exp2(x * (2.0f * kiln::kLog2E)) + 1.0f), 1.0f);
  }

  // The hook gets natural logits, and is followed by the change of base.
  KILN_DEVICE void adjust(Scores& scores, int first_key) const {
    constexpr float kUnit = kHasScore<Own> ? 1.0f : kiln::kLog2E;
    const float scale = SOFTCAP ? scale_ * kiln::fast_reciprocal(problem_.softcap) : scale_ * kUnit;
#pragma unroll
    for (int i = 0; i < Scores::kCount; ++i) {
      scores[i] = __fmul_rn(scores[i], scale);
      if constexpr (SOFTCAP) scores[i] = __fmul_rn(tanh_of(scores[i]), problem_.softcap * kUnit);
      if constexpr (ALIBI) {
        const int slot = Scores::slot(i);
        const int ahead = site_of(problem_, job_, row(slot), 0).position - first_key - Scores::column(0);
        const float distance = static_cast<float>(ahead) - static_cast<float>(Scores::Layout::step(i));
        scores[i] = fmaf(-kUnit * slopes_[slot], fabsf(distance), scores[i]);
      }
    }
  }

  // Calls `change(site, score)`. At an edge, a key that the built-in mask hides stands for the nearest that
  // it shows. So a hook is asked only about those, and yet its loads need no branches.
  template <bool IS_EDGE, class Change>
  KILN_DEVICE void change_each(Scores& scores, int first_key, Change change) const {
#pragma unroll
    for (int slot = 0; slot < Scores::kSlots; ++slot) {
      if (IS_EDGE && seen_[slot].size() == 0) continue;
#pragma unroll
      for (int n = 0; n < Scores::kInARow; ++n) {
        const int i = Scores::index(slot, n);
        int key = first_key + Scores::column(0) + Scores::Layout::step(i);
        if constexpr (IS_EDGE) key = clamp(key, seen_[slot].begin, seen_[slot].end - 1);
        scores[i] = change(site_of(problem_, job_, row(slot), key), scores[i]);
      }
    }
  }

  template <bool IS_EDGE>
  KILN_DEVICE void apply_hooks(Scores& scores, int first_key, [[maybe_unused]] bool is_all_visible) const {
    if constexpr (kHasScore<Own>)
      change_each<IS_EDGE>(scores, first_key, [&](Site site, float score) {
        return __fmul_rn(Own{}.score(call_, site, score), kiln::kLog2E);
      });
    if constexpr (kHasVisible<Own>) {
      if (!is_all_visible)
        change_each<IS_EDGE>(scores, first_key, [&](Site site, float score) {
          return Own{}.visible(call_, site) ? score : -kiln::infinity();
        });
    }
  }

  // One unsigned comparison tests both ends of a span.
  KILN_DEVICE void mask(Scores& scores, int first_key) const {
#pragma unroll
    for (int i = 0; i < Scores::kCount; ++i) {
      const Span seen = seen_[Scores::slot(i)];
      const u32 past_begin = first_key + Scores::column(0) - seen.begin + Scores::Layout::step(i);
      if (past_begin >= static_cast<u32>(seen.size())) scores[i] = -kiln::infinity();
    }
  }

  const Call& call_;
  const Problem& problem_;
  const Job& job_;
  int first_row_;
  float scale_;
  Span seen_by_all_;
  Span seen_[Scores::kSlots];
  float slopes_[Scores::kSlots] = {};
};
