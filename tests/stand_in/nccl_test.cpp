// The calls that a communicator makes to NCCL and RCCL, with four ranks on four stand-in GPUs. Kernels are
// loaded and launched there, but do nothing.
#include "tests/stand_in/nccl.hpp"

#include <fmt/format.h>

#include <kiln/ops/collectives.hpp>
#include <numeric>

#include "runtime/vendor/nccl_api.hpp"
#include "tests/stand_in/cuda.hpp"
#include "tests/stand_in/hip.hpp"
#include "tests/stand_in/machine.hpp"
#include "tests/support/support.hpp"
#include "tests/support/with_driver.hpp"
#include "tools/common/rank_threads.hpp"

namespace kiln::test {
namespace {

constexpr int kWorld = 4;
using Floats = std::vector<float>;

struct Rank {
  Communicator connect(const CommunicatorOptions& options = {}) const {
    return {runtime, device, ranks, options};
  }

  // 100 * rank, and on from there.
  Buffer counting(const Dims& shape, DType dtype = f32) const {
    Buffer buffer(device, dtype, shape);
    Floats values(buffer.bytes() / sizeof(float));
    std::iota(values.begin(), values.end(), 100.0F * static_cast<float>(ranks.rank));
    buffer.upload(values);
    return buffer;
  }

  static std::vector<std::string> calls() { return std::exchange(*nccl_calls(), {}); }
  static long launches() { return last_cuda_launch()->launches + last_hip_launch()->launches; }

  const Runtime& runtime;
  Device device;
  Ranks ranks;
  Stream stream;
};

class NcclCalls : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    KILN_NEEDS_COMPILER_FOR(GetParam() == "cuda" ? "sm_90" : "gfx942");
    ::setenv("STAND_IN_GPUS", "90,90,90,90", 1);
    ::setenv("STAND_IN_AMD_GPUS", "gfx942,gfx942,gfx942,gfx942", 1);
    ::setenv("STAND_IN_PEER_ACCESS", "0", 1);
    ::setenv("KILN_NCCL", library.c_str(), 1);
  }

  void on_each_rank(const std::function<void(const Rank&)>& body, int gpus = kWorld) {
    core::RankThreads threads(kWorld);
    threads.run([&](int index) {
      Rank rank{runtime,
                Device::find(fmt::format("{}:{}", GetParam(), index % gpus)),
                {index, kWorld, std::bind_front(&core::RankThreads::all_gather, &threads, index)},
                nullptr};
      with_driver(rank.device, [&](const auto&, Stream stream) { rank.stream = stream; });
      body(rank);
    });
  }

  std::string library = build_dir() / "tests/stand_in/libnccl.so.2";
  Runtime runtime{{.cache_dir = shared_cache()}};
};

TEST_P(NcclCalls, CarryEverySumWhereThereIsNoPeerAccess) {
  on_each_rank([](const Rank& rank) {
    const int own = rank.ranks.rank;
    Communicator comm = rank.connect();
    EXPECT_THAT(rank.calls(), ElementsAre(fmt::format("join as {0} of 4 on GPU {0}", own)));
    EXPECT_THAT(comm.info().why_no_peer_memory, mentions("has no access to"));
    EXPECT_THAT(error_of([&] { comm.heap(); }), mentions("has no access to"));
    EXPECT_EQ(comm.path_for(1), KILN_PATH_NCCL);

    const Buffer x = rank.counting({4}), y = rank.counting({4}), one = rank.counting({1});
    comm.all_reduce(x, y, rank.stream);
    EXPECT_EQ(y.download<float>(), (Floats{600, 604, 608, 612}));
    comm.reduce_scatter(x, one, rank.stream);
    EXPECT_THAT(one.download<float>(), ElementsAre(600 + (4 * own)));
    for (const DType dtype : {f16, bf16})
      comm.all_reduce(rank.counting({6}, dtype), rank.counting({6}, dtype));
    comm.all_reduce(rank.counting({0}), rank.counting({0}));
    EXPECT_THAT(error_of([&] { comm.all_reduce(x, y, {nullptr, KILN_PATH_FP8}); }),
                mentions("no peer memory"));
    EXPECT_THAT(error_of([&] { comm.all_reduce(x, y, std::bit_cast<Stream>(std::uintptr_t{2})); }),
                mentions("per-thread default stream"));
    comm.synchronize(rank.stream);
    comm.close();
    EXPECT_THAT(rank.calls(), ElementsAre("all_reduce 4 f32", "end", "reduce_scatter 1 f32", "end",
                                          "all_reduce 6 f16 on default", "end",
                                          "all_reduce 6 bf16 on default", "end", "finalize", "destroy"));
    EXPECT_EQ(rank.launches(), 0);
  });
}

