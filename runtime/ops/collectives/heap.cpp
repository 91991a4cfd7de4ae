#include "runtime/ops/collectives/heap.hpp"

#include <algorithm>
#include <random>

#include "kernels/lib/heap_head.h"
#include "runtime/base/units.hpp"

namespace kiln::core::collectives {
namespace {

using heap_head::Fault;
using heap_head::Head;

// The modules' configs have the same bounds.
constexpr std::size_t kSlotStep = 1024, kLeastSlot = 4096, kMostSlot = std::size_t{16} << 20;
constexpr std::size_t kGoodSlot = kWidestFusedRow;
constexpr std::size_t kAlignment = 256;
constexpr std::size_t kLargestHeap = std::size_t{1} << 40;

// This process's heaps, by token. A driver maps only other processes' memory, so ranks here share these.
class Neighbours {
 public:
  static Neighbours& get() {
    static auto* const instance = new Neighbours;
    return *instance;
  }

  void add(std::uint64_t token, const DeviceMemory& heap) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(heaps_, [](const auto& entry) { return entry.second.expired(); });
    heaps_[token] = heap;
  }

  DeviceMemory find(std::uint64_t token) {
    const std::scoped_lock lock(mutex_);
    const auto found = heaps_.find(token);
    return found != heaps_.end() ? found->second.lock() : nullptr;
  }

 private:
  Mutex mutex_;
  std::map<std::uint64_t, std::weak_ptr<char>> heaps_;
};

std::uint64_t random_token() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

}  // namespace

HeapPlan::HeapPlan(const Terms& terms, int world) : bytes(terms.heap_bytes) {
  const auto slots_for = [&](int count) { return 2 * static_cast<std::size_t>(count + world); };
  const std::size_t least = heap_head::kBytes + (slots_for(1) * kLeastSlot);
  reserve_start = (bytes - std::min(bytes, terms.reserved_bytes)) / kAlignment * kAlignment;
  if (reserve_start < least || bytes > kLargestHeap) {
    fail(KILN_INVALID_ARGUMENT,
         "heap_bytes is {}; for {} ranks it must be at least {} more than reserved_bytes, {}, and at most {}",
         bytes, world, least, terms.reserved_bytes, describe_size(kLargestHeap));
  }
  const std::size_t room = reserve_start - heap_head::kBytes;
  for (blocks = terms.blocks; blocks > 1 && room / slots_for(blocks) < kGoodSlot;) --blocks;
  slot_bytes = static_cast<int>(std::min(room / slots_for(blocks) / kSlotStep * kSlotStep, kMostSlot));
}

struct Heap::Invitation {
  std::uint64_t token;
  std::int64_t device_index;
  IpcHandle handle;
};

Heap::Heap(const Rendezvous& rendezvous, const HeapPlan& plan, Device& device)
    : plan(plan),
      rendezvous_(rendezvous),
      device_(device),
      token_(random_token()),
      presence_(token_),
      extent_(static_cast<std::int64_t>(plan.bytes)),
      working_extent_(static_cast<std::int64_t>(plan.reserve_start)) {
  own_ = device.peer_memory().allocate(plan.bytes);
  Neighbours::get().add(token_, own_);
  write(offsetof(Head, token), &token_, sizeof(token_));
  const std::string zeros(std::size_t{1} << 20, '\0');
  for (std::size_t start = plan.reserve_start; start < plan.bytes; start += zeros.size())
    write(start, zeros.data(), std::min(zeros.size(), plan.bytes - start));
  tensor_ = {own_.get(), device.facts().id, 1, {KILN_UINT, 8, 1}, &extent_, nullptr, 0};
  working_part_ = tensor_;
  working_part_.shape = &working_extent_;
}

