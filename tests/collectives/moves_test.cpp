// All-gather, all-to-all, send and receive, experts' tokens, and a user's own module.
#include <cmath>

#include "tests/collectives/ranks.hpp"

namespace kiln::test {
namespace {

using Moves = OnRanks;

Numbers part_of(const Numbers& values, std::int64_t first, std::int64_t count) {
  return {values.begin() + first, values.begin() + first + count};
}

template <class OfRank>
Numbers joined(int world, const OfRank& of_rank) {
  Numbers all;
  for (int rank = 0; rank < world; ++rank) std::ranges::copy(of_rank(rank), std::back_inserter(all));
  return all;
}

// Calls `check` for each path of a small heap and a usual one. Here two shots are the same as one.
void on_each_path(const Rank& rank, const std::function<void(Communicator&, Communicator::Call)>& check) {
  for (const CommunicatorOptions& options : {rank.small_heap(), {.timeout_seconds = 20}}) {
    Communicator comm = rank.connect(options);
    for (const kiln_path path : Rank::paths_of(comm)) {
      SCOPED_TRACE(fmt::format("a heap of {}, path {}", options.heap_bytes, static_cast<int>(path)));
      if (path != KILN_PATH_TWO_SHOT) check(comm, {rank.stream, path});
    }
    comm.close();
  }
}

TEST_P(Moves, GatherInRankOrder) {
  on_each_rank([](const Rank& rank) {
    on_each_path(rank, [&](Communicator& comm, Communicator::Call call) {
      for (const auto& [dtype, count] : {std::pair{f32, 3000}, {f8_e4m3, 4099}, {bf16, 1}, {bf16, 0}}) {
        const auto of_rank = std::bind_front(
            [](DType type, int size, int peer) { return Rank::numbers_of(peer, type, size); }, dtype, count);
        const Array x = rank.input(dtype, of_rank(rank.index)), y = rank.output(dtype, {rank.world, count});
        const Array in_place = rank.input(dtype, joined(rank.world, [&, size = count](int peer) {
                                            return peer == rank.index ? of_rank(peer) : Numbers(size);
                                          }));
        const Tensor slice(static_cast<char*>(in_place.data()) + (rank.index * count * dtype.bits / 8),
                           rank.device, dtype, {count});
        rank.finish(comm, [&] {
          comm.all_gather(x, y, call);
          comm.all_gather(slice, in_place, call);
        });
        EXPECT_EQ(y.values(), joined(rank.world, of_rank));
        EXPECT_EQ(in_place.values(), y.values());
      }
    });
  });
}

void check_all_to_all(const Rank& rank, Communicator& comm, Communicator::Call call, std::int64_t capacity,
                      std::int64_t width, const std::function<std::int64_t(int from, int to)>& count_for) {
  const std::int64_t block = capacity * width;
  const Array send =
      rank.input(f16, Rank::numbers_of(rank.index, f16, rank.world * block), {rank.world, capacity, width});
  const DType count_type = width % 2 == 0 ? i32 : i64;
  const Array send_counts = rank.input(count_type, joined(rank.world, [&](int to) {
                                         return Numbers{static_cast<double>(count_for(rank.index, to))};
                                       }));
  const Array receive = rank.output(f16, send.shape()),
              receive_counts = rank.output(count_type, {rank.world});
  rank.finish(comm, [&] { comm.all_to_all(send, send_counts, receive, receive_counts, call); });
  const Numbers got = receive.values(), counts = receive_counts.values();
  for (int from = 0; from < rank.world; ++from) {
    const std::int64_t live = count_for(from, rank.index) * width;
    EXPECT_EQ(counts[from], count_for(from, rank.index));
    EXPECT_EQ(part_of(got, from * block, live),
              part_of(Rank::numbers_of(from, f16, rank.world * block), rank.index * block, live));
    if (call.path == KILN_PATH_NCCL) continue;
    EXPECT_THAT(part_of(got, (from * block) + live, block - live), Each(::testing::IsNan()))
        << "more travelled";
  }
}

TEST_P(Moves, SendEachRankItsOwnNumberOfRows) {
  on_each_rank([](const Rank& rank) {
    on_each_path(rank, [&](Communicator& comm, Communicator::Call call) {
      check_all_to_all(rank, comm, call, 6, 256,
                       [](int from, int to) { return ((5 * from) + (3 * to) + 1) % 7; });
      check_all_to_all(rank, comm, call, 40, 37,
                       [](int from, int to) { return from + to <= 1 && to == 0 ? 40 : 0; });
      check_all_to_all(rank, comm, call, 3, 8, [](int, int) { return 0; });
      check_all_to_all(rank, comm, call, 0, 8, [](int, int) { return 0; });
    });
  });
}

TEST_P(Moves, GoRoundARingOfAnySize) {
  on_each_rank([](const Rank& rank) {
    const int next = (rank.index + 1) % rank.world, previous = (rank.index + rank.world - 1) % rank.world;
    const auto message_of = [](int from) {
      return Rank::numbers_of(from, f32, std::array{9001, 0, 5}[from % 3]);
    };
    on_each_path(rank, [&](Communicator& comm, Communicator::Call call) {
      const Array x = rank.input(f32, message_of(rank.index)),
                  y = rank.output(f32, {std::ssize(message_of(previous))});
      rank.finish(comm, [&] { comm.send_receive(x, next, y, previous, call); });
      EXPECT_EQ(y.values(), message_of(previous));
    });
  });
}

using MovesAmongSeveral = Moves;

TEST_P(MovesAmongSeveral, AreSwappedWithAPeerThatTakesTheHalvesInTurn) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect(rank.small_heap());
    const Array x = rank.input(f32, Rank::numbers_of(rank.index, f32, 5000));
    for (const bool sends_first : {false, true}) {
      const Array y = rank.output(f32, {5000});
      rank.finish(comm, [&] {
        if (rank.index == 0) comm.send_receive(x, 1, y, 1, rank.stream);
        if (rank.index != 1) return;
        if (sends_first) comm.send(x, 0, rank.stream);
        comm.receive(y, 0, rank.stream);
        if (!sends_first) comm.send(x, 0, rank.stream);
      });
      if (rank.index < 2) {
        EXPECT_EQ(y.values(), Rank::numbers_of(1 - rank.index, f32, 5000));
      }
    }
  });
}

