#include "runtime/ops/collectives/calls.hpp"

#include <algorithm>

#include "runtime/base/args.hpp"
#include "runtime/ops/collectives/operand.hpp"
#include "runtime/ops/collectives/rank_layout.hpp"

namespace kiln::core::collectives {
namespace {

using Group = const nccl::Rank::Group&;

int experts_per_rank(const Communicator& comm, int experts) {
  if (experts < 1 || experts % comm.world() != 0)
    fail(KILN_INVALID_ARGUMENT, "{} experts cannot be shared equally among {} ranks", experts, comm.world());
  return experts / comm.world();
}

void expect_all_apart(std::initializer_list<const Operand*> outputs,
                      std::initializer_list<const Operand*> inputs) {
  for (const Operand* output : outputs) {
    for (const Operand* input : inputs) output->expect_apart(*input);
    for (const Operand* other : outputs) {
      if (other != output) output->expect_apart(*other);
    }
  }
}

// A reduce-scatter, once the rows that were not routed here are zeros. `outputs` is the caller's, so that is
// done to a copy, in rounds of as many of each rank's tokens as the scratch memory holds.
void combine_on_nccl(Communicator& comm, const Operand& outputs, const Operand& ids, std::int64_t per_rank,
                     const Operand& y, Stream stream) {
  const std::int64_t world = comm.world(), tokens = y.extent(0), width = y.count_from(1), k = ids.extent(1);
  const std::int64_t row = y.dtype.bytes(width);
  const std::int64_t at_once = comm.fit_in_scratch(world * row, "a row for each rank");
  const kiln_device device = comm.device().facts().id;
  for (std::int64_t first = 0; first < tokens && row > 0; first += at_once) {
    const std::int64_t count = std::min(at_once, tokens - first);
    // With all the tokens in one round, the ranks' parts are neighbours and go as one.
    const std::int64_t parts = count == tokens ? 1 : world, rows = world * count / parts;
    const auto copy_of = [&](std::int64_t part) { return comm.scratch() + (part * rows * row); };
    const auto token_of = [&](std::int64_t part) { return (part * tokens) + first; };
    comm.queue_on_nccl(stream, [&](Group nccl) {
      for (std::int64_t part = 0; part < parts; ++part) {
        nccl.send(outputs.data + (token_of(part) * row), rows * row, comm.rank());
        nccl.receive(copy_of(part), rows * row, comm.rank());
      }
    });
    for (std::int64_t part = 0; part < parts; ++part) {
      const Reshaped copy(copy_of(part), device, {KILN_UINT, 8, 1}, {rows, row});
      const Reshaped chosen(ids.data + ids.dtype.bytes(token_of(part) * k), device, ids.dtype.dlpack,
                            {rows, k});
      comm.modules().clear.call(
          std::array<kiln_arg, 4>{copy, chosen, integer_arg(comm.rank() * per_rank), integer_arg(per_rank)},
          on(stream));
    }
    comm.queue_on_nccl(stream, [&](Group nccl) {
      nccl.reduce_scatter(comm.scratch(), y.data + (first * row), count * width, y.dtype);
    });
  }
}

}  // namespace

void all_reduce(Communicator& comm, Given given_x, Given given_y, Call call) {
  const Operand x("x", given_x, comm.device()), y("y", given_y, comm.device());
  x.expect_summable();
  y.expect_like(x);
  y.expect_apart(x, 0);
  const kiln_path path = comm.choose(x.bytes(), call.path, true);
  if (path == KILN_PATH_NCCL)
    return comm.queue_on_nccl(call.stream,
                              [&](Group nccl) { nccl.all_reduce(x.data, y.data, x.count, x.dtype); });
  const bool is_lossy = path >= KILN_PATH_FP8;
  launch(is_lossy ? comm.modules().quantized : comm.modules().all_reduce, comm.heap(), call.stream,
         {x.as({x.count}), y.as({y.count}),
          integer_arg(path - (is_lossy ? KILN_PATH_FP8 : KILN_PATH_ONE_SHOT))});
}

void reduce_scatter(Communicator& comm, Given given_x, Given given_y, Call call) {
  const Operand x("x", given_x, comm.device()), y("y", given_y, comm.device());
  y.expect_summable();
  x.expect_like(y, comm.world());
  x.expect_apart(y, comm.rank() * y.bytes());
  if (comm.choose(x.bytes(), call.path) == KILN_PATH_NCCL)
    return comm.queue_on_nccl(call.stream,
                              [&](Group nccl) { nccl.reduce_scatter(x.data, y.data, y.count, y.dtype); });
  launch(comm.modules().reduce_scatter, comm.heap(), call.stream,
         {x.as({comm.world(), y.count}), y.as({y.count})});
}

void all_gather(Communicator& comm, Given given_x, Given given_y, Call call) {
  const Operand x("x", given_x, comm.device()), y("y", given_y, comm.device());
  y.expect_like(x, comm.world());
  y.expect_apart(x, comm.rank() * x.bytes());
  if (comm.choose(y.bytes(), call.path) == KILN_PATH_NCCL)
    return comm.queue_on_nccl(call.stream, [&](Group nccl) { nccl.all_gather(x.data, y.data, x.bytes()); });
  launch(comm.modules().all_gather, comm.heap(), call.stream,
         {x.as_bytes({x.bytes()}), y.as_bytes({comm.world(), x.bytes()})});
}

void all_to_all(Communicator& comm, Given given_send, Given given_send_counts, Given given_receive,
                Given given_receive_counts, Call call) {
  const Operand send("send", given_send, comm.device()), receive("receive", given_receive, comm.device()),
      send_counts("send_counts", given_send_counts, comm.device()),
      receive_counts("receive_counts", given_receive_counts, comm.device());
  const std::int64_t world = comm.world(), capacity = send.extent(1),
                     row = send.dtype.bytes(send.count_from(2));
  if (send.extent(0) != world)
    fail(KILN_INVALID_ARGUMENT, "'send' has {} blocks; it must have one for each of {} ranks", send.extent(0),
         world);
  receive.expect_like(send);
  send_counts.expect_indices();
  send_counts.expect_count(world, "one for each rank");
  receive_counts.expect_like(send_counts);
  expect_all_apart({&receive, &receive_counts}, {&send, &send_counts});
  if (comm.choose(send.bytes(), call.path) != KILN_PATH_NCCL) {
    return launch(comm.modules().all_to_all, comm.heap(), call.stream,
                  {send.as_bytes({world, capacity, row}), send_counts.as({world}),
                   receive.as_bytes({world, capacity, row}), receive_counts.as({world})});
  }
  // NCCL takes its counts on the host, which does not know them. So whole blocks travel.
  comm.queue_on_nccl(call.stream, [&](Group nccl) {
    for (const auto& [from, to] : {std::pair{&send_counts, &receive_counts}, {&send, &receive}}) {
      const std::int64_t each = from->bytes() / world;
      for (int peer = 0; peer < world; ++peer) {
        nccl.send(from->data + (peer * each), each, peer);
        nccl.receive(to->data + (peer * each), each, peer);
      }
    }
  });
}

void send_receive(Communicator& comm, Given given_send, int to, Given given_receive, int from, Call call) {
  const std::int64_t no_elements = 0;
  const kiln_tensor nothing{nullptr, comm.device().facts().id, 1, {KILN_UINT, 8, 1}, &no_elements, nullptr,
                            0};
  const Operand send("send", given_send != nullptr ? given_send : &nothing, comm.device()),
      receive("receive", given_receive != nullptr ? given_receive : &nothing, comm.device());
  const bool sends_here = given_send != nullptr && to == comm.rank();
  const bool receives_here = given_receive != nullptr && from == comm.rank();
  if (sends_here != receives_here || (sends_here && send.bytes() != receive.bytes()))
    fail(KILN_INVALID_ARGUMENT, "what a rank sends itself, it must receive in the same call");
  to = given_send != nullptr ? to : 0, from = given_receive != nullptr ? from : 0;
  for (const int peer : {to, from}) check_place(peer, comm.world());
  receive.expect_apart(send);
  // The two ends' other halves may differ in size, so size cannot decide. NCCL is the faster for large ones.
  if (comm.choose(std::numeric_limits<std::int64_t>::max(), call.path) != KILN_PATH_NCCL) {
    return launch(comm.modules().send_receive, comm.heap(), call.stream,
                  {send.as_bytes({send.bytes()}), integer_arg(to), receive.as_bytes({receive.bytes()}),
                   integer_arg(from)});
  }
  comm.queue_on_nccl(call.stream, [&](Group nccl) {
    nccl.send(send.data, send.bytes(), to);
    nccl.receive(receive.data, receive.bytes(), from);
  });
}

void dispatch(Communicator& comm, const kiln_routed_tokens& own, int experts, const kiln_routed_tokens& all,
              Call call) {
  const Device& device = comm.device();
  const Operand x("x", own.x, device), ids("ids", own.ids, device), weights("weights", own.weights, device),
      all_x("all.x", all.x, device), all_ids("all.ids", all.ids, device),
      all_weights("all.weights", all.weights, device);
  const std::int64_t world = comm.world(), tokens = x.extent(0), k = ids.extent(1);
  const std::int64_t row = x.dtype.bytes(x.count_from(1)), per_rank = experts_per_rank(comm, experts);
  ids.expect_indices();
  ids.expect_count(tokens * k, "a row for each of 'x'");
  weights.expect_type("f32");
  weights.expect_count(ids.count, "as 'ids' has");
  const std::array pairs{std::pair{&x, &all_x}, std::pair{&ids, &all_ids}, std::pair{&weights, &all_weights}};
  for (const auto& [from, to] : pairs) to->expect_like(*from, world);
  expect_all_apart({&all_x, &all_ids, &all_weights}, {&x, &ids, &weights});
  if (comm.choose(all_x.bytes(), call.path) != KILN_PATH_NCCL) {
    return launch(comm.modules().dispatch, comm.heap(), call.stream,
                  {x.as_bytes({tokens, row}), ids.as({tokens, k}), weights.as({tokens, k}),
                   all_x.as_bytes({world, tokens, row}), all_ids.as({world * tokens, k}),
                   all_weights.as({world, tokens, k}), integer_arg(per_rank)});
  }
  comm.queue_on_nccl(call.stream, [&](Group nccl) {
    for (const auto& [from, to] : pairs) nccl.all_gather(from->data, to->data, from->bytes());
  });
}

void combine(Communicator& comm, Given given_outputs, Given given_all_ids, int experts, Given given_y,
             Call call) {
  const Operand outputs("outputs", given_outputs, comm.device()),
      ids("all_ids", given_all_ids, comm.device()), y("y", given_y, comm.device());
  const std::int64_t world = comm.world(), tokens = y.extent(0), width = y.count_from(1), k = ids.extent(1);
  const std::int64_t per_rank = experts_per_rank(comm, experts);
  y.expect_summable();
  outputs.expect_like(y, world);
  ids.expect_indices();
  ids.expect_count(world * tokens * k, "a row for each of 'outputs'");
  expect_all_apart({&y}, {&outputs, &ids});
  if (comm.choose(outputs.bytes(), call.path) != KILN_PATH_NCCL) {
    return launch(comm.modules().combine, comm.heap(), call.stream,
                  {outputs.as({world, tokens, width}), ids.as({world * tokens, k}), y.as({tokens, width}),
                   integer_arg(per_rank)});
  }
  combine_on_nccl(comm, outputs, ids, per_rank, y, call.stream);
}

}  // namespace kiln::core::collectives
