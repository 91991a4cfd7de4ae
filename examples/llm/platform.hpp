// Where the model runs. CUDA's runtime and MPI are used only here.
#pragma once

#include <kiln/ops/collectives.hpp>

#include "common.hpp"

namespace llm {

// It lasts as long as the process.
struct Platform {
  // Without a name, the n-th rank on a host takes its n-th GPU, or else the CPU.
  explicit Platform(const std::string& device_name);

  // What repeats the work on the stream: a graph of it on NVIDIA's GPUs, and elsewhere the function itself.
  std::function<void()> capture(const std::function<void()>& work) const;
  void synchronize() { peers ? peers->synchronize(stream) : device.synchronize(stream); }
  // All ranks call it, unless one has failed. mpirun then ends the others.
  void finish();

  kiln::Runtime runtime;
  kiln::Device device;
  kiln::Stream stream = nullptr;
  int rank = 0, ranks = 1;
  std::optional<kiln::Communicator> peers;
};

}  // namespace llm