TEST_P(Moves, GoDownAPipelineInOrder) {
  on_each_rank([](const Rank& rank) {
    on_each_path(rank, [&](Communicator& comm, Communicator::Call call) {
      std::vector<Array> messages;
      messages.reserve(5);
      const auto message = [](int i) { return Rank::numbers_of(0, bf16, 1 + (1500 * i), i); };
      for (int i = 0; i < 5; ++i)
        messages.push_back(rank.index == 0 ? rank.input(bf16, message(i))
                                           : rank.output(bf16, {std::ssize(message(i))}));
      rank.finish(comm, [&] {
        for (const Array& each : messages) {
          if (rank.index > 0) comm.receive(each, rank.index - 1, call);
          if (rank.index + 1 < rank.world) comm.send(each, rank.index + 1, call);
        }
      });
      for (int i = 0; i < 5; ++i) EXPECT_EQ(messages[i].values(), message(i));
    });
  });
}

// Each rank has three experts. Rank 1 has no tokens, and some ids are no expert's.
struct Routing {
  Numbers ids_of(int rank) const {
    std::mt19937 random(rank);
    Numbers ids(tokens * k);
    for (double& id : ids) id = rank == 1 ? -1 : static_cast<int>(random() % ((3 * world) + 2)) - 1;
    return ids;
  }

  bool goes_to(int rank, const Numbers& all_ids, std::int64_t token) const {
    return std::ranges::any_of(part_of(all_ids, token * k, k),
                               [&](double id) { return std::floor(id / 3) == rank; });
  }

  int world;
  std::int64_t tokens, k, width;
  DType id_type = i32;
};

void check_dispatch(const Rank& rank, Communicator& comm, Communicator::Call call, const Routing& routing) {
  const std::int64_t tokens = routing.tokens, k = routing.k, width = routing.width,
                     everyones = rank.world * tokens;
  const auto rows_of = [&](int peer) { return Rank::numbers_of(peer, bf16, tokens * width); };
  const auto weights_of = [&](int peer) { return Rank::numbers_of(peer, f32, tokens * k, 1); };
  const Array x = rank.input(bf16, rows_of(rank.index), {tokens, width}),
              all_x = rank.output(bf16, {everyones, width});
  const Array ids = rank.input(routing.id_type, routing.ids_of(rank.index), {tokens, k}),
              all_ids = rank.output(routing.id_type, {everyones, k});
  const Array weights = rank.input(f32, weights_of(rank.index), {tokens, k}),
              all_weights = rank.output(f32, {everyones, k});
  rank.finish(comm,
              [&] { comm.dispatch({x, ids, weights}, 3 * rank.world, {all_x, all_ids, all_weights}, call); });
  const Numbers wanted_ids = joined(rank.world, [&](int peer) { return routing.ids_of(peer); });
  EXPECT_EQ(all_ids.values(), wanted_ids);
  EXPECT_EQ(all_weights.values(), joined(rank.world, weights_of));
  const Numbers got = all_x.values(), wanted = joined(rank.world, rows_of);
  for (std::int64_t token = 0; token < everyones; ++token) {
    if (routing.goes_to(rank.index, wanted_ids, token)) {
      ASSERT_EQ(part_of(got, token * width, width), part_of(wanted, token * width, width)) << token;
    } else if (call.path != KILN_PATH_NCCL) {
      ASSERT_THAT(part_of(got, token * width, width), Each(::testing::IsNan())) << token << " travelled";
    }
  }
}

