// What a block sets up once: its shared memory, and its view of the bias tables.
#pragma once

#include "workspace.cuh"

// Where a block reads the tables: each from its own copy in shared memory, or from the workspace.
struct Tables {
  // By the whole block, which must then synchronise.
  KILN_DEVICE Tables(const Workspace& workspace, u32* shared)
      : time(PRELOADS_TIME ? shared : workspace.time_table()),
        position(PRELOADS_POSITIONS ? reinterpret_cast<float*>(shared + time_words(workspace))
                                    : workspace.position_table()) {
    if (PRELOADS_TIME) copy(workspace.time_table(), shared, time_words(workspace));
    if (PRELOADS_POSITIONS) {
      copy(reinterpret_cast<const u32*>(workspace.position_table()), shared + time_words(workspace),
           workspace.position_table_words());
    }
  }

  const u32* time;
  const float* position;  // with its first and last entries repeated TILE_N times

 private:
  static KILN_DEVICE int time_words(const Workspace& workspace) {
    return PRELOADS_TIME ? workspace.time_table_words() : 0;
  }

  static KILN_DEVICE void copy(const u32* from, u32* to, int words) {
#pragma unroll 8
    for (int i = threadIdx.x; i < words; i += THREADS) to[i] = from[i];
  }
};

struct alignas(1024) Kibibyte {
  kiln::u8 bytes[1024];
};
extern __shared__ Kibibyte dynamic_shared[];

// A pass's own part of shared memory. The tables follow it.
template <class Layout>
KILN_DEVICE Layout& shared_as() {
  static_assert(sizeof(Layout) <= TILE_BYTES);
  return *reinterpret_cast<Layout*>(dynamic_shared);
}

// What all of a block's jobs have in common.
struct Context {
  // By the whole block, which must then synchronise.
  template <class Layout>
  static KILN_DEVICE Context of(const Call& call, kiln::u8* scratch, Layout& shared) {
    const Workspace workspace(call, scratch);
    return {call, workspace, Tables(workspace, reinterpret_cast<u32*>(&shared + 1))};
  }

  const Call& call;
  Workspace workspace;
  Tables tables;
};
