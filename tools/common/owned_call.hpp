#pragma once

#include <memory>

#include "runtime/dispatch/operator.hpp"
#include "runtime/dispatch/problem.hpp"

namespace kiln::core {

// The arguments of one call, and the device memory that they point to.
class OwnedCall {
 public:
  explicit OwnedCall(const Problem& problem) : args_(problem.scalars()) {}

  // Returns the tensor's memory, which is not initialised.
  void* add_tensor(std::size_t position, const Layout& layout, Device& device);

  // Once all tensors are added.
  void add_workspace(Operator& op, Device& device);

  void run(Operator& op, Stream stream = nullptr) const {
    op.call(args_, {sizeof(kiln_call_options), stream, workspace_, workspace_bytes_});
  }

  Operator::Args args() const { return args_; }
  void* data(std::size_t position) const { return args_[position].value.tensor->data; }

 private:
  void* allocate(Device& device, std::size_t bytes);

  std::vector<kiln_arg> args_;
  std::deque<std::pair<Layout, kiln_tensor>> tensors_;
  std::vector<std::shared_ptr<void>> memory_;
  void* workspace_ = nullptr;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace kiln::core
