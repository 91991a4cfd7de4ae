// The exponential race: give each token a time e / weight, with e exponential, and the earliest is an exact
// draw. A token's e does not depend on who computes it, so the order of the entries is immaterial.
#pragma once

#include "kiln/random.cuh"

namespace kiln::sampling {

// Entries are words that compare by time and then by token: the largest wins, and 0 is no entry.
KILN_DEVICE u64 race_entry(float score, int token) {
  return u64{ordered_key(score)} << 32 | ~static_cast<u32>(token);
}

KILN_DEVICE int winner(u64 entry) { return static_cast<int>(~static_cast<u32>(entry)); }

// One block of random bits serves four neighbouring tokens.
KILN_DEVICE float race_score(float log2_weight, const RandomBits& bits, int token) {
  return log2_weight - fast_log2(exponential(bits.word(token & 3)));
}

}  // namespace kiln::sampling
