// Which tokens are live, and which expert serves a slot.
#pragma once

#include "kiln/math.cuh"

constexpr int kSkipped = -1;

KILN_DEVICE kiln::u32 live_tokens(const Call& call) {
  return call.live_tokens ? kiln::clamp<kiln::i64>(call.live_tokens.at(0), 0, call.T) : call.T;
}

// Among the experts that are held here.
template <bool HAS_MAP>
KILN_DEVICE int local_expert(const Call& call, kiln::i64 id, kiln::i64 experts) {
  if constexpr (HAS_MAP) id = id >= 0 && id < call.ALL_EXPERTS ? call.expert_map.at(id) : kSkipped;
  return id >= 0 && id < experts ? static_cast<int>(id) : kSkipped;
}
