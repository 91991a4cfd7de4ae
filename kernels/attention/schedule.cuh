// Which block attends to what. Every block works that out from the lengths, so the host need not know them.
//
// A unit is a tile of rows, with all the keys that they see. Where a sequence has many units, each is a job,
// and blocks take those from a queue, longest first. The key tiles of all other units are laid end to end and
// cut into equal runs. A run has at most two units that it shares with other runs, so it leaves at most two
// partial results, which merge.cuh joins. The queue mixes runs among the jobs, so that some blocks wait for
// memory while others multiply.
#pragma once

#include "kiln/overlap.cuh"
#include "kiln/wave.cuh"
#include "sequence.cuh"

// One of the partial results of a unit.
struct Part {
  // The first is at the end of its run, and the others are at the start of theirs.
  KILN_DEVICE int slot(int part) const { return 2 * (first_run + part) + (part == 0 ? 1 : 0); }

  Rows rows;
  int first_run;
  int index;
  int count;  // 1 for a whole unit, and 0 in a slot that is not used
  int unused;
};

struct Job {
  KILN_DEVICE bool exists() const { return part.count > 0; }

  Sequence sequence;
  Part part;
  Span keys;   // that any of its rows sees
  Span tiles;  // of keys, which are counted from key 0
};

// There are two slots for each run. A slot's rows are all the values, and then all the logarithms.
struct Workspace {
  static constexpr int kColumns = (Dv + 3) / 4 * 4;

  KILN_DEVICE float* values(int slot) const { return results + i64{slot} * slot_rows * (kColumns + 1); }
  KILN_DEVICE float* lse(int slot) const { return values(slot) + slot_rows * kColumns; }

  u32* queue;
  Part* parts;
  float* results;
  int runs;
  int slot_rows;
};

#define ATTENTION_PARAMETERS const Call call, u32 *queue, int *parts, float *results, i64 runs, i64 slot_rows
#define ATTENTION_WORKSPACE                                                                             \
  Workspace {                                                                                           \
    queue, reinterpret_cast<Part*>(parts), results, static_cast<int>(runs), static_cast<int>(slot_rows) \
  }

extern "C" __global__ void attention_reset(u32* queue) {
  kiln::await_previous_kernel();
  if (threadIdx.x == 0) *queue = 0;
}

// It lies in shared memory, and one whole wave makes each call. Without QUEUED there are only runs, one for
// each block.
template <int TILE_ROWS, int TILE_KEYS, bool QUEUED>
class Scheduler {
 public:
  KILN_DEVICE void start(const Problem& problem, const Workspace& workspace) {
    State state = {.ticket = -1};
    // With no share, no unit stays whole. So the first pass counts all the steps.
#pragma unroll 1
    for (int pass = 0; pass < (QUEUED && !batch_invariant ? 2 : 1); ++pass) {
      state.share = static_cast<float>(state.steps) * kiln::fast_reciprocal(static_cast<float>(gridDim.x));
      count(problem, state);
    }
    if constexpr (!batch_invariant) {
      const i64 runs = state.jobs > 0 ? workspace.runs : min(workspace.runs, static_cast<int>(gridDim.x));
      state.run_length = max(cdiv(state.steps, runs), kShortestRun);
    }
    keep(state_, state), keep(of_jobs_, {}), keep(of_runs_, {});
  }

  // Leaves the block's next job in job().
  KILN_DEVICE void advance(const Problem& problem, const Workspace& workspace) {
    State state = state_;
    while (state.step == state.run_end) {
      state.ticket = state.ticket < 0 ? blockIdx.x : gridDim.x + (QUEUED ? draw(workspace) : state.ticket);
      if (state.ticket >= state.jobs + workspace.runs) {
        if (kiln::lane_index() == 0) job_.part.count = 0;
        return keep(state_, state);
      }
      state.run = runs_before(state.ticket, state, workspace);
      if (QUEUED && runs_before(state.ticket + 1, state, workspace) == state.run)
        return keep(state_, state), find_whole_job(problem, state.share, state.ticket - state.run);
      state.step = min(state.run * state.run_length, state.steps);
      state.run_end = min(state.step + state.run_length, state.steps);
      if (kiln::lane_index() < 2) workspace.parts[2 * state.run + kiln::lane_index()].count = 0;
      __syncwarp();
    }
    keep(state_, state);
    keep(state_.step, find_next_in_run(problem, workspace, state_));
  }

