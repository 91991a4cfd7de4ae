// Each call of collectives.h: its checks, and then a module or NCCL.
#pragma once

#include "runtime/ops/collectives/communicator.hpp"

namespace kiln::core::collectives {

using Given = const kiln_tensor*;
using Call = const kiln_comm_call&;

void all_reduce(Communicator& comm, Given x, Given y, Call call);
void all_reduce_rmsnorm(Communicator& comm, Operator::Args args, Call call);
void reduce_scatter(Communicator& comm, Given x, Given y, Call call);
void all_gather(Communicator& comm, Given x, Given y, Call call);
void all_to_all(Communicator& comm, Given send, Given send_counts, Given receive, Given receive_counts,
                Call call);
void send_receive(Communicator& comm, Given send, int to, Given receive, int from, Call call);
void dispatch(Communicator& comm, const kiln_routed_tokens& own, int experts, const kiln_routed_tokens& all,
              Call call);
void combine(Communicator& comm, Given outputs, Given all_ids, int experts, Given y, Call call);

}  // namespace kiln::core::collectives
