// A fixture whose tests run on several ranks: as real processes, or as threads with a stream each.
#pragma once

#include <kiln/ops/collectives.hpp>

#include "tests/support/matrix.hpp"

namespace kiln::test {

struct World {
  std::string device;
  int size;
  bool has_processes;
};

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks for this name
void PrintTo(const World& world, std::ostream* out);

// On a machine with enough GPUs, each rank has its own.
std::vector<World> every_world();
std::vector<World> worlds_of_several();

// One row of numbers on a device, with guards around it.
class Array : public Tensor {
 public:
  Array(Matrix memory, const Dims& shape);

  Numbers values() const { return memory_.rows().front(); }

 private:
  Matrix memory_;
};

struct Rank {
  // Small enough that a message of a few KiB takes several rounds.
  CommunicatorOptions small_heap() const;
  Communicator connect(const CommunicatorOptions& options) const;

  void meet() const;

  // Makes the calls and waits for them, while no rank allocates or frees: on one GPU, that would wait for
  // kernels that wait for it.
  void finish(Communicator& comm, const std::function<void()>& calls) const;

  // The lossless ones that it has.
  static std::vector<kiln_path> paths_of(const Communicator& comm);

  // Normal, and as that type holds them. Any rank can work out any other's.
  static Numbers numbers_of(int rank, DType dtype, std::int64_t count, int draw = 0);

  // Of all ranks' numbers, added in rank order in f32 and rounded once.
  Numbers sums(DType dtype, std::int64_t count, int draw = 0) const;

  // `skew` elements off the alignment of a vector.
  Array input(DType dtype, const Numbers& values, const Dims& shape = {}, int skew = 0) const;
  Array output(DType dtype, const Dims& shape, int skew = 0) const;

  int index;
  int world;
  Device device;
  Stream stream;
  const Runtime& runtime;
  Ranks ranks;
};

// NCCL adds in another order, and rounds at every hop.
::testing::AssertionResult are_sums(const Numbers& got, const Numbers& wanted, kiln_path path);

class OnRanks : public ::testing::TestWithParam<World> {
 protected:
  void SetUp() override;

  // Once in a test: a process that is a rank runs the whole test again, up to here.
  void on_each_rank(const std::function<void(const Rank&)>& body);

  bool is_cpu() const { return GetParam().device.starts_with("cpu"); }
  // Contexts take turns on a GPU, so that each barrier costs milliseconds.
  bool is_slow() const { return !is_cpu() && GetParam().has_processes; }

  Runtime runtime{{.cache_dir = shared_cache(), .module_path = source_dir() / "examples/ring_shift"}};

 private:
  void be_rank(const Ranks& ranks, const std::function<void(const Rank&)>& body) const;
  void start_processes() const;
};

inline std::string name_of_world(const ::testing::TestParamInfo<World>& info) {
  return ::testing::PrintToString(info.param);
}

}  // namespace kiln::test