// Both vendors leave it undefined to free what another process has mapped.
Heap::~Heap() {
  heaps_.clear();
  presence_.reset();
  if (importers_.empty() || device_.facts().target.backend == Backend::kCpu) return;
  if (!sees_importers_)
    keep_for_good(std::move(own_));
  else if (!std::ranges::all_of(importers_, Presence::is_gone))
    leave_over(device_, std::move(own_), std::move(importers_));
}

void Heap::write(std::size_t offset, const void* from, std::size_t bytes) const {
  device_.copy(own_.get() + offset, from, bytes, nullptr);
}

DeviceMemory Heap::accept(const Invitation& invitation) {
  if (DeviceMemory heap = Neighbours::get().find(invitation.token)) {
    device_.peer_memory().reach(static_cast<int>(invitation.device_index), heap);
    return heap;
  }
  DeviceMemory heap = device_.peer_memory().map(invitation.handle, plan.bytes);
  std::uint64_t token = 0;
  device_.copy(&token, heap.get() + offsetof(Head, token), sizeof(token), nullptr);
  if (token != invitation.token) fail(KILN_DEVICE_ERROR, "what was mapped is not a peer's heap");
  return heap;
}

std::optional<Error> Heap::connect(double timeout) {
  timeout_ = timeout;
  importers_ = rendezvous_.gather(token_);
  std::erase_if(importers_, [](std::uint64_t token) { return Neighbours::get().find(token) != nullptr; });
  sees_importers_ = std::ranges::all_of(importers_, Presence::is_seen);
  Invitation mine{token_, device_.facts().id.index, {}};
  std::optional<Error> refusal = rendezvous_.attempt([&] {
    if (!importers_.empty()) mine.handle = device_.peer_memory().offer(own_);
  });
  if (refusal) return refusal;

  const std::vector<Invitation> invitations = rendezvous_.gather(mine);
  Head head{};
  refusal = rendezvous_.attempt([&] {
    for (const Invitation& invitation : invitations) heaps_.push_back(accept(invitation));
    head.patience = static_cast<std::uint64_t>(timeout * device_.peer_memory().ticks_per_second());
  });
  if (refusal) return refusal;

  std::ranges::transform(heaps_, head.bases, [](const DeviceMemory& heap) {
    return reinterpret_cast<unsigned char*>(heap.get());
  });
  head.rank = rendezvous_.rank, head.world = rendezvous_.world;
  rendezvous_.together([&] { write(0, &head, sizeof(head)); });
  return std::nullopt;
}

void Heap::disconnect() {
  rendezvous_.together([&] { heaps_.clear(); });
  importers_.clear();
}

void* Heap::allocate(std::size_t bytes) {
  const std::size_t start = std::min(plan.reserve_start + allocated_, plan.bytes);
  if (bytes > plan.bytes - start) {
    fail(KILN_INVALID_ARGUMENT,
         "{} bytes were asked of the heap, whose reserve has {} left; raise reserved_bytes", bytes,
         plan.bytes - start);
  }
  allocated_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  return own_.get() + start;
}

std::optional<Error> Heap::failure(Stream stream) const {
  heap_head::Failure found{};
  device_.copy(&found, own_.get() + offsetof(Head, failure), sizeof(found), stream);
  switch (found.fault) {
    case Fault::kNone: return std::nullopt;
    case Fault::kTimedOut:
      return Error(KILN_TIMED_OUT,
                   fmt::format("timed out: rank {} waited in vain for rank {}, which is dead or "
                               "late; timeout_seconds here is {}",
                               found.found_by, found.culprit, timeout_));
    case Fault::kBadCount:
      return Error(KILN_INVALID_ARGUMENT,
                   fmt::format("on rank {}, send_counts[{}] was negative or above the capacity",
                               found.found_by, found.culprit));
    default:
      return Error(
          KILN_INVALID_ARGUMENT,
          fmt::format("ranks {} and {} made different calls, or with different shapes, types or paths",
                      found.found_by, found.culprit));
  }
}

}  // namespace kiln::core::collectives
