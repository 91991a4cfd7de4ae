// The end of a tensor-parallel layer: each group of ranks adds up its parts, and normalises the sum.
//
//     mpirun -n 4 build/bin/tensor_parallel 2     # in groups of 2, on a GPU each or else on the CPU
#include <mpi.h>

#include <cstdio>
#include <kiln/ops/collectives.hpp>

namespace {

kiln::Ranks ranks_of(MPI_Comm group) {
  kiln::Ranks ranks{.all_gather = [group](const void* mine, void* all, std::size_t bytes) {
    MPI_Allgather(mine, static_cast<int>(bytes), MPI_BYTE, all, static_cast<int>(bytes), MPI_BYTE, group);
  }};
  MPI_Comm_rank(group, &ranks.rank);
  MPI_Comm_size(group, &ranks.world_size);
  return ranks;
}

// The n-th rank on a host takes its n-th GPU.
kiln::Device own_device() {
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  kiln::Device device = kiln::Device::find();
  if (device.type != KILN_DEVICE_CPU) MPI_Comm_rank(host, &device.index);
  MPI_Comm_free(&host);
  return device;
}

void run_layer(const kiln::Ranks& world, int group_size) {
  const kiln::RankLayout layout{.world_size = world.world_size, .tensor = group_size};
  const int leader = layout.group(KILN_TENSOR_PARALLEL, world.rank).front();
  MPI_Comm group = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, leader, world.rank, &group);

  const kiln::Runtime runtime;
  const kiln::Device device = own_device();
  kiln::Communicator comm(runtime, device, ranks_of(group));

  constexpr std::int64_t kWidth = 1024;
  kiln::Buffer part(device, kiln::f32, {1, kWidth}), residual(device, kiln::f32, {1, kWidth});
  kiln::Buffer weight(device, kiln::f32, {kWidth});
  const kiln::Buffer y(device, kiln::f32, {1, kWidth});
  part.upload(std::vector(kWidth, static_cast<float>(world.rank)));
  residual.upload(std::vector(kWidth, 100.0F));
  weight.upload(std::vector(kWidth, 0.5F));

  comm.all_reduce_rmsnorm(part, weight, y, {.residual = &residual});
  comm.synchronize();
  std::printf("rank %d: residual %g, normalised %.3f\n", world.rank, residual.download<float>()[0],
              y.download<float>()[0]);

  comm.close();
  MPI_Comm_free(&group);
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  const kiln::Ranks world = ranks_of(MPI_COMM_WORLD);
  run_layer(world, argc > 1 ? std::stoi(argv[1]) : world.world_size);
  MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  MPI_Abort(MPI_COMM_WORLD, 1);
}
