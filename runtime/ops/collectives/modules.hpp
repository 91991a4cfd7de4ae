#pragma once

#include "runtime/dispatch/runtime.hpp"
#include "runtime/ops/collectives/heap.hpp"

namespace kiln::core::collectives {

// The modules that a communicator launches.
struct Modules {
  explicit Modules(Runtime& runtime);

  // Every kernel that they can need, but for rmsnorm's, which depend on the width. A driver may wait for
  // running work when it loads one, and that work for this rank.
  void load(const Device& device, bool with_heap) const;

  Operator& all_reduce;
  Operator& quantized;
  Operator& fused;
  Operator& reduce_scatter;
  Operator& all_gather;
  Operator& all_to_all;
  Operator& send_receive;
  Operator& dispatch;
  Operator& combine;
  Operator& clear;
  Operator& rmsnorm;
};

// With the heap's three arguments first, and `more` last.
void launch(Operator& op, const Heap& heap, Stream stream, std::initializer_list<kiln_arg> args,
            Operator::Args more = {});

inline kiln_call_options on(Stream stream) { return {sizeof(kiln_call_options), stream, nullptr, 0}; }

}  // namespace kiln::core::collectives
