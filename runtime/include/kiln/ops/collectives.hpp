// Communication among ranks. collectives.h has each call's contract, and docs/distributed.md the rules.
#pragma once

#include <functional>
#include <utility>

#include "kiln/collectives.h"
#include "kiln/ops/rmsnorm.hpp"

namespace kiln {

/// rank = ((outer * data + d) * pipeline + p) * tensor + t
struct RankLayout {
  int world_size;
  int tensor = 1;
  int pipeline = 1;
  int data = 1;

  /// The group of that kind that `rank` is in, ascending.
  std::vector<int> group(kiln_parallel kind, int rank) const {
    const kiln_rank_layout plain{sizeof(plain), world_size, tensor, pipeline, data};
    std::vector<int> members(std::clamp<int>(world_size, 1, KILN_MAX_WORLD_SIZE));
    std::size_t count = 0;
    detail::check(kiln_rank_group(&plain, kind, rank, members.data(), &count));
    members.resize(count);
    return members;
  }
};

/// How the ranks find each other.
struct Ranks {
  int rank = 0;
  int world_size = 1;
  /// As MPI_Allgather, on the host. It may throw.
  std::function<void(const void* mine, void* all, std::size_t bytes)> all_gather{};
};

/// Or through an ncclComm_t, which stays the caller's.
struct NcclComm {
  void* handle;
};

/// A zero or an unset option takes its environment variable, if it has one, and then its default.
struct CommunicatorOptions {
  std::size_t heap_bytes = 0;      ///< the heap, which also sizes the scratch memory; 32 MiB
  std::size_t reserved_bytes = 0;  ///< the part of that for Communicator::allocate
  double timeout_seconds = 0;      ///< 60
  int blocks = 0;                  ///< the most that a kernel uses
  std::optional<std::string> one_shot_max{};
  std::optional<std::string> peer_max{};
  std::optional<std::string> nccl{};
};

/// It borrows the tensors.
struct RoutedTokens {
  const Tensor& x;        ///< [M, H]
  const Tensor& ids;      ///< i32 [M, K]
  const Tensor& weights;  ///< f32 [M, K]
};

/// One rank's end, for one thread at a time. All ranks make theirs at once, and the Runtime must outlive it.
class Communicator {
 public:
  /// Where a call is queued, and which way it goes. A stream alone will do.
  struct Call : kiln_comm_call {
    Call(Stream on = nullptr, kiln_path by = KILN_PATH_AUTO) noexcept
        : kiln_comm_call{sizeof(kiln_comm_call), on, by, 0} {}
  };

  Communicator(const Runtime& runtime, Device device, Ranks ranks, const CommunicatorOptions& options = {})
      : callback_(std::make_unique<Callback>(Callback{std::move(ranks.all_gather)})) {
    kiln_comm_options plain = plain_options(device, options);
    plain.rank = ranks.rank;
    plain.world_size = ranks.world_size;
    plain.all_gather = callback_->all_gather ? &Callback::call : nullptr;
    plain.context = callback_.get();
    create(runtime, plain);
  }

  Communicator(const Runtime& runtime, Device device, NcclComm nccl,
               const CommunicatorOptions& options = {}) {
    if (nccl.handle == nullptr) throw Error(KILN_INVALID_ARGUMENT, "the NCCL communicator is null");
    kiln_comm_options plain = plain_options(device, options);
    plain.nccl_comm = nccl.handle;
    create(runtime, plain);
  }

  /// All ranks at once, when their work is done. It frees the heap, which the destructor may not be able to.
  void close() { check_with_callback(kiln_comm_close(handle())); }

  kiln_comm_info info() const {
    auto info = detail::sized<kiln_comm_info>();
    detail::check(kiln_comm_describe(handle(), &info));
    return info;
  }

  int rank() const { return info().rank; }
  int world_size() const { return info().world_size; }

  /// The way that a call goes, if its largest tensor has so many bytes.
  kiln_path path_for(std::size_t bytes) const {
    kiln_path path = KILN_PATH_AUTO;
    detail::check(kiln_comm_path(handle(), bytes, &path));
    return path;
  }

  /// For a module that includes kiln/heap.cuh.
  Tensor heap() const {
    const kiln_comm_info known = info();
    if (known.heap == nullptr) throw Error(KILN_UNAVAILABLE, known.why_no_peer_memory);
    return {known.heap->data, {known.heap->device}, u8, {known.heap->shape[0]}};
  }

  /// Zeros in the heap's reserved part, at the same offset on every rank that has asked for the same.
  Tensor allocate(DType dtype, const Dims& shape) {
    void* memory = nullptr;
    detail::check(kiln_comm_allocate(handle(), detail::bytes_of(dtype, shape), &memory));
    return {memory, heap().device(), dtype, shape};
  }

