#include "runtime/ops/collectives/rank_layout.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"

namespace kiln::core::collectives {

void check_place(int rank, int world) {
  if (world < 1 || world > KILN_MAX_WORLD_SIZE)
    fail(KILN_INVALID_ARGUMENT, "the world size is {}; it must be from 1 to {}", world, +KILN_MAX_WORLD_SIZE);
  if (rank < 0 || rank >= world)
    fail(KILN_INVALID_ARGUMENT, "there is no rank {} in a world of {}", rank, world);
}

std::vector<int> group_of(const kiln_rank_layout& layout, kiln_parallel kind, int rank) {
  const auto& [size, world, tensor, pipeline, data] = layout;
  check_place(rank, world);
  if (std::min({tensor, pipeline, data}) < 1 || world % tensor != 0 || world / tensor % pipeline != 0 ||
      world / tensor / pipeline % data != 0) {
    fail(KILN_INVALID_ARGUMENT, "tensor {} x pipeline {} x data {} does not divide the world size, {}",
         tensor, pipeline, data, world);
  }
  if (static_cast<unsigned>(kind) > KILN_EXPERT_PARALLEL)
    fail(KILN_INVALID_ARGUMENT, "{} is no kiln_parallel", static_cast<int>(kind));

  // The lowest rank of a group stands for it.
  const auto leader_of = [&](int member) {
    const int t = member % layout.tensor;
    const int p = member / layout.tensor % layout.pipeline;
    const int d = member / layout.tensor / layout.pipeline % layout.data;
    if (kind == KILN_TENSOR_PARALLEL || kind == KILN_EXPERT_PARALLEL) member -= t;
    if (kind == KILN_PIPELINE_PARALLEL) member -= p * layout.tensor;
    if (kind == KILN_DATA_PARALLEL || kind == KILN_EXPERT_PARALLEL)
      member -= d * layout.pipeline * layout.tensor;
    return member;
  };
  std::vector<int> members;
  for (int member = 0; member < world; ++member) {
    if (leader_of(member) == leader_of(rank)) members.push_back(member);
  }
  return members;
}

}  // namespace kiln::core::collectives