void check_combine(const Rank& rank, Communicator& comm, Communicator::Call call, const Routing& routing,
                   DType dtype) {
  const std::int64_t tokens = routing.tokens, width = routing.width, everyones = rank.world * tokens;
  const Numbers ids = joined(rank.world, [&](int peer) { return routing.ids_of(peer); });
  Numbers own, wanted(tokens * width);
  for (int peer = 0; peer < rank.world; ++peer) {
    Numbers made = Rank::numbers_of(peer, dtype, everyones * width);
    for (std::int64_t token = 0; token < everyones; ++token) {
      if (!routing.goes_to(peer, ids, token)) std::fill_n(made.begin() + (token * width), width, NAN);
    }
    for (std::int64_t i = 0; i < tokens * width; ++i) {
      const double term = made[(rank.index * tokens * width) + i];
      if (!std::isnan(term)) wanted[i] = static_cast<float>(wanted[i] + term);
    }
    if (peer == rank.index) own = made;
  }
  const Array outputs = rank.input(dtype, own, {everyones, width}), y = rank.output(dtype, {tokens, width});
  const Array all_ids = rank.input(routing.id_type, ids, {everyones, routing.k});
  rank.finish(comm, [&] { comm.combine(outputs, all_ids, 3 * rank.world, y, call); });
  EXPECT_TRUE(are_sums(y.values(), rounded_to(dtype, wanted), static_cast<kiln_path>(call.path)));
  const auto is_same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  EXPECT_TRUE(std::ranges::equal(outputs.values(), own, is_same)) << "an input was written";
}

TEST_P(Moves, TakeTokensToTheirExpertsAndBack) {
  on_each_rank([](const Rank& rank) {
    on_each_path(rank, [&](Communicator& comm, Communicator::Call call) {
      for (const auto& [dtype, routing] : {std::pair{bf16, Routing{rank.world, 3, 4, 2056}},
                                           {f32, {rank.world, 1100, 2, 3}},
                                           {f16, {rank.world, 7, 1, 50}},
                                           {bf16, {rank.world, 9, 3, 40, i64}},
                                           {f16, {rank.world, 0, 2, 8}}}) {
        check_dispatch(rank, comm, call, routing);
        check_combine(rank, comm, call, routing, dtype);
      }
    });
  });
}

TEST_P(Moves, AreZeroedForNcclWhereNoExpertOfThisRankHasThem) {
  on_each_rank([](const Rank& rank) {
    const Array rows = rank.input(u8, Numbers(60, 9), {3, 20}),
                ids = rank.input(i64, {3, 7, -1, 6, 4, 0}, {3, 2});
    rank.runtime.op("expert_clear")({rows, ids, 4, 3});
    Numbers wanted(60, 9);
    std::fill_n(wanted.begin(), 20, 0);
    EXPECT_EQ(rows.values(), wanted);
  });
}

TEST_P(Moves, MayBeOfTensorsInTheHeapsReserve) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.reserved_bytes = 8192, .timeout_seconds = 20});
    const Tensor middle = comm.allocate(f32, {8});
    const Array x = rank.input(f32, Numbers(8, 1)), y = rank.output(f32, {8});
    rank.finish(comm, [&] {
      comm.all_reduce(x, middle, rank.stream);
      comm.all_reduce(middle, y, rank.stream);
    });
    EXPECT_THAT(y.values(), Each(rank.world * rank.world));
  });
}

TEST_P(Moves, CanBeAUsersOwnModule) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.reserved_bytes = 8192, .timeout_seconds = 20});
    const Tensor heap = comm.heap(), inbox = comm.allocate(f32, {1000}), delivered = comm.allocate(u32, {1});
    EXPECT_THAT(error_of([&] { comm.allocate(f32, {1000}); }),
                mentions("4000 bytes", "3840 left", "reserved_bytes"));
    const Array x = rank.input(f32, Rank::numbers_of(rank.index, f32, 1000)), sum = rank.output(f32, {1000});
    const Op ring_shift = rank.runtime.op("ring_shift");
    ring_shift.prepare({heap, inbox, delivered, x, x});
    rank.finish(comm, [&] {
      for (int i = 0; i < 5; ++i) {
        comm.all_reduce(x, sum, rank.stream);
        ring_shift({heap, inbox, delivered, x, x}, rank.stream);
      }
    });
    EXPECT_EQ(x.values(), Rank::numbers_of((rank.index + (5 * rank.world) - 5) % rank.world, f32, 1000));
    EXPECT_TRUE(are_near(sum.values(), rank.sums(f32, 1000), 0, 1e-5));
  });
}

INSTANTIATE_TEST_SUITE_P(On, MovesAmongSeveral, ::testing::ValuesIn(worlds_of_several()), name_of_world);
INSTANTIATE_TEST_SUITE_P(On, Moves, ::testing::ValuesIn(every_world()), name_of_world);

}  // namespace
}  // namespace kiln::test
