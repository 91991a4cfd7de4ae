#include "platform.hpp"

#ifdef HAS_CUDA
#include <cuda_runtime_api.h>
#endif
#ifdef HAS_MPI
#include <mpi.h>
#endif

namespace llm {

#ifdef HAS_CUDA
static void check(cudaError_t error) { require(error == cudaSuccess, "CUDA: {}", cudaGetErrorString(error)); }
#endif

Platform::Platform(const std::string& device_name) : device(kiln::Device::find(device_name)) {
  // Starting MPI takes time and opens sockets, which a lone process can do without.
  const bool has_launcher = std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr;
#ifdef HAS_MPI
  if (has_launcher) {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    if (device_name.empty() && device.type != KILN_DEVICE_CPU) MPI_Comm_rank(host, &device.index);
    MPI_Comm_free(&host);
    const auto all_gather = [](const void* mine, void* all, std::size_t bytes) {
      const int count = static_cast<int>(bytes);
      MPI_Allgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, MPI_COMM_WORLD);
    };
    // The first sum waits for the rank that is slowest to load its weights.
    peers.emplace(runtime, device, kiln::Ranks{rank, ranks, all_gather},
                  kiln::CommunicatorOptions{.timeout_seconds = 600});
  }
#else
  require(!has_launcher, "this program was built without MPI");
#endif
#ifdef HAS_CUDA
  if (device.type == KILN_DEVICE_CUDA) {
    check(cudaSetDevice(device.index));
    check(cudaStreamCreate(reinterpret_cast<cudaStream_t*>(&stream)));
  }
#endif
}

std::function<void()> Platform::capture(const std::function<void()>& work) const {
#ifdef HAS_CUDA
  if (auto* const on = static_cast<cudaStream_t>(stream)) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    check(cudaStreamBeginCapture(on, cudaStreamCaptureModeThreadLocal));
    work();
    check(cudaStreamEndCapture(on, &graph));
    check(cudaGraphInstantiate(&executable, graph, 0));
    check(cudaGraphDestroy(graph));
    return [on, owned = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy)] {
      check(cudaGraphLaunch(owned.get(), on));
    };
  }
#endif
  return work;
}

void Platform::finish() {
  if (!peers) return;
  peers->close();
#ifdef HAS_MPI
  MPI_Finalize();
#endif
}

}  // namespace llm
