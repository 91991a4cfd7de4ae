// An expert layer whose experts are spread over the ranks: dispatch, moe_experts and combine.
#include <kiln/ops/moe_experts.hpp>
#include <numeric>

#include "tests/collectives/ranks.hpp"
#include "tests/support/gating.hpp"

namespace kiln::test {
namespace {

struct SpreadLayer {
  static constexpr std::int64_t kEach = 2, kSlots = 2, kWidth = 32;

  // Any rank can work out any other's weights. They are scaled by a power of two, which bf16 holds exactly.
  static Numbers weights_of(int rank, std::int64_t rows, int draw) {
    Numbers weights = Rank::numbers_of(rank, bf16, kEach * rows * kWidth, draw);
    for (double& weight : weights) weight /= 4;
    return weights;
  }
  static Numbers gate_up_of(int rank) { return weights_of(rank, 2 * kWidth, 1); }
  static Numbers down_of(int rank) { return weights_of(rank, kWidth, 2); }

  static Numbers output_of(int expert, const double* x) {
    const auto rank = static_cast<int>(expert / kEach);
    const Numbers gate_up = gate_up_of(rank), down = down_of(rank);
    const auto sum = [&](const Numbers& matrices, std::int64_t row, const double* with) {
      return std::inner_product(with, with + kWidth, matrices.begin() + (row * kWidth), 0.0);
    };
    const std::int64_t first = expert % kEach * kWidth;
    Numbers h(kWidth), d(kWidth);
    for (std::int64_t j = 0; j < kWidth; ++j)
      h[j] = gated(sum(gate_up, (2 * first) + j, x), sum(gate_up, (2 * first) + kWidth + j, x), {});
    for (std::int64_t j = 0; j < kWidth; ++j) d[j] = sum(down, first + j, h.data());
    return d;
  }

  // Rows that were not routed to a rank stay NaN there, and must have no effect.
  static void check(const Rank& rank, Communicator& comm, std::int64_t tokens) {
    const int experts = rank.world * static_cast<int>(kEach);
    const std::int64_t everyones = rank.world * tokens;
    std::mt19937_64 random(rank.index);
    Numbers chosen(tokens * kSlots), shares(tokens * kSlots), local(experts, -1), wanted(tokens * kWidth);
    const Numbers rows = Rank::numbers_of(rank.index, bf16, tokens * kWidth);
    for (std::int64_t slot = 0; slot < tokens * kSlots; ++slot) {
      const int expert = static_cast<int>(random() % (experts + 1)) - (slot == 0 ? 0 : 1);
      chosen[slot] = expert % experts, shares[slot] = slot % 2 == 0 ? 0.75 : 0.25;
      if (expert < 0) continue;
      const Numbers d = output_of(expert % experts, &rows[slot / kSlots * kWidth]);
      for (std::int64_t j = 0; j < kWidth; ++j) wanted[(slot / kSlots * kWidth) + j] += shares[slot] * d[j];
    }
    std::iota(local.begin() + (rank.index * kEach), local.begin() + ((rank.index + 1) * kEach), 0);

    const Array x = rank.input(bf16, rows, {tokens, kWidth}), all_x = rank.output(bf16, {everyones, kWidth});
    const Array ids = rank.input(i32, chosen, {tokens, kSlots}),
                all_ids = rank.output(i32, {everyones, kSlots});
    const Array weights = rank.input(f32, shares, {tokens, kSlots}),
                all_weights = rank.output(f32, {everyones, kSlots});
    const Array gate_up = rank.input(bf16, gate_up_of(rank.index), {kEach, 2 * kWidth, kWidth});
    const Array down = rank.input(bf16, down_of(rank.index), {kEach, kWidth, kWidth}),
                map = rank.input(i32, local);
    const Array outputs = rank.output(bf16, {everyones, kWidth}), y = rank.output(bf16, {tokens, kWidth});
    const std::array args =
        moe_experts_args({all_x, all_ids, all_weights}, {gate_up, down}, outputs, {.expert_map = &map});
    const Op op = rank.runtime.op("moe_experts");
    const Buffer workspace(rank.device, u8, {static_cast<std::int64_t>(op.query(args).workspace_bytes)});
    op.prepare(args);
    rank.finish(comm, [&] {
      comm.dispatch({x, ids, weights}, experts, {all_x, all_ids, all_weights}, rank.stream);
      op(args, rank.stream, workspace.as_workspace());
      comm.combine(outputs, all_ids, experts, y, rank.stream);
    });
    EXPECT_LT(relative_error(y.values(), wanted), 0.01) << tokens << " tokens";
  }
};

using Experts = OnRanks;

TEST_P(Experts, RunBetweenDispatchAndCombine) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.timeout_seconds = 60});
    for (const std::int64_t tokens : {1, 9}) SpreadLayer::check(rank, comm, tokens);
  });
}

INSTANTIATE_TEST_SUITE_P(On, Experts, ::testing::ValuesIn(worlds_of_several()), name_of_world);

}  // namespace
}  // namespace kiln::test
