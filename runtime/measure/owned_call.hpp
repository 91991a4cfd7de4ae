#pragma once

#include "runtime/device/memory.hpp"
#include "runtime/dispatch/operator.hpp"
#include "runtime/dispatch/problem.hpp"

namespace kiln::core {

// As much as one operator needs for one call.
struct Workspace {
  Workspace(Operator& op, Operator::Args args, Device& device)
      : bytes(op.query(args).workspace_bytes), memory(bytes > 0 ? allocate_on(device, bytes) : nullptr) {}

  kiln_call_options options(Stream stream = nullptr) const {
    return {sizeof(kiln_call_options), stream, memory.get(), bytes};
  }

  std::size_t bytes;
  DeviceMemory memory;
};

// The arguments of one call, and the device memory that they point to.
class OwnedCall {
 public:
  explicit OwnedCall(const Problem& problem) : args_(problem.scalars()) {}

  // Returns the tensor's memory, which is not initialised, and has `margin` spare bytes on either side. If
  // any leading axes are `spread`, their strides are doubled, and so is the memory.
  char* add_tensor(std::size_t position, const Layout& layout, Device& device, std::size_t margin = 0,
                   std::size_t spread = 0);

  Operator::Args args() const { return args_; }
  char* data(std::size_t position) const { return static_cast<char*>(args_[position].value.tensor->data); }

 private:
  std::vector<kiln_arg> args_;
  std::deque<std::pair<Layout, kiln_tensor>> tensors_;
  std::deque<std::vector<std::int64_t>> strides_;
  std::vector<DeviceMemory> memory_;
};

}  // namespace kiln::core
