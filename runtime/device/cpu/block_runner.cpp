#include "runtime/device/cpu/block_runner.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <boost/context/detail/fcontext.hpp>
#include <cerrno>
#include <climits>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

namespace fcontext = boost::context::detail;
using cpu::State;

constexpr std::size_t kGuardBytes = std::size_t{64} << 10;

std::string describe(const cpu::Dim3& index) {
  return fmt::format("({}, {}, {})", index.x, index.y, index.z);
}

std::string describe(const cpu::Thread& thread) {
  const std::string who = "thread " + describe(thread.index);
  switch (thread.state) {
    case State::kAtBarrier: return fmt::format("{} waits at the barrier on line {}", who, thread.line);
    case State::kAtExchange: return who + " waits at a shuffle or vote";
    case State::kAtClusterBarrier: return who + " waits at the cluster's barrier";
    case State::kTrapped:
      return thread.reason != nullptr ? who + ' ' + thread.reason
                                      : fmt::format("{} trapped on line {}", who, thread.line);
    case State::kDividedByZero: return who + " divided an integer by zero";
    default: return who + " has exited";
  }
}

}  // namespace

void BlockRunner::Unmap::operator()(char* stack) const noexcept { ::munmap(stack, kFiberStackBytes); }

void BlockRunner::start(FiberEntry entry, const cpu::Block& block, unsigned wave_size) {
  static_assert(sizeof(cpu::Transfer) == sizeof(fcontext::transfer_t), "kernels call jump_fcontext directly");
  block_ = block;
  // NOLINTNEXTLINE(bugprone-bitwise-pointer-cast)
  block_.jump = std::bit_cast<decltype(block.jump)>(&fcontext::jump_fcontext);
  wave_size_ = wave_size;
  const unsigned count = block.size.x * block.size.y * block.size.z;
  while (stacks_.size() < count) {
    void* stack = ::mmap(nullptr, kFiberStackBytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED)
      fail(KILN_DEVICE_ERROR, "cannot map a thread's stack: {}", describe_errno(errno));
    ::mprotect(stack, kGuardBytes, PROT_NONE);
    stacks_.emplace_back(static_cast<char*>(stack));
  }
  threads_.assign(count, {});
  contexts_.resize(count);
  for (unsigned i = 0; i < count; ++i) {
    cpu::Thread& thread = threads_[i];
    thread.index = {i % block.size.x, i / block.size.x % block.size.y, i / block.size.x / block.size.y};
    thread.lane = i % wave_size;
    thread.block = &block_;
    thread.stack = stacks_[i].get();
    thread.offers = offers_.data();
    // Staggered, or the tops of all the stacks would compete for the same cache sets.
    const std::size_t top = kFiberStackBytes - (std::size_t{i % 128} * 320);
    // NOLINTNEXTLINE(bugprone-bitwise-pointer-cast): the two kinds of transfer have one layout
    const auto body = std::bit_cast<void (*)(fcontext::transfer_t)>(entry);
    contexts_[i] = fcontext::make_fcontext(stacks_[i].get() + top, top - kGuardBytes, body);
  }
}

// Lanes that name the same set exchange once all of that set that still runs has arrived.
bool BlockRunner::complete_exchanges(std::span<cpu::Thread> wave) {
  std::uint64_t alive = 0;
  std::uint64_t waiting = 0;
  for (const cpu::Thread& thread : wave) {
    if (thread.state != State::kExited) alive |= 1ULL << thread.lane;
    if (thread.state == State::kAtExchange) waiting |= 1ULL << thread.lane;
    offers_[thread.lane] = thread.offer;
  }
  bool any = false;
  while (waiting != 0) {
    const std::uint64_t named = wave[static_cast<std::size_t>(std::countr_zero(waiting))].lanes;
    std::uint64_t arrived = 0;
    for (const cpu::Thread& thread : wave)
      arrived |= (thread.lanes == named ? 1ULL << thread.lane : 0) & waiting;
    waiting &= ~arrived;
    if ((named & alive & ~arrived) != 0) continue;
    any = true;
    for (cpu::Thread& thread : wave) {
      if ((arrived >> thread.lane & 1) == 0) continue;
      thread.state = State::kRunnable;
      thread.lanes = arrived;
    }
  }
  return any;
}

void BlockRunner::run_wave(std::size_t first, std::size_t lanes) {
  do {
    for (std::size_t i = first; i < first + lanes; ++i) {
      if (threads_[i].state == State::kRunnable)
        contexts_[i] = fcontext::jump_fcontext(contexts_[i], &threads_[i]).fctx;
    }
  } while (complete_exchanges(std::span(threads_).subspan(first, lanes)));
}

// Every wave has had its turn.
BlockRunner::Progress BlockRunner::complete_barrier() {
  const auto faulted = std::ranges::find_if(
      threads_, [](const cpu::Thread& thread) { return thread.state >= State::kTrapped; });
  if (faulted != threads_.end())
    fail(KILN_DEVICE_ERROR, "in block {}, {}", describe(block_.index), describe(*faulted));
  if (std::ranges::count(threads_, State::kRunnable, &cpu::Thread::state) > 0)
    return Progress::kGoesOn;  // one that slept
  if (std::ranges::count(threads_, State::kAtClusterBarrier, &cpu::Thread::state) > 0)
    return Progress::kWaitsForCluster;
  const cpu::Thread first = threads_.front();
  const auto other = std::ranges::find_if(threads_, [&](const cpu::Thread& thread) {
    return thread.state != first.state || thread.line != first.line;
  });
  if (other != threads_.end() || first.state == State::kAtExchange) {
    fail(KILN_DEVICE_ERROR,
         "divergent barrier in block {}: {}, while {}. Every thread of a block must reach the same "
         "__syncthreads, and every lane in a mask the same shuffle",
         describe(block_.index), describe(first),
         other != threads_.end() ? describe(*other) : "others use another mask");
  }
  if (first.state == State::kExited) return Progress::kEnded;
  block_.barrier_votes = 0;
  for (cpu::Thread& thread : threads_) {
    block_.barrier_votes += thread.offer != 0 ? 1 : 0;
    thread.state = State::kRunnable;
  }
  return Progress::kGoesOn;
}

BlockRunner::Progress BlockRunner::step(unsigned cluster_barriers) {
  const auto release = [&] {
    for (cpu::Thread& thread : threads_) {
      if (thread.state == State::kAtClusterBarrier && thread.cluster_arrivals <= cluster_barriers)
        thread.state = State::kRunnable;
    }
  };
  release();
  for (std::size_t first = 0; first < threads_.size(); first += wave_size_)
    run_wave(first, std::min<std::size_t>(wave_size_, threads_.size() - first));
  release();  // those that arrived early, and have only now begun to wait
  return complete_barrier();
}

unsigned BlockRunner::cluster_arrivals() const {
  unsigned least = UINT_MAX;
  for (const cpu::Thread& thread : threads_) {
    if (thread.state != State::kExited) least = std::min(least, thread.cluster_arrivals);
  }
  return least;
}

void BlockRunner::fail_to_meet() const {
  const auto late = std::ranges::min_element(threads_, {}, [](const cpu::Thread& thread) {
    return thread.state == State::kExited ? UINT_MAX : thread.cluster_arrivals;
  });
  fail(KILN_DEVICE_ERROR, "others wait at the cluster's barrier, while in block {}, {}",
       describe(block_.index), describe(*late));
}

}  // namespace kiln::core
