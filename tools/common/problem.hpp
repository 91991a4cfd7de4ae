#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "runtime/dispatch/operator.hpp"
#include "tools/common/safetensors.hpp"

namespace kiln::core {

// A call worked out from what a user said of it: settings as text, and the layouts of some of its tensors.
class Problem {
 public:
  // Later assignments win.
  Problem(const Module& module, const Assignments& assignments);

  // Learns types and dimensions from a tensor. Throws if it contradicts what is known.
  void learn(std::size_t position, const Layout& layout);

  // Gives every dimension that is still open this extent.
  void assume_extent(std::int64_t extent);

  // Throws, saying what to set, if a dimension is open. An open type is the first allowed.
  Layout layout_of(std::size_t position) const;

  // The scalars that were set, with defaults for the rest.
  const std::vector<kiln_arg>& scalars() const { return scalars_; }

 private:
  const Module& module_;
  Frame frame_{};
  std::vector<kiln_arg> scalars_;
};

// The arguments of one call, and the device memory that they point to.
class OwnedCall {
 public:
  explicit OwnedCall(const Problem& problem) : args_(problem.scalars()) {}

  // Returns the tensor's memory, which is not initialised.
  void* add_tensor(std::size_t position, const Layout& layout, Device& device);

  // A tensor with no memory behind it, for calls that are rendered or compiled but not run.
  void add_placeholder(std::size_t position, const Layout& layout);

  // Once all tensors are added.
  void add_workspace(Operator& op, Device& device);

  void run(Operator& op, Stream stream = nullptr) const {
    op.call(args_, {sizeof(kiln_call_options), stream, workspace_, workspace_bytes_});
  }

  Operator::Args args() const { return args_; }
  void* data(std::size_t position) const { return args_[position].value.tensor->data; }

 private:
  void add_view(std::size_t position, const Layout& layout, void* data, kiln_device device);
  void* allocate(Device& device, std::size_t bytes);

  std::vector<kiln_arg> args_;
  std::deque<std::pair<Layout, kiln_tensor>> tensors_;
  std::vector<std::shared_ptr<void>> memory_;
  void* workspace_ = nullptr;
  std::size_t workspace_bytes_ = 0;
};

// The module's cases with those settings applied to each, less any that this makes the same.
std::vector<Assignments> cases_of(const Module& module, const Assignments& settings);

// A call with a placeholder for every tensor that is not optional.
std::unique_ptr<OwnedCall> placeholder_call(const Module& module, const Problem& problem);

}  // namespace kiln::core
