// Ranks that are late, dead, out of step or long at it.
#include <unistd.h>

#include <thread>

#include "kernels/lib/heap_head.h"
#include "runtime/device/device.hpp"
#include "tests/collectives/ranks.hpp"

namespace kiln::test {
namespace {

using Faults = OnRanks;
using ::testing::IsNan;

// A step through every kind of call, each of which takes the last one's result: so one wrong value stays. As
// a whole it adds 1 to each of `state`, which must be the same on all ranks, and small whole numbers.
class Steps {
 public:
  Steps(const Rank& rank, Communicator& comm)
      : state(rank.input(f32, Numbers(kWidth), {1, kWidth})),
        rank_(rank),
        comm_(comm),
        share_(rank.input(f32, Numbers(kWidth, rank.index == 0 ? 1 : 0), {1, kWidth})),
        ones_(rank.input(f32, Numbers(kWidth, 1))),
        sum_(rank.output(f32, {1, kWidth})),
        all_(rank.output(f32, {rank.world, kWidth})),
        normalised_(rank.output(f32, {1, kWidth})) {}

  void queue(Stream stream, bool has_two_shots = false) const {
    const int next = (rank_.index + 1) % rank_.world,
              previous = (rank_.index + rank_.world - 1) % rank_.world;
    const Communicator::Call call{stream, has_two_shots ? KILN_PATH_TWO_SHOT : KILN_PATH_ONE_SHOT};
    const Tensor nexts(static_cast<float*>(all_.data()) + (next * kWidth), rank_.device, f32, {1, kWidth});
    comm_.all_reduce_rmsnorm(share_, ones_, normalised_, {.residual = &state}, call);
    comm_.all_reduce(state, sum_, call);
    comm_.all_gather(state, all_, call);
    comm_.send_receive(nexts, next, state, previous, call);
  }

  void expect(int steps) const {
    EXPECT_THAT(state.values(), Each(steps));
    EXPECT_THAT(sum_.values(), Each(steps * rank_.world));
  }

  static constexpr std::int64_t kWidth = 600;
  Array state;

 private:
  const Rank& rank_;
  Communicator& comm_;
  Array share_, ones_, sum_, all_, normalised_;
};

TEST_P(Faults, SkewedRanksGetTheRightResults) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.timeout_seconds = 20});
    const Steps steps(rank, comm);
    std::mt19937 random(rank.index);
    rank.finish(comm, [&] {
      for (int i = 0; i < 40; ++i) {
        if (random() % 4 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(random() % 10));
        steps.queue(rank.stream, i % 3 == 0);
      }
    });
    steps.expect(40);
  });
}

TEST_P(Faults, GraphsReplayThousandsOfTimesWithNoNewKernel) {
  on_each_rank([&](const Rank& rank) {
    Communicator comm = rank.connect({.timeout_seconds = 20});
    rank.runtime.freeze(KILN_FROZEN_REFUSING);
    const Steps steps(rank, comm);
    rank.meet();
    const auto graph =
        core::device_with_id(rank.device).record([&](Stream stream) { steps.queue(stream, true); });
    const int replays = is_slow() ? 20 : !is_cpu() ? 3000 : rank.world == 2 ? 2000 : 100;
    // On a GPU each runs the graph twice.
    rank.finish(comm, [&] {
      for (int i = 0; i < (is_cpu() ? replays : replays / 2); ++i) graph->replay();
    });
    steps.expect(replays);
  });
}

TEST_P(Faults, CountersWrapRound) {
  on_each_rank([](const Rank& rank) {
    for (const unsigned start : {0xfffffff9U, 0x7ffffffaU}) {
      Communicator comm = rank.connect({.timeout_seconds = 20});
      heap_head::Head head{};
      ASSERT_EQ(kiln_device_copy(rank.device, &head, comm.heap().data(), sizeof(head), nullptr), KILN_OK);
      std::ranges::fill(head.barriers, start);
      for (auto& of_block : head.arrivals) std::ranges::fill(of_block, heap_head::Arrival{start, 0});
      std::ranges::fill(head.mail, heap_head::Mail{{{start, 0}, {start, 0}}, start, start, start});
      ASSERT_EQ(kiln_device_copy(rank.device, comm.heap().data(), &head, sizeof(head), nullptr), KILN_OK);
      const Steps steps(rank, comm);
      rank.finish(comm, [&] {
        for (int i = 0; i < 12; ++i) {
          if (i % rank.world == rank.index) std::this_thread::sleep_for(std::chrono::milliseconds(3));
          steps.queue(rank.stream);
        }
      });
      steps.expect(12);
      ASSERT_EQ(kiln_device_copy(rank.device, &head, comm.heap().data(), sizeof(head), nullptr), KILN_OK);
      EXPECT_EQ(head.barriers[0], start + 36);
    }
  });
}

