// The blocks that have one row, and how they hand over its token.
#pragma once

#include "kiln/overlap.cuh"
#include "kiln/team.cuh"

namespace kiln::sampling {

using RowTeam = Team<CLUSTERED>;

// The one thread that writes a row's results.
KILN_DEVICE bool is_leader() { return RowTeam::rank() == 0 && threadIdx.x == 0; }

// A token of -1 says that the row has none to give. `valid` may be absent.
KILN_DEVICE void write_token(int token, const Indices<void>& tokens, const Column<u8>& valid, i64 position) {
  tokens.set(position, max(token, 0));
  if (valid) valid[position] = token >= 0 ? 1 : 0;
}

}  // namespace kiln::sampling
