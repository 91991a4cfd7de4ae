// Which block attends to what. Every block works that out from the lengths, so the host need not know them.
//
// A unit is a tile of rows, with all the keys that they see. It takes some steps to start, and one for each
// tile of keys. The steps of many units are laid end to end and cut into equal runs. A run has at most two
// units that it shares with other runs, so it leaves at most two partial results, which merge.cuh joins.
// runs.cuh gives each block one run, and queue.cuh mixes runs among whole units.
#pragma once

#include "sequence.cuh"

// One of the partial results of a unit.
struct alignas(16) Part {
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
  KILN_DEVICE int columns() const { return (value_size + 3) / 4 * 4; }
  KILN_DEVICE float* values(int slot) const { return results + i64{slot} * slot_rows * (columns() + 1); }
  KILN_DEVICE float* lse(int slot) const { return values(slot) + slot_rows * columns(); }

  // Tells the merge what a slot will hold.
  KILN_DEVICE void announce(const Part& part) const {
    if (part.count > 1) parts[part.slot(part.index)] = part;
  }

  u32* queue;
  Part* parts;
  float* results;
  int runs;
  int slot_rows;
  kiln::Size<FIXED_DV> value_size;
};

#define ATTENTION_PARAMETERS const Call call, u32 *queue, int *parts, float *results, i64 runs, i64 slot_rows
#define ATTENTION_WORKSPACE                                                                              \
  Workspace {                                                                                            \
    queue, reinterpret_cast<Part*>(parts), results, static_cast<int>(runs), static_cast<int>(slot_rows), \
        Problem::of(call).value_size                                                                     \
  }

// A sequence's units.
template <int TILE_ROWS, int TILE_KEYS>
struct Units {
  Units() = default;
  KILN_DEVICE Units(const Problem& problem, Sequence sequence)
      : sequence(sequence),
        row_tiles(cdiv<u32>(sequence.queries * problem.group, TILE_ROWS)),
        count(row_tiles * problem.kv_heads) {}

  KILN_DEVICE Job at(const Problem& problem, int kv_head, int row_tile) const {
    const int first = row_tile * TILE_ROWS;
    const Rows rows{sequence.first_token, kv_head, first,
                    min(sequence.queries * problem.group - first, TILE_ROWS)};
    const Span keys = sequence.seen_by(problem, rows.query(problem, 0), rows.query(problem, TILE_ROWS));
    return {sequence, {rows, 0, 0, 1, 0}, keys, keys.tiles<TILE_KEYS>()};
  }

  Sequence sequence;
  int row_tiles;
  int count;
};

// What is left of a run. Steps is the type that counts them, and a unit takes TO_START before its first tile.
template <class Steps, int TO_START>
struct Run {
  // With all steps cut into runs of that length.
  static KILN_DEVICE Run of(int number, Steps length, Steps steps) {
    const Steps first = min(number * length, steps);
    return {number, length, first, min(first + length, steps)};
  }

  KILN_DEVICE bool is_done() const { return step == end; }

  // By a whole wave, before the first job.
  KILN_DEVICE void clear_parts(const Workspace& workspace) const {
    if (kiln::lane_index() < 2) workspace.parts[2 * number + kiln::lane_index()].count = 0;
    __syncwarp();
  }

  // Its next job, which lies so many steps into a sequence whose units each take `unit_steps`.
  template <class AnyUnits>
  KILN_DEVICE Job take(const Problem& problem, const AnyUnits& units, int unit_steps, Steps offset) {
    const u32 unit = offset / unit_steps;
    const int done = offset - Steps{unit} * unit_steps;
    const Steps begin = step - done, unit_end = begin + unit_steps;
    const u32 kv_head = units.row_tiles == 1 ? unit : unit / units.row_tiles;
    Job job = units.at(problem, kv_head, unit - kv_head * units.row_tiles);
    // A unit's steps are an estimate, so its last part takes whatever tiles are left.
    if (end < unit_end)
      job.tiles.end = min(job.tiles.end, job.tiles.begin + static_cast<int>(end - begin) - TO_START);
    job.tiles.begin += max(done - TO_START, 0);

    const u32 each = min(length, Steps{kLongest});
    job.part.index = cdiv<u32>(done, each);
    job.part.first_run = number - job.part.index;
    job.part.count = job.part.index + 1 + cdiv<u32>(unit_end - min(end, unit_end), each);
    step = min(end, unit_end);
    return job;
  }

  int number;
  Steps length;
  Steps step;
  Steps end;
};
