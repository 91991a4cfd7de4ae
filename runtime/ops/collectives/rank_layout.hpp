#pragma once

#include <vector>

#include "kiln/collectives.h"

namespace kiln::core::collectives {

// Ascending.
std::vector<int> group_of(const kiln_rank_layout& layout, kiln_parallel kind, int rank);

// Throws unless there can be such a rank in such a world.
void check_place(int rank, int world);

}  // namespace kiln::core::collectives
