// A heap that was not closed is freed, but not while another process has it mapped.
#include "runtime/ops/collectives/leftovers.hpp"

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <optional>
#include <thread>

#include "runtime/base/stopwatch.hpp"
#include "runtime/ops/collectives/communicator.hpp"
#include "tests/collectives/ranks.hpp"

namespace kiln::test {
namespace {

using core::collectives::free_leftovers, core::collectives::leave_over;
using core::collectives::Heap, core::collectives::HeapPlan, core::collectives::Rendezvous,
    core::collectives::Terms;

class WatchedMemory final : public core::PeerMemory {
 public:
  explicit WatchedMemory(core::PeerMemory& real) : real_(real) {}

  bool is_allocated() const { return !last_.expired(); }

  Memory allocate(std::size_t bytes) override {
    Memory memory = real_.allocate(bytes);
    last_ = memory;
    return memory;
  }
  core::GpuId gpu_id() override { return real_.gpu_id(); }
  core::IpcHandle offer(const Memory& memory) override { return real_.offer(memory); }
  Memory map(const core::IpcHandle& handle, std::size_t bytes) override { return real_.map(handle, bytes); }
  void reach(int index, const Memory& memory) override { real_.reach(index, memory); }

 private:
  core::PeerMemory& real_;
  std::weak_ptr<char> last_;
};

// As much of a device as a heap uses. It calls itself a GPU, since the CPU may free what others have mapped.
class Gpu final : public core::Device {
 public:
  explicit Gpu(core::Device& real)
      : core::Device({real.facts().id, "gpu", "", core::Target::parse("sm_90")}),
        memory(real.peer_memory()),
        real_(real) {}

  core::PeerMemory& peer_memory() override { return memory; }
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    real_.copy(to, from, bytes, stream);
  }
  void* allocate(std::size_t /*bytes*/) override { std::abort(); }
  void release(void* /*memory*/) override { std::abort(); }
  void synchronize(Stream /*stream*/) override { std::abort(); }
  bool is_idle(Stream /*stream*/) override { std::abort(); }
  void while_current(const std::function<void()>& /*calls*/) override { std::abort(); }
  std::unique_ptr<core::Recording> record(std::function<void(Stream)> /*enqueue*/) override { std::abort(); }

  WatchedMemory memory;

 private:
  core::Kernels load_anew(const core::Binary& /*binary*/,
                          const std::vector<core::EntryPoint>& /*entries*/) override {
    std::abort();
  }

  core::Device& real_;
};

struct Connected {
  explicit Connected(const Rank& rank)
      : gpu(core::device_with_id(rank.device)), rendezvous(rank.index, rank.world, rank.ranks.all_gather) {
    kiln_comm_options options{};
    options.device = rank.device;
    heap.emplace(rendezvous, HeapPlan(Terms(rendezvous, options), rank.world), gpu);
    EXPECT_FALSE(heap->connect(1).has_value());
  }

  bool is_kept_by_the_next_set_up() {
    free_leftovers(gpu);
    return gpu.memory.is_allocated();
  }

  Gpu gpu;
  Rendezvous rendezvous;
  std::optional<Heap> heap;
};

using AnUnclosedHeap = OnRanks;

TEST_P(AnUnclosedHeap, IsFreedOnceItsPeerHasLetGo) {
  on_each_rank([](const Rank& rank) {
    Connected own(rank);
    if (rank.index == 0) {
      own.heap.reset();
      EXPECT_TRUE(own.is_kept_by_the_next_set_up());
    }
    rank.meet();
    if (rank.index == 1) {
      own.heap.reset();
      EXPECT_FALSE(own.gpu.memory.is_allocated());
    }
    rank.meet();
    EXPECT_FALSE(own.is_kept_by_the_next_set_up());
  });
}

TEST_P(AnUnclosedHeap, IsFreedOnceItsPeerHasDied) {
  on_each_rank([](const Rank& rank) {
    Connected own(rank);
    if (rank.index == 0) own.heap.reset();
    rank.meet();
    if (rank.index == 1) ::_exit(0);
    for (const core::Stopwatch waited; own.is_kept_by_the_next_set_up();) {
      ASSERT_LT(waited.seconds(), 30);
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(On, AnUnclosedHeap,
                         ::testing::Values(World{"cpu", 2, true}, World{"cuda", 2, true},
                                           World{"hip", 2, true}),
                         name_of_world);

TEST(Leftovers, AreFreedByTheNextCommunicatorOnTheirDevice) {
  KILN_NEEDS_CPU_COMPILER();
  auto here = std::make_shared<int>(), elsewhere = std::make_shared<int>();
  const std::weak_ptr<int> of_here = here, of_elsewhere = elsewhere;
  leave_over(core::device_named("cpu"), std::move(here));
  leave_over(core::device_named("cpu:wave64"), std::move(elsewhere));
  core::Runtime runtime(RuntimeOptions{.cache_dir = shared_cache()}.view());
  kiln_comm_options options{};
  options.device = Device::cpu();
  options.world_size = 1;
  const core::collectives::Communicator next(runtime, options);
  EXPECT_TRUE(of_here.expired());
  EXPECT_FALSE(of_elsewhere.expired());
}

}  // namespace
}  // namespace kiln::test
