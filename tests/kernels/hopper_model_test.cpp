// The CPU's model of Hopper shows a kernel's mistakes. Each test runs a kernel with and without one.
#include "tests/support/matrix.hpp"

namespace kiln::test {
namespace {

class HopperModel : public OnDevice {
 protected:
  // One warpgroup a block, with an x of ones. Returns the first of y.
  double run(const std::string& body, int cluster = 1) {
    const Op op = module(
        R"({"name": "x", "in": "f16[1, 64, 16]"}, {"name": "y", "out": "f32[1, 1]"})",
        fmt::format(
            R"("entry": "run", "pass": ["x", "y", "map"], "tensor_maps": {{"map": {{"of": "x", "box": [1, 64, 16], "swizzle": 32}}}},
                                        "launch": {{"grid": [{0}], "cluster": [{0}], "block": [128], "shared": 4096}})",
            cluster),
        R"(#include "kiln/tile/loader.cuh"
                            #include "kiln/tile/tma.cuh"
                            #include "kiln/tile/wgmma.cuh"
                            using namespace kiln;
                            struct Shared { SharedTile<f16, 64, 16> tile; Barrier full; int value; };
                            extern "C" __global__ void run(const f16* x, float* y, const __grid_constant__ TensorMap map) {
                              extern __shared__ Shared memory[];
                              auto& [tile, full, value] = *memory;)" +
            body + "}");
    const Matrix x(device, f16, Rows(64, Numbers(16, 1))), y(device, f32, 1, 1);
    op({Tensor(x.data(), device, f16, {1, 64, 16}), y});
    return y.rows()[0][0];
  }
};

TEST_P(HopperModel, SpoilsACopyThatIsNotAwaited) {
  const std::string start =
      "if (threadIdx.x > 0) return; copy_async<16>(shared_address(&tile), x), commit_copies();";
  EXPECT_EQ(run(start + "await_copies<0>(); *y = tile.get(0, 0);"), 1);
  EXPECT_THAT(run(start + "await_copies<1>(); *y = tile.get(0, 0);"), ::testing::IsNan());
  EXPECT_THAT(error_of([&] { run("copy_async<16>(shared_address(&tile), x + 1);"); }),
              mentions("cp.async", "not aligned"));
}

TEST_P(HopperModel, SpoilsABulkLoadThatIsNotAwaitedAndReportsAWrongCountOfBytes) {
  const auto load = [&](int bytes, const std::string& wait) {
    return run(
        fmt::format("if (threadIdx.x > 0) return; full.init(1), full.arrive_expecting({}), tma_load(map, "
                    "{{}}, tile, full); {} *y = tile.get(63, 15);",
                    bytes, wait));
  };
  EXPECT_EQ(load(2048, "full.await(0);"), 1);
  EXPECT_THAT(load(2048, ""), ::testing::IsNan());
  EXPECT_THAT(error_of([&] { load(4096, "full.await(0);"); }), mentions("whose phase never ends"));
}

TEST_P(HopperModel, LeavesAProductUndoneUntilItIsAwaited) {
  const auto multiply = [&](int in_flight) {
    return run(fmt::format(R"(using Unit = Mma<f16, Warpgroup>;
        copy_tile<128>(GlobalTile<const f16>{{x, 16, 64, 16}}, tile), fence_proxy_async(), __syncthreads();
        Unit::Accumulator<64, 8> sums = {{}};
        Unit::multiply_add(sums, rows_of(tile), rows_of(tile)), Unit::wait<{}>(sums);
        if (threadIdx.x == 0) *y = sums[0];)",
                           in_flight));
  };
  EXPECT_EQ(multiply(0), 16);
  EXPECT_EQ(multiply(1), 0);
}

TEST_P(HopperModel, LetsAClustersBlocksReadEachOthersSharedMemory) {
  EXPECT_EQ(run(R"(using Cluster = Team<true>;
                   value = 1 << Cluster::rank();
                   Cluster::sync();
                   if (threadIdx.x + Cluster::rank() == 0) *y = Cluster::in_member(1, value) + Cluster::in_member(2, value);
                   Cluster::leave();)",
                3),
            6);
}

INSTANTIATE_TEST_SUITE_P(On, HopperModel, ::testing::Values(Place{"cpu:sm_90a"}), name_of);

}  // namespace
}  // namespace kiln::test
