// Attention on WGMMA.
//
// A job is a tile of rows and a range of keys (schedule.cuh). Blocks stay on their multiprocessors and take
// job after job. A block's last warp finds the jobs, and the three before it load their tiles. They use
// cp.async, which follows pages of any size and leaves zeros for the keys that must not be read. The other
// warpgroups multiply (consumers.cuh). A batch that only decodes has a kernel with fewer rows (waves.cuh).
#include "consumers.cuh"
#include "merge.cuh"
#include "waves.cuh"

// It takes a job from the queue only when the loaders ask, since one that is taken early cannot go to an idle
// block.
KILN_DEVICE void find_jobs(const Problem& problem, const Workspace& workspace, Shared& shared) {
  shared.scheduler.start(problem, workspace);
  for (u32 number = 0;; ++number) {
    shared.scheduler.advance(problem, workspace);
    shared.jobs.post(number, [&] { return shared.scheduler.job(); });
    if (!shared.scheduler.job().exists()) return;
    shared.job_wanted.await(number % 2);
  }
}

class Loader : Party {
 public:
  using Party::Party;

  KILN_DEVICE void run() {
    shared.jobs.for_each([&](const Job& job, u32) KILN_INLINED {
      has_asked_ = false;
      Tiles tiles(call, job);
      if (!tiles.is_done()) load(job.part.rows, tiles);
      ask_for_a_job();
    });
    kiln::commit_copies(), kiln::await_copies<0>();
  }

 private:
  using Keys = KeyLoader<General, kLoaders, kiln::Copy::kAsync>;
  using Values = ValueLoader<General, kLoaders, kiln::Copy::kAsync>;
  using Places = KeyPlaces<General, kLoaders>;

  // A RowConsumer wants the next tile's keys before this one's values.
  static constexpr bool kKeysLead = COLUMN_PARTS == 1;
  // Finding a job takes about as long as multiplying so many tiles.
  static constexpr int kTilesOfNotice = 2;

  KILN_DEVICE void load(const Rows& rows, Tiles& tiles) {
    Places next(problem, tiles);
    QuerySlabs& queries = q.acquire();
#pragma unroll 1
    for (int row = 0; row < rows.count; row += General::kSlab)
      queries.slabs[row / General::kSlab].load<kLoaders>(problem, rows, row);
    q.commit<kiln::Copy::kAsync>();
    const auto load_keys = [&](const Places& of) { fill<Keys>(k, of.in(problem, problem.k, rows.kv_head)); };
    if constexpr (kKeysLead) load_keys(next);
#pragma unroll 1
    while (!tiles.is_done()) {
      if (tiles.left() <= kTilesOfNotice) ask_for_a_job();
      const Places places = next;
      tiles.advance();
      next = {problem, tiles};
      if (!kKeysLead || !tiles.is_done()) load_keys(kKeysLead ? next : places);
      fill<Values>(v, places.in(problem, problem.v, rows.kv_head));
    }
  }

  template <class AnyLoader, class AnyChannel, class Addresses>
  static KILN_DEVICE void fill(AnyChannel& channel, Addresses addresses) {
    AnyLoader::copy(addresses, channel.acquire());
    channel.template commit<sizeof(KV) == 1 ? kiln::Copy::kPlain : kiln::Copy::kAsync>();
  }

  KILN_DEVICE void ask_for_a_job() {
    if (!has_asked_ && kiln::lane_index() == 0) shared.job_wanted.arrive();
    has_asked_ = true;
  }

  bool has_asked_ = false;
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) attention_general(ATTENTION_PARAMETERS) {
  auto& shared = *reinterpret_cast<Shared*>(dynamic_shared);
  if (threadIdx.x == 0) shared.init();
  __syncthreads();
  kiln::await_previous_kernel();
  if (Mma::index() == General::kUnits) {
    kiln::wgmma::shrink_registers<PRODUCER_REGISTERS>();
    if (kiln::shuffle(threadIdx.x, 0) < General::kThreads + kLoaders)
      Loader(call, ATTENTION_WORKSPACE, shared).run();
    else
      find_jobs(Problem::of(call), ATTENTION_WORKSPACE, shared);
  } else {
    kiln::wgmma::grow_registers<CONSUMER_REGISTERS>();
    kiln::Conditional<COLUMN_PARTS == 1, RowConsumer, ColumnConsumer<General>>(call, ATTENTION_WORKSPACE,
                                                                               shared)
        .run();
  }
}
