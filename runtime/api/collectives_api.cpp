// The C entry points of kiln/collectives.h.
#include "runtime/api/boundary.hpp"
#include "runtime/ops/collectives/calls.hpp"
#include "runtime/ops/collectives/rank_layout.hpp"

namespace {

using namespace kiln::core;
using namespace kiln::core::collectives;

Communicator& communicator(const kiln_comm* comm) {
  return *reinterpret_cast<Communicator*>(const_cast<kiln_comm*>(non_null(comm, "comm")));
}

// Errors begin with the call's name.
template <class Action>
kiln_status queue(const char* name, kiln_comm* comm, const kiln_comm_call* call, const Action& action) {
  return guarded([&] {
    try {
      const kiln_comm_call how = read_sized(call);
      if (how.reserved != 0) fail(KILN_INVALID_ARGUMENT, "`reserved` is {}; it must be zero", how.reserved);
      action(communicator(comm), how);
    } catch (const Error& error) {
      if (std::string_view(error.what()).starts_with(name)) throw;
      fail_in(name, error);
    }
  });
}

}  // namespace

kiln_status kiln_rank_group(const kiln_rank_layout* layout, kiln_parallel kind, int32_t rank,
                            int32_t* members, size_t* count) {
  return guarded([&] {
    const std::vector<int> group = group_of(read_sized(non_null(layout, "layout")), kind, rank);
    *non_null(count, "count") = group.size();
    std::ranges::copy(group, non_null(members, "members"));
  });
}

kiln_status kiln_comm_create(kiln_runtime* runtime, const kiln_comm_options* options, kiln_comm** comm) {
  return guarded([&] {
    non_null(comm, "comm");
    *comm = reinterpret_cast<kiln_comm*>(
        new Communicator(unwrap(runtime), read_sized(non_null(options, "options"))));
  });
}

kiln_status kiln_comm_close(kiln_comm* comm) {
  return guarded([&] { communicator(comm).close(); });
}

void kiln_comm_destroy(kiln_comm* comm) { delete reinterpret_cast<Communicator*>(comm); }

kiln_status kiln_comm_describe(const kiln_comm* comm, kiln_comm_info* info) {
  return guarded([&] { write_sized(info, communicator(comm).describe()); });
}

kiln_status kiln_comm_allocate(kiln_comm* comm, size_t bytes, void** memory) {
  return guarded([&] {
    non_null(memory, "memory");
    *memory = communicator(comm).heap().allocate(bytes);
  });
}

kiln_status kiln_comm_synchronize(kiln_comm* comm, void* stream) {
  return guarded([&] { communicator(comm).synchronize(stream); });
}

kiln_status kiln_comm_path(const kiln_comm* comm, size_t bytes, kiln_path* path) {
  return guarded([&] {
    const auto bounded = static_cast<std::int64_t>(std::min<size_t>(bytes, INT64_MAX));
    *non_null(path, "path") = communicator(comm).choose(bounded, KILN_PATH_AUTO);
  });
}

kiln_status kiln_comm_all_reduce(kiln_comm* comm, const kiln_tensor* x, const kiln_tensor* y,
                                 const kiln_comm_call* call) {
  return queue("all_reduce", comm, call, [&](Communicator& own, Call how) { all_reduce(own, x, y, how); });
}

kiln_status kiln_comm_all_reduce_rmsnorm(kiln_comm* comm, const kiln_arg* args, size_t count,
                                         const kiln_comm_call* call) {
  return queue("all_reduce_rmsnorm", comm, call, [&](Communicator& own, Call how) {
    all_reduce_rmsnorm(own, array_of(args, count, "args"), how);
  });
}

kiln_status kiln_comm_reduce_scatter(kiln_comm* comm, const kiln_tensor* x, const kiln_tensor* y,
                                     const kiln_comm_call* call) {
  return queue("reduce_scatter", comm, call,
               [&](Communicator& own, Call how) { reduce_scatter(own, x, y, how); });
}

kiln_status kiln_comm_all_gather(kiln_comm* comm, const kiln_tensor* x, const kiln_tensor* y,
                                 const kiln_comm_call* call) {
  return queue("all_gather", comm, call, [&](Communicator& own, Call how) { all_gather(own, x, y, how); });
}

kiln_status kiln_comm_all_to_all(kiln_comm* comm, const kiln_tensor* send, const kiln_tensor* send_counts,
                                 const kiln_tensor* receive, const kiln_tensor* receive_counts,
                                 const kiln_comm_call* call) {
  return queue("all_to_all", comm, call, [&](Communicator& own, Call how) {
    all_to_all(own, send, send_counts, receive, receive_counts, how);
  });
}

kiln_status kiln_comm_send_receive(kiln_comm* comm, const kiln_tensor* send, int32_t to,
                                   const kiln_tensor* receive, int32_t from, const kiln_comm_call* call) {
  return queue("send_receive", comm, call,
               [&](Communicator& own, Call how) { send_receive(own, send, to, receive, from, how); });
}

kiln_status kiln_comm_dispatch(kiln_comm* comm, const kiln_routed_tokens* own, int32_t experts,
                               const kiln_routed_tokens* all, const kiln_comm_call* call) {
  return queue("expert_dispatch", comm, call, [&](Communicator& through, Call how) {
    dispatch(through, read_sized(non_null(own, "own")), experts, read_sized(non_null(all, "all")), how);
  });
}

kiln_status kiln_comm_combine(kiln_comm* comm, const kiln_tensor* outputs, const kiln_tensor* all_ids,
                              int32_t experts, const kiln_tensor* y, const kiln_comm_call* call) {
  return queue("expert_combine", comm, call,
               [&](Communicator& own, Call how) { combine(own, outputs, all_ids, experts, y, how); });
}