  KILN_DEVICE const Job& job() const { return job_; }

 private:
  // A shorter run would spend more time on its partial result than on its keys.
  static constexpr i64 kShortestRun = 2;
  // So much of the keys and values is taken to stay in L2.
  static constexpr int kCachedKeys = (24 << 20) / ((D + Dv) * sizeof(KV));

  // A sequence's work. A unit takes one step to start, and one for each tile of keys.
  struct Load {
    KILN_DEVICE Load(const Problem& problem, Sequence sequence)
        : sequence(sequence),
          row_tiles(cdiv(sequence.queries * GROUP, TILE_ROWS)),
          units(row_tiles * problem.kv_heads) {
      const auto tiles_of = [&](int row_tile) {
        return row_tiles > 0 ? unit(problem, 0, row_tile).tiles.size() : 0;
      };
      const int first = tiles_of(0), last = tiles_of(row_tiles - 1);
      unit_steps = 1 + max(first, last);
      is_even = 4 * min(first, last) >= 3 * max(first, last);
    }

    KILN_DEVICE Job unit(const Problem& problem, int kv_head, int row_tile) const {
      const int first = row_tile * TILE_ROWS;
      const Rows rows{sequence.first_token, kv_head, first, min(sequence.queries * GROUP - first, TILE_ROWS)};
      const Span keys = sequence.seen_by(problem, rows.query(0), rows.query(TILE_ROWS));
      return {sequence, {rows, 0, 0, 1, 0}, keys, keys.tiles<TILE_KEYS>()};
    }

    // `share` is one block's part of all the steps. Units of one length leave blocks idle unless each has
    // several. Those of a causal prompt shorten to nothing, and so fill the gaps themselves.
    KILN_DEVICE bool stays_whole(float share) const {
      return batch_invariant ||
             (QUEUED && row_tiles > 1 && share >= (is_even ? 3.0f : 0.75f) * static_cast<float>(unit_steps));
    }

    KILN_DEVICE i64 jobs(float share) const { return stays_whole(share) ? units : 0; }
    KILN_DEVICE i64 shared_steps(float share) const {
      return stays_whole(share) ? 0 : i64{units} * unit_steps;
    }

    Sequence sequence;
    int row_tiles;
    int units;
    int unit_steps;
    bool is_even;
  };

  // It goes through the sequences, one for each lane at a time, and only forwards.
  struct Cursor {
    // Offsets count as their running maximum, so that no contents give one row to two sequences.
    KILN_DEVICE Load read(const Problem& problem) const {
      const int i = first + kiln::lane_index();
      int end = problem.tokens;
      if (i <= problem.sequences)
        end = problem.q_offsets ? static_cast<int>(clamp<i64>(problem.q_offsets.at(i), token, problem.tokens))
                                : i * (problem.tokens / max(problem.sequences, 1));
      end = kiln::wave_inclusive_scan(end, kiln::Max{});
      const int below = __shfl_up_sync(0xffffffffu, end, 1);
      return {problem, Sequence::read(problem, i - 1, {kiln::lane_index() == 0 ? token : below, end})};
    }

    KILN_DEVICE void pass(const Load& load) {
      first += kiln::kWaveSize;
      token = kiln::shuffle(load.sequence.first_token + load.sequence.queries, kiln::kWaveSize - 1);
    }

    // With the sequences' sizes laid end to end, the lane whose sequence has that place calls
    // `found(load, offset)`. It returns that lane.
    template <class Size, class Found>
    KILN_DEVICE int seek(const Problem& problem, i64 place, Size size_of, Found found) {
      while (token < problem.tokens) {
        const Load load = read(problem);
        const i64 size = size_of(load), end = before + kiln::wave_inclusive_sum(size);
        if (const u64 lanes = kiln::ballot(place < end); lanes != 0) {
          if (kiln::lane_index() == kiln::first_lane(lanes)) found(load, place - (end - size));
          return kiln::first_lane(lanes);
        }
        before = kiln::shuffle(end, kiln::kWaveSize - 1);
        pass(load);
      }
      return 0;
    }