TEST_P(NcclCalls, CarryEveryMove) {
  on_each_rank([](const Rank& rank) {
    const int own = rank.ranks.rank;
    const auto from_each = [&](float first) { return Floats{first, first + 100, first + 200, first + 300}; };
    Communicator comm = rank.connect();
    const Buffer one = rank.counting({1}), all = rank.counting({4, 1}), blocks = rank.counting({4, 1});
    const Buffer counts = rank.counting({4}, i32), received = rank.counting({4}, i32);
    rank.calls();
    comm.all_gather(one, all, rank.stream);
    EXPECT_EQ(all.download<float>(), from_each(0));
    comm.send_receive(blocks, (own + 1) % 4, all, (own + 3) % 4, rank.stream);
    EXPECT_EQ(all.download<float>()[1], (100 * ((own + 3) % 4)) + 1);
    EXPECT_THAT(rank.calls(),
                ElementsAre("all_gather 4 u8", "end", fmt::format("send 16 u8 with {}", (own + 1) % 4),
                            fmt::format("receive 16 u8 with {}", (own + 3) % 4), "end"));
    comm.all_to_all(blocks, counts, all, received, rank.stream);
    EXPECT_EQ(all.download<float>(), from_each(static_cast<float>(own)));
    EXPECT_EQ(received.download<float>(), from_each(static_cast<float>(own)));
    EXPECT_THAT(rank.calls(), AllOf(::testing::SizeIs(17), ::testing::Contains("end").Times(1)));
  });
}

TEST_P(NcclCalls, GoWithAKernelWhereNcclCannotDoItAll) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect();
    const Buffer x = rank.counting({1, 3}), ids = rank.counting({1, 2}, i32), weights = rank.counting({1, 2});
    const Buffer all_x = rank.counting({4, 3}), all_ids = rank.counting({4, 2}, i32),
                 all_weights = rank.counting({4, 2});
    rank.calls();
    comm.dispatch({x, ids, weights}, 8, {all_x, all_ids, all_weights}, rank.stream);
    EXPECT_EQ(all_weights.download<float>(), (Floats{0, 1, 100, 101, 200, 201, 300, 301}));
    EXPECT_EQ(all_x.download<float>()[11], 302);
    comm.combine(all_x, all_ids, 8, x, rank.stream);
    EXPECT_EQ(rank.launches(), 1);
    const Buffer y = rank.counting({1, 3});
    comm.all_reduce_rmsnorm(x, rank.counting({3}), y, {}, rank.stream);
    EXPECT_EQ(rank.launches(), 2);
    EXPECT_EQ(y.download<float>(), (Floats{2400, 2416, 2432}));
    EXPECT_THAT(rank.calls(), ElementsAre("all_gather 12 u8", "all_gather 8 u8", "all_gather 8 u8", "end",
                                          fmt::format("send 48 u8 with {}", rank.ranks.rank),
                                          fmt::format("receive 48 u8 with {}", rank.ranks.rank), "end",
                                          "reduce_scatter 3 f32", "end", "all_reduce 3 f32", "end"));
  });
}

// The least scratch memory holds 64 of these rows, so both calls take several rounds.
TEST_P(NcclCalls, WriteNoInput) {
  on_each_rank([](const Rank& rank) {
    constexpr std::int64_t kTokens = 20, kWidth = 4096;
    Communicator comm = rank.connect({.heap_bytes = 1 << 20});
    const Buffer rows = rank.counting({kWorld * kTokens, kWidth}),
                 ids = rank.counting({kWorld * kTokens, 1}, i32);
    const Buffer y = rank.counting({kTokens, kWidth});
    const Floats before = rows.download<float>();
    comm.combine(rows, ids, 8, y, rank.stream);
    Floats sums(kTokens * kWidth);
    for (std::size_t i = 0; i < sums.size(); ++i)
      sums[i] = static_cast<float>(600 + (kWorld * ((rank.ranks.rank * sums.size()) + i)));
    EXPECT_TRUE(y.download<float>() == sums);
    EXPECT_EQ(rank.launches(), 2 * kWorld);

    rank.calls();
    comm.all_reduce_rmsnorm(rows, rank.counting({kWidth}), rank.counting(rows.shape(), f8_e4m3), {},
                            rank.stream);
    EXPECT_THAT(rank.calls(), ElementsAre("all_reduce 262144 f32", "end", "all_reduce 65536 f32", "end"));
    EXPECT_TRUE(rows.download<float>() == before);

    const Buffer wide = rank.counting({kWorld, 65537}), wide_ids = rank.counting({kWorld, 1}, i32);
    EXPECT_THAT(error_of([&] { comm.combine(wide, wide_ids, 8, rank.counting({1, 65537})); }),
                mentions("a row for each rank", "raise heap_bytes"));
  });
}

