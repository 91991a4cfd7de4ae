#include "runtime/ops/collectives/communicator.hpp"

#include <algorithm>

namespace kiln::core::collectives {
namespace {

constexpr std::size_t kLeastScratch = std::size_t{1} << 20;

}  // namespace

Communicator::Communicator(Runtime& runtime, const kiln_comm_options& options)
    : rendezvous_(meet(options)), terms_(rendezvous_, options), device_(device_with_id(options.device)) {
  try {
    connect(runtime, options);
  } catch (const Error&) {
    let_go();
    throw;
  }
}

void Communicator::connect(Runtime& runtime, const kiln_comm_options& options) {
  // Every rank has come this far, and so has let go of the communicator that this one replaces.
  rendezvous_.together([&] { free_leftovers(device_); });
  if (terms_.why_no_peer_memory.empty()) connect_heap(timeout_of(options));
  if (nccl_)
    terms_.why_no_nccl.clear();
  else if (terms_.why_no_nccl.empty())
    connect_nccl(options);
  if (!heap_ && !nccl_) {
    fail(KILN_UNAVAILABLE, "the ranks cannot reach each other. Not by peer memory: {}. Not by NCCL: {}",
         terms_.why_no_peer_memory, terms_.why_no_nccl);
  }
  rendezvous_.together([&] {
    scratch_bytes_ = std::max(heap_ ? terms_.heap_bytes / 4 : terms_.heap_bytes, kLeastScratch);
    scratch_ = allocate_on(device_, scratch_bytes_);
    modules_ = std::make_unique<Modules>(runtime);
    modules_->load(device_, heap_ != nullptr);
  });
}

// Freeing waits for the device, so NCCL's kernels must end first. Those of the caller's own end only when
// the caller aborts it, which it has done by the time that it makes another communicator.
void Communicator::let_go() {
  if (nccl_ && nccl_->has_left_work()) {
    leave_over(device_, std::move(heap_));
    leave_over(device_, std::move(scratch_));
  }
  nccl_.reset();
}

Rendezvous Communicator::meet(const kiln_comm_options& options) {
  if (options.nccl_comm != nullptr) {
    Device& device = device_with_id(options.device);
    const std::string path = nccl_setting(options);
    nccl::Rank& theirs =
        nccl_.emplace(nccl::Api::open(device.facts().target.backend, path == "off" ? "" : path), device,
                      timeout_of(options), options.nccl_comm);
    const auto [rank, world] = theirs.place();
    return {rank, world, std::bind_front(&nccl::Rank::gather_on_host, &theirs)};
  }
  if (options.all_gather == nullptr && options.world_size != 1)
    fail(KILN_INVALID_ARGUMENT, "{} ranks need an all-gather callback or an NCCL communicator",
         options.world_size);
  return {options.rank, options.world_size,
          [callback = options.all_gather, context = options.context](const void* mine, void* all,
                                                                     std::size_t bytes) {
            if (callback == nullptr)
              std::memcpy(all, mine, bytes);
            else if (const int status = callback(context, mine, all, bytes); status != 0)
              fail(KILN_IO_ERROR, "the all-gather callback returned {}", status);
          }};
}

void Communicator::connect_heap(double timeout) {
  const HeapPlan plan(terms_, world());
  rendezvous_.together([&] { heap_ = std::make_unique<Heap>(rendezvous_, plan, device_); });
  if (const std::optional<Error> refusal = heap_->connect(timeout)) {
    terms_.why_no_peer_memory = refusal->what();
    heap_->disconnect();
    heap_.reset();
  }
}

void Communicator::connect_nccl(const kiln_comm_options& options) {
  const std::string path = nccl_setting(options);
  nccl::Api api;
  const auto open = [&] { api = nccl::Api::open(device_.facts().target.backend, path); };
  // One that was named must load.
  rendezvous_.together([&] {
    if (!path.empty() && device_.facts().target.backend != Backend::kCpu) open();
  });
  if (const std::optional<Error> absence = rendezvous_.attempt(open)) {
    terms_.why_no_nccl = absence->what();
    return;
  }
  nccl::UniqueId id{};
  rendezvous_.together([&] {
    if (rank() == 0) api.check(api.unique_id(&id), "make an identifier");
  });
  id = rendezvous_.gather(id).front();
  rendezvous_.together(
      [&] { nccl_.emplace(api, device_, timeout_of(options), id, nccl::Rank::Place{rank(), world()}); });
}

void Communicator::close() {
  // A rank may be the only one to know of a failure, and the others are waiting for it.
  rendezvous_.together([&] {
    if (heap_ && !failure_) failure_ = heap_->failure(nullptr);
    check_health();
  });
  failure_.emplace(KILN_INVALID_ARGUMENT, "the communicator is closed");
  if (heap_) heap_->disconnect();
  heap_.reset();
  terms_.why_no_peer_memory = "the communicator is closed";
  if (nccl_) nccl_->close();
  scratch_.reset();
  scratch_bytes_ = 0;
}

kiln_comm_info Communicator::describe() const {
  const auto if_any = [](const std::string& reason) { return reason.empty() ? nullptr : reason.c_str(); };
  return {.size = 0,
          .rank = rank(),
          .world_size = world(),
          .heap = heap_ ? &heap_->tensor() : nullptr,
          .blocks = heap_ ? heap_->plan.blocks : 0,
          .one_shot_max = terms_.one_shot_max,
          .peer_max = terms_.peer_max,
          .why_no_peer_memory = if_any(terms_.why_no_peer_memory),
          .why_no_nccl = if_any(terms_.why_no_nccl)};
}

void Communicator::check_health() const {
  if (failure_) throw Error(*failure_);
}

kiln_path Communicator::choose(std::int64_t bytes, std::int32_t wanted, bool may_be_lossy) const {
  check_health();
  if (wanted == KILN_PATH_AUTO) {
    if (!heap_ || (nccl_ && std::cmp_greater(bytes, terms_.peer_max))) return KILN_PATH_NCCL;
    return std::cmp_greater(bytes, terms_.one_shot_max) ? KILN_PATH_TWO_SHOT : KILN_PATH_ONE_SHOT;
  }
  if (wanted < 0 || wanted > KILN_PATH_INT4) fail(KILN_INVALID_ARGUMENT, "{} is no kiln_path", wanted);
  if (wanted >= KILN_PATH_FP8 && !may_be_lossy)
    fail(KILN_INVALID_ARGUMENT, "only all_reduce has lossy paths");
  if (wanted == KILN_PATH_NCCL && !nccl_) fail(KILN_UNAVAILABLE, "there is no NCCL: {}", terms_.why_no_nccl);
  if (wanted != KILN_PATH_NCCL && !heap_)
    fail(KILN_UNAVAILABLE, "there is no peer memory: {}", terms_.why_no_peer_memory);
  return static_cast<kiln_path>(wanted);
}

std::int64_t Communicator::fit_in_scratch(std::int64_t bytes, std::string_view thing) const {
  if (std::cmp_greater(bytes, scratch_bytes_)) {
    fail(KILN_INVALID_ARGUMENT, "{} has {} bytes, and the scratch memory only {}; raise heap_bytes", thing,
         bytes, scratch_bytes_);
  }
  return static_cast<std::int64_t>(scratch_bytes_) / std::max<std::int64_t>(bytes, 1);
}

Heap& Communicator::heap() {
  if (!heap_) fail(KILN_UNAVAILABLE, "there is no peer memory: {}", terms_.why_no_peer_memory);
  return *heap_;
}

void Communicator::queue_on_nccl(Stream stream, const std::function<void(const nccl::Rank::Group&)>& calls) {
  if (!nccl_) fail(KILN_UNAVAILABLE, "there is no NCCL: {}", terms_.why_no_nccl);
  nccl_->check_stream(stream);
  has_used_nccl_ = true;
  try {
    nccl_->queue(stream, calls);
  } catch (const Error& error) {
    failure_ = error;
    throw;
  }
}

void Communicator::synchronize(Stream stream) {
  check_health();
  try {
    if (nccl_ && has_used_nccl_) nccl_->await(stream);
    device_.synchronize(stream);
    if (heap_) failure_ = heap_->failure(stream);
  } catch (const Error& error) {
    failure_ = error;
  }
  check_health();
}

}  // namespace kiln::core::collectives
