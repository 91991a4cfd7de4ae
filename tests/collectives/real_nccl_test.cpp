// What only the real library can show, with the one rank that one GPU allows.
#include "runtime/device/device.hpp"
#include "runtime/vendor/nccl_api.hpp"
#include "tests/collectives/ranks.hpp"

namespace kiln::test {
namespace {

class RealNccl : public OnRanks {
 protected:
  void SetUp() override try {
    OnRanks::SetUp();
    if (!IsSkipped())
      api = core::nccl::Api::open(core::device_named(GetParam().device).facts().target.backend, "");
  } catch (const std::exception& error) {
    GTEST_SKIP() << error.what();
  }

  core::nccl::Api api;
};

TEST_P(RealNccl, TakesLargeMessagesAlsoInAGraph) {
  on_each_rank([](const Rank& rank) {
    Communicator comm = rank.connect({.peer_max = "1K"});
    ASSERT_EQ(comm.info().why_no_nccl, nullptr) << comm.info().why_no_nccl;
    EXPECT_EQ(comm.path_for(1025), KILN_PATH_NCCL);
    const Array x = rank.input(bf16, Rank::numbers_of(0, bf16, 5000));
    const Array sum = rank.output(bf16, {5000}), y = rank.output(bf16, {5000});
    core::device_with_id(rank.device)
        .record([&](Stream stream) {
          comm.all_reduce(x, sum, stream);
          comm.send_receive(sum, 0, y, 0, stream);
        })
        ->replay();
    comm.synchronize(rank.stream);
    EXPECT_EQ(y.values(), x.values());
    comm.close();
  });
}

TEST_P(RealNccl, LendsItsCommunicator) {
  on_each_rank([&](const Rank& rank) {
    core::nccl::UniqueId id{};
    core::nccl::Config config{.blocking = 1};
    core::nccl::Comm theirs = nullptr;
    ASSERT_EQ(api.unique_id(&id), core::nccl::kSuccess);
    ASSERT_EQ(api.join(&theirs, 1, id, 0, &config), core::nccl::kSuccess);
    Communicator comm(rank.runtime, rank.device, NcclComm{theirs});
    EXPECT_EQ(comm.world_size(), 1);
    for (const kiln_path path : {KILN_PATH_TWO_SHOT, KILN_PATH_NCCL}) {
      const Array x = rank.input(f16, Rank::numbers_of(0, f16, 5000)), y = rank.output(f16, {5000});
      rank.finish(comm, [&] { comm.all_reduce(x, y, {rank.stream, path}); });
      EXPECT_EQ(y.values(), x.values());
    }
    comm.close();
    EXPECT_EQ(api.destroy(theirs), core::nccl::kSuccess);
  });
}

INSTANTIATE_TEST_SUITE_P(On, RealNccl, ::testing::Values(World{"cuda", 1, false}, World{"hip", 1, false}),
                         name_of_world);

}  // namespace
}  // namespace kiln::test
