// Groups, agreement, the choice of path, and refusals.
#include <cstring>

#include "tests/collectives/ranks.hpp"

namespace kiln::test {
namespace {

std::set<std::vector<int>> groups_of(const RankLayout& layout, kiln_parallel kind) {
  std::set<std::vector<int>> groups;
  for (int rank = 0; rank < layout.world_size; ++rank) {
    EXPECT_THAT(layout.group(kind, rank), ::testing::Contains(rank));
    groups.insert(layout.group(kind, rank));
  }
  return groups;
}

TEST(RankLayouts, GiveEachKindOfGroup) {
  using Groups = std::set<std::vector<int>>;
  const RankLayout cube{8, 2, 2, 2};
  EXPECT_EQ(groups_of(cube, KILN_TENSOR_PARALLEL), (Groups{{0, 1}, {2, 3}, {4, 5}, {6, 7}}));
  EXPECT_EQ(groups_of(cube, KILN_PIPELINE_PARALLEL), (Groups{{0, 2}, {1, 3}, {4, 6}, {5, 7}}));
  EXPECT_EQ(groups_of(cube, KILN_DATA_PARALLEL), (Groups{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  EXPECT_EQ(groups_of(cube, KILN_EXPERT_PARALLEL), (Groups{{0, 1, 4, 5}, {2, 3, 6, 7}}));
  const RankLayout two_replicas{24, 3, 2, 2};
  EXPECT_THAT(two_replicas.group(KILN_PIPELINE_PARALLEL, 22), ElementsAre(19, 22));
  EXPECT_THAT(two_replicas.group(KILN_DATA_PARALLEL, 22), ElementsAre(16, 22));
  EXPECT_THAT(two_replicas.group(KILN_EXPERT_PARALLEL, 22), ElementsAre(15, 16, 17, 21, 22, 23));
}

TEST(RankLayouts, NameWhatDoesNotFit) {
  const auto refusal = [](RankLayout layout, int rank = 0) {
    return error_of([&] { layout.group(KILN_DATA_PARALLEL, rank); });
  };
  EXPECT_THAT(refusal({8, 2, 3}), mentions("tensor 2 x pipeline 3 x data 1 does not divide", "8"));
  EXPECT_THAT(refusal({8, 0}), mentions("tensor 0"));
  EXPECT_THAT(refusal({8}, 8), mentions("no rank 8 in a world of 8"));
  EXPECT_THAT(refusal({1 << 30}), mentions("from 1 to 16384"));
}

using SettingUp = OnRanks;

TEST_P(SettingUp, FailsOnAllRanksIfOneDisagrees) {
  on_each_rank([](const Rank& rank) {
    const auto refusal = [&](const std::function<void(Ranks&, CommunicatorOptions&)>& change) {
      Ranks ranks = rank.ranks;
      CommunicatorOptions options;
      if (rank.index == 1) change(ranks, options);
      return error_of([&] { Communicator(rank.runtime, rank.device, ranks, options); });
    };
    EXPECT_THAT(refusal([](auto& ranks, auto&) { ranks.world_size = 1; }),
                mentions("world size", "rank 1 says 1"));
    EXPECT_THAT(refusal([](auto& ranks, auto&) { ranks.world_size = 1 << 30; }), mentions("world size"));
    EXPECT_THAT(refusal([](auto& ranks, auto&) { ranks.rank = 0; }), mentions("place 1", "rank 0"));
    EXPECT_THAT(refusal([](auto&, auto& options) { options.heap_bytes = 1 << 20; }),
                mentions("disagree on heap_bytes", "33554432", "rank 1 has 1048576"));
    EXPECT_THAT(refusal([](auto&, auto& options) { options.reserved_bytes = 1; }),
                mentions("reserved_bytes"));
    EXPECT_THAT(refusal([](auto&, auto& options) { options.peer_max = "1M"; }), mentions("KILN_PEER_MAX"));
    EXPECT_THAT(refusal([](auto&, auto& options) { options.one_shot_max = "soon"; }),
                mentions("on rank 1", "KILN_ONE_SHOT_MAX", "soon"));
    EXPECT_THAT(refusal([](auto&, auto& options) { options.timeout_seconds = -1; }),
                mentions("on rank 1: timeout_seconds"));
    const TempDir folder;
    if (rank.index == 1) folder.write("all_gather.json", "{");
    const Runtime with_broken_module({.cache_dir = shared_cache(), .module_path = folder.path()});
    EXPECT_THAT(error_of([&] { Communicator(with_broken_module, rank.device, rank.ranks); }),
                mentions("on rank 1", "all_gather.json"));
    const auto of_another_release = [&](const void* mine, void* all, std::size_t bytes) {
      std::string greeting(static_cast<const char*>(mine), bytes);
      rank.ranks.all_gather(replaced(greeting, "Kiln 0", "Kiln 9").data(), all, bytes);
    };
    EXPECT_THAT(refusal([&](auto& ranks, auto&) { ranks.all_gather = of_another_release; }),
                mentions("disagree on the version", "rank 1 has 'Kiln 9"));
  });
}

TEST_P(SettingUp, FailsOnAllRanksIfAllAreWrong) {
  on_each_rank([](const Rank& rank) {
    Ranks more = rank.ranks;
    ++more.world_size;
    EXPECT_THAT(error_of([&] { Communicator(rank.runtime, rank.device, more); }),
                mentions(fmt::format("the all-gather joins {} ranks", rank.world)));
    EXPECT_THAT(error_of([&] { rank.connect({.heap_bytes = rank.small_heap().heap_bytes - 1}); }),
                mentions("heap_bytes", fmt::format("at least {}", rank.small_heap().heap_bytes)));
    EXPECT_THAT(error_of([&] { rank.connect({.reserved_bytes = SIZE_MAX}); }),
                mentions("more than reserved_bytes"));
    const Ranks broken{
        0, 2, [](const void*, void*, std::size_t) { throw std::runtime_error("the network is down"); }};
    EXPECT_EQ(error_of([&] { Communicator(rank.runtime, rank.device, broken); }), "the network is down");
    EXPECT_THAT(error_of([&] { Communicator(rank.runtime, rank.device, Ranks{0, 2}); }),
                mentions("need an all-gather"));
  });
}

TEST_P(SettingUp, ChoosesThePathBySizeAndWorld) {
  on_each_rank([](const Rank& rank) {
    const Communicator usual = rank.connect({.nccl = "off"});
    EXPECT_EQ(usual.path_for(80 << 10), KILN_PATH_ONE_SHOT);
    EXPECT_EQ(usual.path_for(160 << 10), rank.world <= 4 ? KILN_PATH_ONE_SHOT : KILN_PATH_TWO_SHOT);
    EXPECT_EQ(usual.path_for(1 << 30), rank.world <= 2 ? KILN_PATH_ONE_SHOT : KILN_PATH_TWO_SHOT);
    EXPECT_STREQ(usual.info().why_no_nccl, "KILN_NCCL is off");
    const Communicator changed = rank.connect({.one_shot_max = "1K"});
    EXPECT_EQ(changed.path_for(1024), KILN_PATH_ONE_SHOT);
    EXPECT_EQ(changed.path_for(1025), KILN_PATH_TWO_SHOT);
  });
}

TEST_P(SettingUp, LeavesACommunicatorWholeAfterItRefusesACall) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.timeout_seconds = 20, .nccl = "off"});
    const Array x = rank.input(f32, Numbers(24, 1), {4, 6}), half = rank.output(f16, {4, 6}),
                ids = rank.output(i32, {4, 6}), weight = rank.input(f32, Numbers(6, 1), {6});
    const Tensor gapped(x.data(), rank.device, f32, {4, 3}, {6, 1}), front(x.data(), rank.device, f32, {20});
    const Tensor shifted(static_cast<float*>(x.data()) + 4, rank.device, f32, {20});
    const Tensor elsewhere(x.data(), Device::cuda(9), f32, {24});
    const std::vector<std::pair<std::function<void()>, std::string>> refusals{
        {[&] { comm.all_reduce(x, half); }, "all_reduce: 'y' has type f16; it must be f32"},
        {[&] { comm.all_reduce(ids, ids); }, "'x' has type i32; it must be one of bf16, f16, f32"},
        {[&] { comm.all_reduce(x, front); }, "it must have 24 elements, as 'x' has"},
        {[&] { comm.all_reduce(gapped, gapped); }, "must be packed"},
        {[&] { comm.all_reduce(front, shifted); }, "'y' and 'x' overlap"},
        {[&] { comm.all_reduce(elsewhere, x); }, "'x' is on cuda:9, but the communicator is on"},
        {[&] { comm.all_reduce(x, x, {nullptr, KILN_PATH_NCCL}); }, "there is no NCCL: KILN_NCCL is off"},
        {[&] { comm.all_reduce_rmsnorm(x, front, x); }, "'weight' has shape [20]"},
        {[&] { comm.all_reduce_rmsnorm(x, weight, x, {.residual = &x}); }, "'residual' and 'x' overlap"},
        {[&] { comm.all_reduce_rmsnorm(x, weight, x, {}, {nullptr, KILN_PATH_INT4}); },
         "only all_reduce has lossy paths"},
        {[&] {
           Communicator::Call call;
           call.reserved = 1;
           comm.all_reduce(x, x, call);
         },
         "`reserved` is 1"},
        {[&] { comm.all_gather(x, x); }, "those of 'x' for each of"},
        {[&] { comm.reduce_scatter(x, x); }, "those of 'y' for each of"},
        {[&] { comm.all_to_all(front, ids, front, ids); }, "needs at least 2 dimensions"},
        {[&] { comm.send(x, rank.world); }, "there is no rank"},
        {[&] { comm.send(x, rank.index); }, "must receive in the same call"},
        {[&] { comm.dispatch({half, ids, x}, 7, {half, ids, x}); }, "7 experts cannot be shared equally"}};
    for (const auto& [call, message] : refusals) EXPECT_THAT(error_of(call), HasSubstr(message));
    rank.finish(comm, [&] { comm.all_reduce(x, x, rank.stream); });
    EXPECT_THAT(x.values(), Each(rank.world));
    comm.close();
    EXPECT_THAT(error_of([&] { comm.all_reduce(x, x); }), mentions("closed"));
  });
}

INSTANTIATE_TEST_SUITE_P(On, SettingUp,
                         ::testing::Values(World{"cpu", 2, true}, World{"cpu", 4, true},
                                           World{"cpu", 8, false}, World{"cuda", 2, true},
                                           World{"hip", 2, false}),
                         name_of_world);

}  // namespace
}  // namespace kiln::test
