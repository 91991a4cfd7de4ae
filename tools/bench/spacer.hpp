#pragma once

#include "runtime/dispatch/runtime.hpp"
#include "runtime/measure/owned_call.hpp"
#include "runtime/measure/packed_call.hpp"

namespace kiln::core {

// An empty kernel. Between two calls it keeps the second from starting before the first has ended.
class Spacer {
 public:
  Spacer(Runtime& runtime, Device& device)
      : op_(add_to(runtime)), call_(op_.module(), {{"N", "1"}}), args_(call_.problem) {
    for (const auto& [position, layout] : call_.layouts) args_.add_tensor(position, layout, device);
  }

  void launch(Stream stream) const {
    op_.call(args_.args(), {sizeof(kiln_call_options), stream, nullptr, 0});
  }

 private:
  static Operator& add_to(Runtime& runtime) {
    runtime.modules().add(
        R"({"schema": 1, "name": "spacer", "args": [{"name": "x", "in": "f32[N]"}], "variants": [
      {"name": "only", "source": "spacer.cu", "entry": "spacer", "pass": [], "launch": {"grid": [1], "block": [32]}}]})",
        SourceTree(std::vector<SourceFile>{{"spacer.cu", R"(extern "C" __global__ void spacer() {})"}}));
    return runtime.open("spacer");
  }

  Operator& op_;
  PackedCall call_;
  OwnedCall args_;
};

}  // namespace kiln::core
