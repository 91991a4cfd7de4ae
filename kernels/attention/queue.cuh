// The schedule of any batch. Where a sequence has many units, each is a job, and blocks take those from a
// queue, longest first. All other units are cut into runs. The queue mixes the runs among the jobs, so that
// some blocks wait for memory while others multiply.
#pragma once

#include "kiln/overlap.cuh"
#include "schedule.cuh"

extern "C" __global__ void attention_reset(u32* queue) {
  kiln::let_next_kernel_start();
  kiln::await_previous_kernel();
  if (threadIdx.x == 0) *queue = 0;
}

// It lies in shared memory, and one whole wave makes each call.
template <int TILE_ROWS, int TILE_KEYS>
class QueueScheduler {
  // Where even one query's heads fill two tiles, two tickets in a row get the same keys, so that one block
  // finds them in L2. A unit then has the rows of both.
  static constexpr int kSiblings = kiln::kIsMultiple<FIXED_GROUP, 2 * TILE_ROWS> ? 2 : 1;
  using Own = Units<kSiblings * TILE_ROWS, TILE_KEYS>;

  // A sequence's work.
  struct Load : Own {
    Load() = default;
    KILN_DEVICE Load(const Problem& problem, Sequence sequence) : Own(problem, sequence) {
      const auto tiles_of = [&](int row_tile) {
        return this->row_tiles > 0 ? this->at(problem, 0, row_tile).tiles.size() : 0;
      };
      const int first = tiles_of(0), last = tiles_of(this->row_tiles - 1);
      unit_steps = 1 + max(first, last);
      is_even = 4 * min(first, last) >= 3 * max(first, last);
    }

    // `share` is one block's part of all the steps. Units of one length leave blocks idle unless each has
    // several. Those of a causal prompt shorten to nothing, and so fill the gaps themselves.
    KILN_DEVICE bool stays_whole(float share) const {
      return batch_invariant || share == kiln::infinity() ||
             (this->row_tiles > 1 && share >= (is_even ? 3.0f : 0.75f) * static_cast<float>(unit_steps));
    }

    KILN_DEVICE i64 jobs(float share) const { return stays_whole(share) ? this->count : 0; }
    KILN_DEVICE i64 shared_steps(float share) const {
      return stays_whole(share) ? 0 : i64{this->count} * unit_steps;
    }

    int unit_steps;
    bool is_even;
  };

 public:
  // The first sequences, as start() read them. Most batches have no others.
  struct Seen {
    Load load;
    bool is_there;
  };

  KILN_DEVICE Seen start(const Problem& problem, const Workspace& workspace) {
    const int blocks = cdiv<u32>(gridDim.x, kSiblings), runs = workspace.runs / kSiblings;
    State state = {.ticket = -1, .runs = runs};
    const Seen seen{Cursor{}.load(problem, {}), true};
    // With no share, no unit stays whole. So the first pass counts all the steps.
#pragma unroll 1
    for (int pass = 0; pass < (batch_invariant ? 1 : 2); ++pass) {
      state.share = static_cast<float>(state.steps) * kiln::fast_reciprocal(static_cast<float>(blocks));
      // If there is a block for each unit, sharing them out must save more than the merge costs.
      if (pass > 0 && state.units <= blocks && static_cast<float>(state.longest - kMergeSteps) <= state.share)
        state.share = kiln::infinity();
      count(problem, seen, state);
    }
    if constexpr (!batch_invariant)
      state.run.length = max(cdiv<i64>(state.steps, state.jobs > 0 ? runs : min(runs, blocks)), kShortestRun);
    keep(state_, state), keep(of_jobs_, {}), keep(of_runs_, {});
    return seen;
  }

  // Leaves the block's next job in job().
  KILN_DEVICE void advance(const Problem& problem, const Workspace& workspace, const Seen& seen) {
    State state = state_;
    while (state.run.is_done()) {
      state.ticket = state.ticket < 0 ? blockIdx.x : gridDim.x + draw(workspace);
      const int place = state.ticket / kSiblings;
      if (place >= state.jobs + state.runs) return keep(job_.part.count, 0);
      const int run = runs_before(place, state);
      if (runs_before(place + 1, state) == run)
        return keep(state_, state), find_whole_job(problem, seen, state.share, place - run);
      state.run = Run<i64, 1>::of(run, state.run.length, state.steps);
      state.run.number += sibling(state) * state.runs;
      state.run.clear_parts(workspace);
    }
    keep(state_, state);
    keep(state_.run.step, find_next_in_run(problem, workspace, seen, state_));
  }

  KILN_DEVICE const Job& job() const { return job_; }

 private:
  // The merge of large parts takes about as long as so many tiles.
  static constexpr int kMergeSteps = 4;
  // A shorter run would spend more time on its partial result than on its keys.
  static constexpr i64 kShortestRun = MLA ? 4 : 2;
  // So much of the keys and values is taken to stay in L2.
  static constexpr int kCachedElements = (24 << 20) / sizeof(KV);