    int first;
    int token;
    i64 before;
  };

  struct State {
    int ticket;
    int run = 0;
    int jobs = 0;
    float share = 0.0f;
    i64 steps = 0;  // in all the runs
    i64 run_length = 0;
    i64 step = 0;  // the next of this run
    i64 run_end = 0;
  };

  static KILN_DEVICE void count(const Problem& problem, State& state) {
    u32 jobs = 0;
    u64 steps = 0;
#pragma unroll 1
    for (Cursor cursor = {}; cursor.token < problem.tokens;) {
      const Load load = cursor.read(problem);
      jobs += load.jobs(state.share), steps += load.shared_steps(state.share);
      cursor.pass(load);
    }
    if constexpr (QUEUED) state.jobs = kiln::whole_wave(jobs, kiln::Sum{});
    if constexpr (!batch_invariant) state.steps = kiln::whole_wave(steps, kiln::Sum{});
  }

  static KILN_DEVICE int draw(const Workspace& workspace) {
    return kiln::shuffle(kiln::lane_index() == 0 ? atomicAdd(workspace.queue, 1u) : 0, 0);
  }

  // Half of the runs are spread evenly among the jobs. The rest come last, to fill the gaps that jobs leave.
  static KILN_DEVICE int runs_before(int ticket, const State& state, const Workspace& workspace) {
    const int early = workspace.runs / 2, mixed = state.jobs + early;
    if (!QUEUED || ticket >= mixed) return ticket - state.jobs;
    return cdiv<u64>(u64{static_cast<u32>(ticket)} * early, mixed);
  }

  // As many heads as fit in L2 go through their rows together, from the last, which see the most keys.
  KILN_DEVICE void find_whole_job(const Problem& problem, float share, int number) {
    const auto jobs = [&](const Load& load) { return load.jobs(share); };
    Cursor cursor = of_jobs_;
    cursor.seek(problem, number, jobs, [&](const Load& load, int unit) {
      const int together = clamp(kCachedKeys / max(load.sequence.keys, 1), 1, problem.kv_heads);
      const int first_head = unit / (together * load.row_tiles) * together;
      const int heads = min(together, problem.kv_heads - first_head),
                rest = unit - first_head * load.row_tiles;
      job_ = load.unit(problem, first_head + rest % heads, load.row_tiles - 1 - rest / heads);
    });
    keep(of_jobs_, cursor);
  }

  // It returns the step after the job's last.
  KILN_DEVICE i64 find_next_in_run(const Problem& problem, const Workspace& workspace, const State& state) {
    const auto steps = [&](const Load& load) { return load.shared_steps(state.share); };
    i64 end = state.run_end;
    Cursor cursor = of_runs_;
    const int finder = cursor.seek(problem, state.step, steps, [&](const Load& load, i64 offset) {
      const int unit = offset / load.unit_steps, done = offset - i64{unit} * load.unit_steps;
      const i64 begin = state.step - done, unit_end = begin + load.unit_steps;
      Job job = load.unit(problem, unit / load.row_tiles, unit % load.row_tiles);
      // A unit's steps are an estimate, so its last part takes whatever tiles are left.
      if (end < unit_end)
        job.tiles.end = min(job.tiles.end, job.tiles.begin + static_cast<int>(end - begin) - 1);
      job.tiles.begin += max(done - 1, 0);

      const u32 length = min(state.run_length, i64{kLongest});
      job.part.index = cdiv<u32>(done, length);
      job.part.first_run = state.run - job.part.index;
      job.part.count = job.part.index + 1 + cdiv<u32>(max(unit_end - end, i64{0}), length);
      if (job.part.count > 1) workspace.parts[job.part.slot(job.part.index)] = job.part;
      job_ = job;
      end = min(end, unit_end);
    });
    keep(of_runs_, cursor);
    return kiln::shuffle(end, finder);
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