TEST_P(Faults, ALatePeerIsATimeOutForEveryRank) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.timeout_seconds = 0.3});
    const Array x = rank.input(f32, Numbers(5000, 1)), y = rank.output(f32, {5000});
    // It comes only when the others have given up.
    for (const bool is_turn : {rank.index != 0, rank.index == 0}) {
      rank.meet();
      if (!is_turn) continue;
      for (int i = 0; i < 100; ++i) comm.all_reduce(x, x, rank.stream);
      EXPECT_EQ(kiln_comm_synchronize(comm.handle(), rank.stream), KILN_TIMED_OUT);
      EXPECT_THAT(kiln_last_error(), mentions("timed out", "dead or late", "0.3"));
    }
    rank.meet();
    EXPECT_THAT(x.values(), Each(IsNan()));
    EXPECT_THAT(error_of([&] { comm.all_reduce(x, y); }), mentions("all_reduce: timed out"));
    EXPECT_THAT(error_of([&] { comm.close(); }), mentions("timed out"));
  });
}

TEST_P(Faults, ClosingTellsARankThatTookNoPart) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.timeout_seconds = 0.1});
    const Array y = rank.output(f32, {1});
    rank.meet();
    if (rank.index == 1) {
      comm.receive(y, 0, {rank.stream, KILN_PATH_ONE_SHOT});
      rank.device.synchronize(rank.stream);
    }
    EXPECT_THAT(error_of([&] { comm.close(); }), mentions("timed out: rank 1 waited in vain for rank 0"));
  });
}

// Only a process can die alone.
std::vector<World> worlds_of_processes() {
  std::vector<World> worlds = worlds_of_several();
  std::erase_if(worlds, [](const World& world) { return !world.has_processes; });
  return worlds;
}

using FaultsOfProcesses = Faults;

TEST_P(FaultsOfProcesses, ADeadPeerIsATimeOut) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.timeout_seconds = 1});
    const Array x = rank.input(f32, Numbers(100, 1));
    rank.finish(comm, [&] { comm.all_reduce(x, x, rank.stream); });
    if (rank.index == 0) ::_exit(0);
    comm.receive(x, 0, {rank.stream, KILN_PATH_ONE_SHOT});
    comm.all_reduce(x, x, rank.stream);
    EXPECT_THAT(error_of([&] { comm.synchronize(rank.stream); }), mentions("timed out", "for rank 0"));
    EXPECT_THAT(x.values(), Each(IsNan()));
  });
}

TEST_P(Faults, CallsThatDifferAreNamed) {
  on_each_rank([](const Rank& rank) {
    const bool is_odd_one = rank.index == 1;
    const Array x = rank.input(f16, Numbers(64, 1)), all = rank.output(f16, {rank.world, 64});
    const Tensor fewer(x.data(), rank.device, f16, {63}), other_type(x.data(), rank.device, bf16, {64});
    const Communicator::Call call{rank.stream, KILN_PATH_ONE_SHOT};
    const std::vector<std::function<void(Communicator&)>> slips{
        [&](Communicator& comm) { comm.all_reduce(fewer, fewer, call); },
        [&](Communicator& comm) { comm.all_reduce(other_type, other_type, call); },
        [&](Communicator& comm) { comm.all_reduce(x, x, {rank.stream, KILN_PATH_TWO_SHOT}); },
        [&](Communicator& comm) { comm.all_gather(x, all, call); }};
    for (const auto& slip : slips) {
      Communicator comm = rank.connect(rank.small_heap());
      const auto calls = [&] { is_odd_one ? slip(comm) : comm.all_reduce(x, x, call); };
      EXPECT_THAT(error_of([&] { rank.finish(comm, calls); }), mentions("made different calls"));
    }
    Communicator comm = rank.connect(rank.small_heap());
    const auto unequal_message = [&] {
      if (rank.index == 0) comm.send(x, 1, call);
      if (is_odd_one) comm.receive(fewer, 0, call);
      comm.all_reduce(x, x, call);
    };
    EXPECT_THAT(error_of([&] { rank.finish(comm, unequal_message); }),
                mentions("ranks 1 and 0 made different calls"));
  });
}

TEST_P(Faults, ACountBeyondTheCapacityIsNamed) {
  on_each_rank([](const Rank& rank) {
    for (const double bad : {3, -1}) {
      Communicator comm = rank.connect(rank.small_heap());
      Numbers counts(rank.world, 2);
      if (rank.index == 1) counts[0] = bad;
      const Array send = rank.input(f32, Numbers(std::size_t{2} * rank.world, 1), {rank.world, 2}),
                  receive = rank.output(f32, {rank.world, 2});
      const Array send_counts = rank.input(i32, counts), receive_counts = rank.output(i32, {rank.world});
      const auto call = [&] { comm.all_to_all(send, send_counts, receive, receive_counts, rank.stream); };
      EXPECT_THAT(error_of([&] { rank.finish(comm, call); }),
                  mentions("on rank 1, send_counts[0]", "capacity"));
      EXPECT_THAT(receive.values(), Each(IsNan()));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(On, FaultsOfProcesses, ::testing::ValuesIn(worlds_of_processes()), name_of_world);
INSTANTIATE_TEST_SUITE_P(On, Faults, ::testing::ValuesIn(worlds_of_several()), name_of_world);

}  // namespace
}  // namespace kiln::test
