// What the warps of the Hopper kernel share, and how they hand it to each other.
#pragma once

#include "kiln/tile/job_ring.cuh"
#include "kiln/tile/tma.cuh"
#include "kiln/tile/wgmma.cuh"
#include "queue.cuh"
#include "runs.cuh"
#include "tiles.cuh"

// A user's functions need registers, so with them the same memory holds more tiles of fewer keys.
constexpr int kKeys = kHasScore<Hooks> || kHasVisible<Hooks> ? (TILE_N > 64 ? 64 : TILE_N) : TILE_N;
constexpr int kRing = TILE_N / kKeys * RING;

using General = Tiling<kiln::Warpgroup, TILE_M, kKeys, COLUMN_PARTS, WARPGROUP_COLUMNS>;
using Mma = General::Mma;
using Tiles = KeyTiles<kKeys>;
using Weights = kiln::RegOperand<T, General::Scores>;
constexpr int kLoaders = 96;  // threads

// Between the wait for a tile and WGMMA's reading it. What TMA brought needs no fence, which is slow.
KILN_DEVICE void fence_copies() {
  if constexpr (!BY_TMA) kiln::fence_proxy_async();
}

// A ring of buffers, which one party fills and another reads.
template <class Buffer, int COUNT>
class Channel {
 public:
  using Pipeline = kiln::Pipeline<COUNT, kiln::Copy::kTma>;

  KILN_DEVICE Channel(Buffer (&buffers)[COUNT], Pipeline& pipeline)
      : buffers_(buffers), pipeline_(pipeline) {}

  KILN_DEVICE Buffer& buffer() const { return buffers_[at_.index]; }

  KILN_DEVICE Buffer& acquire() const {
    pipeline_.acquire(at_);
    return buffer();
  }

  template <kiln::Copy COPY>
  KILN_DEVICE void commit() {
    if constexpr (COPY == kiln::Copy::kAsync)
      pipeline_.full(at_).arrive_after_copies();
    else
      pipeline_.full(at_).arrive();
    at_.advance();
  }

  // By a whole warp, before it starts TMA loads of so many bytes, which report to the barrier.
  KILN_DEVICE kiln::Barrier& commit(u32 bytes) {
    kiln::Barrier& full = pipeline_.full(at_);
    __syncwarp();  // A lane that fell behind could miss a phase of the barrier.
    if (kiln::is_elected()) full.arrive_expecting(bytes);
    at_.advance();
    return full;
  }

  KILN_DEVICE const Buffer& wait() const {
    pipeline_.wait(at_);
    return buffer();
  }

  KILN_DEVICE void release() {
    __syncwarp();
    pipeline_.release(at_.index);
    at_.advance();
  }

  // Racecheck does not follow one lane's release for its whole warp, where the lanes read by ordinary loads.
  KILN_DEVICE void release_by_each_thread() {
    pipeline_.empty(at_).arrive();
    at_.advance();
  }

 private:
  Buffer (&buffers_)[COUNT];
  Pipeline& pipeline_;
  typename Pipeline::State at_;
};

// It takes a few registers from each thread of one warpgroup to the same thread of another.
class Mailbox {
 public:
  template <class Message>
  KILN_DEVICE void put(const Message& message) {
    const auto words = kiln::bit_cast<Words<Message>>(message);
#pragma unroll
    for (int i = 0; i < words.kCount; ++i) words_[i][threadIdx.x % kThreads] = words.values[i];
  }

  template <class Message>
  KILN_DEVICE Message get() const {
    Words<Message> words;
#pragma unroll
    for (int i = 0; i < words.kCount; ++i) words.values[i] = words_[i][threadIdx.x % kThreads];
    return kiln::bit_cast<Message>(words);
  }

 private:
  static constexpr int kThreads = COLUMN_PARTS > 1 ? Mma::kThreads : 1,
                       kWords = COLUMN_PARTS > 1 ? kKeys / 4 + 2 : 1;

  template <class Message>
  struct Words {
    static constexpr int kCount = sizeof(Message) / 4;
    static_assert(kCount <= kWords, "the message must fit");
    u32 values[kCount];
  };

  u32 words_[kWords][kThreads];
};

struct QuerySlabs {
  Queries<General, General::kSlab> slabs[TILE_M / General::kSlab];
};

struct Shared {
  // By one thread, before the block synchronises.
  KILN_DEVICE void init() {
    constexpr int kWarps = General::kThreads / 32, kScorers = kWarps / COLUMN_PARTS;
    of_q.init(kScorers, BY_TMA ? 32 : kLoaders);
    of_k.init(kScorers, BY_TMA ? 1 : kLoaders), of_v.init(kWarps, BY_TMA ? 1 : kLoaders);
    of_mail.init(Mma::kThreads, Mma::kThreads);
    jobs.init(General::kThreads + kLoaders);
    job_wanted.init(kLoaders / 32);
    kiln::Barrier::publish();
  }

  QuerySlabs q[QUERY_RING];
  KeyTile<General> k[kRing];
  ValueTile<General> v[kRing];
  Mailbox mail[1];
  kiln::Pipeline<QUERY_RING, kiln::Copy::kTma> of_q;
  kiln::Pipeline<kRing, kiln::Copy::kTma> of_k, of_v;
  kiln::Pipeline<1, kiln::Copy::kTma> of_mail;
  kiln::Barrier job_wanted;
  kiln::JobRing<Job> jobs;
  QueueScheduler<TILE_M, kKeys> queue;
  RunScheduler<TILE_M, kKeys> runs;
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the config must allow for all of the shared memory");

// What each thread that loads or multiplies has.
struct Party {
  KILN_DEVICE Party(const Call& call, const Workspace& workspace, Shared& shared)
      : call(call),
        problem(Problem::of(call)),
        workspace(workspace),
        shared(shared),
        q(shared.q, shared.of_q),
        k(shared.k, shared.of_k),
        v(shared.v, shared.of_v) {}

  const Call& call;
  const Problem problem;
  const Workspace workspace;
  Shared& shared;
  Channel<QuerySlabs, QUERY_RING> q;
  Channel<KeyTile<General>, kRing> k;
  Channel<ValueTile<General>, kRing> v;
};
