#pragma once

#include "runtime/device/memory.hpp"
#include "runtime/ops/collectives/leftovers.hpp"
#include "runtime/ops/collectives/terms.hpp"

namespace kiln::core::collectives {

// In bytes, of all_reduce_rmsnorm.
constexpr std::int64_t kWidestFusedRow = 32768;

// A heap holds its head, two slots for each block and for each sender, and last the caller's reserve.
struct HeapPlan {
  // A small heap has fewer blocks before it has small slots. Throws if it is too small even so.
  HeapPlan(const Terms& terms, int world);

  std::size_t bytes;
  std::size_t reserve_start;
  int blocks;
  int slot_bytes;
};

// One rank's symmetric heap, and its mappings of the others'.
class Heap {
 public:
  Heap(const Rendezvous& rendezvous, const HeapPlan& plan, Device& device);
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  // Every rank calls it. All get the same answer: why one cannot map another's heap, or else nothing.
  std::optional<Error> connect(double timeout);

  // Every rank calls it, after which the heap is safe to free.
  void disconnect();

  const kiln_tensor& tensor() const { return tensor_; }
  // All but the caller's reserve, whose tensors are then no overlap with it.
  const kiln_tensor& working_part() const { return working_part_; }
  void* allocate(std::size_t bytes);

  // What the kernels of any rank have reported, read on a stream that is idle.
  std::optional<Error> failure(Stream stream) const;

  const HeapPlan plan;

 private:
  struct Invitation;

  void write(std::size_t offset, const void* from, std::size_t bytes) const;
  DeviceMemory accept(const Invitation& invitation);

  const Rendezvous& rendezvous_;
  Device& device_;
  std::uint64_t token_;
  std::optional<Presence> presence_;
  DeviceMemory own_;
  std::vector<DeviceMemory> heaps_;
  std::vector<std::uint64_t> importers_;  // the ranks in other processes, by token
  bool sees_importers_ = false;
  double timeout_ = 0;
  std::size_t allocated_ = 0;
  std::int64_t extent_;
  std::int64_t working_extent_;
  kiln_tensor tensor_{};
  kiln_tensor working_part_{};
};

}  // namespace kiln::core::collectives