TEST_P(NcclCalls, AreNotMadeForAnOutputThatOverlapsAnotherArgument) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect();
    const Buffer x = rank.counting({1, 4}), y = rank.counting({1, 4}), weight = rank.counting({4});
    const Buffer narrow = rank.counting({1, 4}, f8_e4m3);
    const Tensor in_y(y.data(), rank.device, f32, {4}), in_x(x.data(), rank.device, f32, {1});
    rank.calls();
    EXPECT_THAT(error_of([&] { comm.all_reduce_rmsnorm(x, in_y, y); }),
                mentions("'y'", "'weight'", "overlap"));
    EXPECT_THAT(error_of([&] { comm.all_reduce_rmsnorm(x, weight, narrow, {.scales = &in_x}); }),
                mentions("'scales'", "'x'", "overlap"));
    EXPECT_THAT(rank.calls(), IsEmpty());
  });
}

TEST_P(NcclCalls, TakeOnlyLargeMessagesFromPeerMemory) {
  ::setenv("STAND_IN_PEER_ACCESS", "1", 1);
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.heap_bytes = 1 << 20, .peer_max = "1K"});
    rank.calls();
    for (const std::int64_t count : {256, 257})
      comm.all_reduce(rank.counting({count}), rank.counting({count}), rank.stream);
    EXPECT_EQ(rank.launches(), 1);
    EXPECT_THAT(rank.calls(), ElementsAre("all_reduce 257 f32", "end"));
    comm.close();
  });
}

TEST_P(NcclCalls, AreNotMadeByRanksThatShareAGpu) {
  on_each_rank(
      [](const Rank& rank) {
        EXPECT_THAT(error_of([&] { rank.connect(); }),
                    mentions("cannot reach each other", "no access", "one rank on each GPU"));
        EXPECT_THAT(rank.calls(), IsEmpty());
      },
      2);
}

TEST_P(NcclCalls, NeedTheLibraryThatWasNamed) {
  on_each_rank([](const Rank& rank) {
    CommunicatorOptions options;
    if (rank.ranks.rank == 2) options.nccl = "/no/such/library";
    EXPECT_THAT(error_of([&] { rank.connect(options); }),
                mentions("on rank 2", "/no/such/library", "KILN_NCCL"));
  });
}

TEST_P(NcclCalls, SetUpFromTheCallersCommunicatorAndLeaveItAlive) {
  const auto api = core::nccl::Api::open(core::Backend::kCuda, library);
  core::nccl::UniqueId id{};
  api.unique_id(&id);
  on_each_rank([&](const Rank& rank) {
    core::nccl::Comm theirs = nullptr;
    core::nccl::Config config;
    with_driver(rank.device,
                [&](const auto&, Stream) { api.join(&theirs, kWorld, id, 3 - rank.ranks.rank, &config); });
    const Device other{{rank.device.type, rank.device.index ^ 1}};
    EXPECT_THAT(error_of([&] { Communicator(rank.runtime, other, NcclComm{theirs}); }),
                mentions("communicator is on GPU"));
    Communicator comm(rank.runtime, rank.device, NcclComm{theirs});
    EXPECT_EQ(comm.rank(), 3 - rank.ranks.rank);
    const Buffer all = rank.counting({4});
    comm.all_gather(rank.counting({1}), all);
    EXPECT_EQ(all.download<float>(), (Floats{300, 200, 100, 0}));
    comm.close();
    EXPECT_THAT(rank.calls(), Each(::testing::AnyOf(HasSubstr("join"), HasSubstr("all_gather"), "end")));
  });
}

TEST_P(NcclCalls, TimeOutOnAPeerThatNeverCalls) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.timeout_seconds = 1});
    const Buffer x = rank.counting({4});
    if (rank.ranks.rank == 0) return;
    EXPECT_EQ(kiln_comm_all_reduce(comm.handle(), &x.view(), &x.view(), nullptr), KILN_TIMED_OUT);
    EXPECT_THAT(error_of([&] { comm.synchronize(); }),
                mentions("timed out", "CCL did not queue its work in 1 s"));
  });
}

TEST_P(NcclCalls, AbortKernelsThatNeverEnd) {
  Communicator comm(runtime, Device::find(GetParam()), Ranks{},
                    {.heap_bytes = 1 << 20, .timeout_seconds = 0.1});
  const Buffer x(Device::find(GetParam()), f32, {4});
  comm.all_reduce(x, x, {nullptr, KILN_PATH_NCCL});
  stand_in::streams_are_stuck = true;
  EXPECT_EQ(kiln_comm_synchronize(comm.handle(), nullptr), KILN_TIMED_OUT);
  EXPECT_FALSE(stand_in::streams_are_stuck);
}

INSTANTIATE_TEST_SUITE_P(On, NcclCalls, ::testing::Values("cuda", "hip"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace kiln::test