  // It goes only forwards.
  struct Cursor : SequenceCursor {
    KILN_DEVICE Load load(const Problem& problem, const Seen& seen) const {
      return seen.is_there && first == 0 ? seen.load : Load{problem, read(problem, fetch(problem))};
    }

    // With the sequences' sizes laid end to end, the lane whose sequence has that place calls
    // `found(load, offset)`. It returns that lane.
    template <class Size, class Found>
    KILN_DEVICE int seek(const Problem& problem, const Seen& seen, i64 place, Size size_of, Found found) {
      while (!is_done(problem)) {
        const Load own = load(problem, seen);
        const i64 size = size_of(own), end = before + kiln::wave_inclusive_sum(size);
        if (const u64 lanes = kiln::ballot(place < end); lanes != 0) {
          if (kiln::lane_index() == kiln::first_lane(lanes)) found(own, place - (end - size));
          return kiln::first_lane(lanes);
        }
        before = kiln::shuffle(end, kiln::kWaveSize - 1);
        pass(own.sequence);
      }
      return 0;
    }

    i64 before;
  };

  struct State {
    int ticket;
    int runs;
    int jobs = 0;
    int units = 0;
    int longest = 0;  // of their steps
    float share = 0.0f;
    i64 steps = 0;  // in all the runs
    Run<i64, 1> run = {};
  };

  static KILN_DEVICE void count(const Problem& problem, const Seen& seen, State& state) {
    u32 jobs = 0, units = 0, longest = 0;
    u64 steps = 0;
#pragma unroll 1
    for (Cursor cursor = {}; !cursor.is_done(problem);) {
      const Load load = cursor.load(problem, seen);
      jobs += load.jobs(state.share), steps += load.shared_steps(state.share);
      units += load.count, longest = max(longest, static_cast<u32>(load.unit_steps));
      cursor.pass(load.sequence);
    }
    state.jobs = kiln::whole_wave(jobs, kiln::Sum{});
    if constexpr (batch_invariant) return;
    state.steps = kiln::whole_wave(steps, kiln::Sum{});
    state.units = kiln::whole_wave(units, kiln::Sum{}),
    state.longest = kiln::whole_wave(longest, kiln::Max{});
  }

  static KILN_DEVICE int draw(const Workspace& workspace) {
    return kiln::shuffle(kiln::lane_index() == 0 ? atomicAdd(workspace.queue, 1u) : 0, 0);
  }

  static KILN_DEVICE int sibling(const State& state) { return state.ticket % kSiblings; }

  KILN_DEVICE Job own_rows(Job job) const {
    if constexpr (kSiblings > 1)
      job.part.rows.first += sibling(state_) * TILE_ROWS, job.part.rows.count = TILE_ROWS;
    return job;
  }

  // Half of the runs are spread evenly among the jobs. The rest come last, to fill the gaps that jobs leave.
  static KILN_DEVICE int runs_before(int ticket, const State& state) {
    const int early = state.share == kiln::infinity() ? 0 : state.runs / 2, mixed = state.jobs + early;
    if (ticket >= mixed) return ticket - state.jobs;
    return cdiv<u64>(u64{static_cast<u32>(ticket)} * early, mixed);
  }

  // As many heads as fit in L2 go through their rows together, from the last, which see the most keys.
  KILN_DEVICE void find_whole_job(const Problem& problem, const Seen& seen, float share, int number) {
    const auto jobs = [&](const Load& load) { return load.jobs(share); };
    Cursor cursor = of_jobs_;
    cursor.seek(problem, seen, number, jobs, [&](const Load& load, int unit) {
      const int cached_keys = kCachedElements / (problem.size + problem.value_size);
      const int together = clamp(cached_keys / max(load.sequence.keys, 1), 1, problem.kv_heads);
      const int first_head = unit / (together * load.row_tiles) * together;
      const int heads = min(together, problem.kv_heads - first_head),
                rest = unit - first_head * load.row_tiles;
      job_ = own_rows(load.at(problem, first_head + rest % heads, load.row_tiles - 1 - rest / heads));
    });
    keep(of_jobs_, cursor);
  }

  // It returns the step after the job's last.
  KILN_DEVICE i64 find_next_in_run(const Problem& problem, const Workspace& workspace, const Seen& seen,
                                   const State& state) {
    const auto steps = [&](const Load& load) { return load.shared_steps(state.share); };
    Run<i64, 1> run = state.run;
    i64 next = run.end;
    Cursor cursor = of_runs_;
    const int finder = cursor.seek(problem, seen, run.step, steps, [&](const Load& load, i64 offset) {
      job_ = own_rows(run.take(problem, load, load.unit_steps, offset));
      workspace.announce(job_.part);
      next = run.step;
    });
    keep(of_runs_, cursor);
    return kiln::shuffle(next, finder);
  }

  template <class Value>
  static KILN_DEVICE void keep(Value& shared, Value value) {
    __syncwarp();
    if (kiln::lane_index() == 0) shared = value;
    __syncwarp();
  }

  State state_;
  Cursor of_jobs_, of_runs_;
  Job job_;
};
