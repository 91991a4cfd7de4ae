// The schedule of a batch that only decodes: each block has one run. Such a call can be over in microseconds,
// so the way to the first job is short, and counts in 32 bits. The config sees to it that those suffice.
#pragma once

#include "schedule.cuh"

// It lies in shared memory, and one whole wave makes each call. With several TEAMS, each wave of a block has
// a run of its own.
template <int TILE_ROWS, int TILE_KEYS, int TEAMS = 1>
class RunScheduler {
  // A lane's sequence.
  struct Turn {
    Sequence sequence;
    int unit_steps;
    u32 begin, end;  // among all the steps
  };

 public:
  // The sequences as start() read them, if one turn took them all.
  struct Seen {
    Turn turn;
    bool is_there;
  };

  KILN_DEVICE Seen start(const Problem& problem, const Workspace& workspace) {
    const Siblings siblings(problem);
    Cursor cursor = {}, passed = {{}, ~0u};  // Lane i remembers where the i-th turn began.
    Sequence::Entries entries = cursor.fetch(problem);
    Turn turn;
#pragma unroll 1
    do {
      if (cursor.first == kiln::lane_index() * kiln::kWaveSize) passed = cursor;
      const Sequence::Entries own = entries;
      if (cursor.first + kiln::kWaveSize <= problem.sequences)
        entries = cursor.fetch(problem, kiln::kWaveSize);
      turn = cursor.read_turn(problem, own);
      cursor.pass(turn);
    } while (!cursor.is_done(problem));

    const u32 steps = cursor.before;
    const u32 runs = workspace.runs >> siblings.bits;
    auto run = Run<u32, START_STEPS>::of(blockIdx.x + (team() >> siblings.bits) * gridDim.x,
                                         max(cdiv(steps, runs), 1u), steps);
    run.number += siblings.own() * runs;
    run.clear_parts(workspace);
    const int last = __popcll(kiln::ballot(passed.before <= run.step)) - 1;
    const Cursor own{{last * kiln::kWaveSize, kiln::shuffle(passed.token, last)},
                     kiln::shuffle(passed.before, last)};
    if (kiln::lane_index() == 0) run_ = run, cursor_ = own;
    __syncwarp();
    return {turn, cursor.first == kiln::kWaveSize};
  }

  // Leaves the team's next job in job().
  KILN_DEVICE void advance(const Problem& problem, const Workspace& workspace, Seen seen) {
    Run<u32, START_STEPS> run = run_;
    Cursor cursor = cursor_;
    __syncwarp();
    if (kiln::lane_index() == 0) job_.part.count = 0;
#pragma unroll 1
    for (; !run.is_done() && !cursor.is_done(problem); cursor.pass(seen.turn), seen.is_there = false) {
      if (!seen.is_there) seen.turn = cursor.read_turn(problem, cursor.fetch(problem));
      const Turn& turn = seen.turn;
      const bool is_own = run.step >= turn.begin && run.step < turn.end;
      if (kiln::ballot(is_own) == 0) continue;
      __syncwarp();
      if (!is_own) return;
      const Units<TILE_ROWS, TILE_KEYS> units(problem, turn.sequence);
      Job job = run.take(problem, units, turn.unit_steps, run.step - turn.begin);
      const Siblings siblings(problem);
      job.part.rows.kv_head = (job.part.rows.kv_head << siblings.bits) + siblings.own();
      workspace.announce(job.part);
      job_ = job, run_ = run, cursor_ = cursor;
      return;
    }
  }

  KILN_DEVICE const Job& job() const { return job_; }

 private:
  static KILN_DEVICE int team() { return TEAMS > 1 ? kiln::wave_index() : 0; }

  // Teams go through the same keys of neighbouring heads, whose rows usually lie side by side in memory. They
  // are as many as the largest power of two that divides both the teams and the heads.
  struct Siblings {
    KILN_DEVICE explicit Siblings(const Problem& problem)
        : bits(TEAMS > 1 ? __ffs(problem.kv_heads | TEAMS) - 1 : 0) {}
    KILN_DEVICE int own() const { return team() & ((1 << bits) - 1); }

    int bits;
  };

  struct Cursor : SequenceCursor {
    KILN_DEVICE Turn read_turn(const Problem& problem, const Sequence::Entries& entries) const {
      const Sequence own = read(problem, entries);
      const int unit_steps = START_STEPS + own.seen_by(problem, 0, own.queries - 1).tiles<TILE_KEYS>().size();
      const u32 steps =
          (Units<TILE_ROWS, TILE_KEYS>(problem, own).count >> Siblings(problem).bits) * unit_steps;
      const u32 end = before + kiln::wave_inclusive_sum(steps);
      return {own, unit_steps, end - steps, end};
    }

    KILN_DEVICE void pass(const Turn& turn) {
      SequenceCursor::pass(turn.sequence);
      before = kiln::shuffle(turn.end, kiln::kWaveSize - 1);
    }

    u32 before;
  };

  Run<u32, START_STEPS> run_;
  Cursor cursor_;
  Job job_;
};