  /// Waits for the stream, and throws if any call so far has failed.
  void synchronize(Stream stream = nullptr) { detail::check(kiln_comm_synchronize(handle(), stream)); }

  void all_reduce(const Tensor& x, const Tensor& y, Call call = {}) {
    detail::check(kiln_comm_all_reduce(handle(), &x.view(), &y.view(), &call));
  }

  /// kiln::rmsnorm of the sum of every rank's x.
  void all_reduce_rmsnorm(const Tensor& x, const Tensor& weight, const Tensor& y,
                          const RmsnormOptions& options = {}, Call call = {}) {
    const auto args = rmsnorm_args(x, weight, y, options);
    detail::check(kiln_comm_all_reduce_rmsnorm(handle(), args.data(), args.size(), &call));
  }

  void reduce_scatter(const Tensor& x, const Tensor& y, Call call = {}) {
    detail::check(kiln_comm_reduce_scatter(handle(), &x.view(), &y.view(), &call));
  }

  void all_gather(const Tensor& x, const Tensor& y, Call call = {}) {
    detail::check(kiln_comm_all_gather(handle(), &x.view(), &y.view(), &call));
  }

  void all_to_all(const Tensor& send, const Tensor& send_counts, const Tensor& receive,
                  const Tensor& receive_counts, Call call = {}) {
    detail::check(kiln_comm_all_to_all(handle(), &send.view(), &send_counts.view(), &receive.view(),
                                       &receive_counts.view(), &call));
  }

  void send(const Tensor& x, int to, Call call = {}) {
    detail::check(kiln_comm_send_receive(handle(), &x.view(), to, nullptr, 0, &call));
  }

  void receive(const Tensor& y, int from, Call call = {}) {
    detail::check(kiln_comm_send_receive(handle(), nullptr, 0, &y.view(), from, &call));
  }

  void send_receive(const Tensor& x, int to, const Tensor& y, int from, Call call = {}) {
    detail::check(kiln_comm_send_receive(handle(), &x.view(), to, &y.view(), from, &call));
  }

  void dispatch(const RoutedTokens& own, int experts, const RoutedTokens& all, Call call = {}) {
    const kiln_routed_tokens from = view_of(own), to = view_of(all);
    detail::check(kiln_comm_dispatch(handle(), &from, experts, &to, &call));
  }

  void combine(const Tensor& outputs, const Tensor& all_ids, int experts, const Tensor& y, Call call = {}) {
    detail::check(kiln_comm_combine(handle(), &outputs.view(), &all_ids.view(), experts, &y.view(), &call));
  }

  kiln_comm* handle() const noexcept { return handle_.get(); }

 private:
  // Carries an exception round the C interface.
  struct Callback {
    static int call(void* context, const void* mine, void* all, std::size_t bytes) noexcept {
      Callback& self = *static_cast<Callback*>(context);
      try {
        self.all_gather(mine, all, bytes);
        return 0;
      } catch (...) {
        self.thrown = std::current_exception();
        return 1;
      }
    }

    decltype(Ranks::all_gather) all_gather;
    std::exception_ptr thrown{};
  };

  static kiln_comm_options plain_options(Device device, const CommunicatorOptions& options) noexcept {
    auto plain = detail::sized<kiln_comm_options>();
    plain.device = device;
    plain.heap_bytes = options.heap_bytes;
    plain.reserved_bytes = options.reserved_bytes;
    plain.timeout_seconds = options.timeout_seconds;
    plain.blocks = options.blocks;
    plain.one_shot_max = detail::c_str(options.one_shot_max);
    plain.peer_max = detail::c_str(options.peer_max);
    plain.nccl = detail::c_str(options.nccl);
    return plain;
  }

  static kiln_routed_tokens view_of(const RoutedTokens& tokens) noexcept {
    return {sizeof(kiln_routed_tokens), &tokens.x.view(), &tokens.ids.view(), &tokens.weights.view()};
  }

  void create(const Runtime& runtime, const kiln_comm_options& options) {
    kiln_comm* comm = nullptr;
    check_with_callback(kiln_comm_create(runtime.handle(), &options, &comm));
    handle_.reset(comm);
  }

  void check_with_callback(kiln_status status) const {
    if (callback_ && callback_->thrown) std::rethrow_exception(std::exchange(callback_->thrown, nullptr));
    detail::check(status);
  }

  std::unique_ptr<Callback> callback_;
  std::unique_ptr<kiln_comm, void (*)(kiln_comm*)> handle_{nullptr, kiln_comm_destroy};
};

}  // namespace kiln
