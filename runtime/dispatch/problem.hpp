#pragma once

#include <deque>
#include <set>
#include <vector>

#include "runtime/module/module.hpp"

namespace kiln::core {

// A call worked out from what a user said of it: settings as text, and the layouts of some of its tensors.
class Problem {
 public:
  // Later assignments win.
  Problem(const Module& module, const Assignments& assignments);

  // From those of a call's arguments that are given, whatever their addresses and strides.
  static Problem of_call(const Module& module, std::span<const kiln_arg> args);

  // Learns types and dimensions from a tensor. Throws if it contradicts what is known.
  void learn(std::size_t position, const Layout& layout);

  // Gives every dimension that is still open this extent.
  void assume_extent(std::int64_t extent);

  // Throws, saying what to set, if a dimension is open. An open type is the first allowed.
  Layout layout_of(std::size_t position) const;

  // Whether the call has that tensor: it is required, or was said to be given.
  bool has_tensor(std::size_t position) const;

  // Gives each scalar that has no default, and was not set, some legal value. So it does a fresh seed.
  void assume_scalars();

  // Whether a tool should allocate it: an optional output is wanted unless it was said not to be, or what it
  // comes with is absent.
  bool wants_tensor(std::size_t position) const;

  // The scalars that were set, with defaults for the rest.
  const std::vector<kiln_arg>& scalars() const { return scalars_; }

 private:
  friend class PlaceholderCall;

  void learn_layout(const Argument& argument, const kiln_tensor& tensor);

  const Module& module_;
  std::set<Slot> strides_given_;
  std::set<std::size_t> tensors_mentioned_;
  Frame frame_{};
  std::vector<kiln_arg> scalars_;
  Slot leading_dimension_ = 0;  // 0 until a tensor has shown the axes that it stands for
  std::vector<std::int64_t> leading_axes_;
  bool takes_settings_ = true;
};

// A problem's arguments with no memory behind them, for calls that are resolved or compiled but not run. A
// dimension that is open is 1.
class PlaceholderCall {
 public:
  PlaceholderCall(const Module& module, const Assignments& assignments,
                  kiln_device device = {KILN_DEVICE_CPU, 0});
  PlaceholderCall(const PlaceholderCall&) = delete;
  PlaceholderCall& operator=(const PlaceholderCall&) = delete;

  std::span<const kiln_arg> args() const { return args_; }

  // `call`, which is this one, with other sizes. A stride that spanned an axis spans it still, and one that
  // left room for more keeps its value for as long as that is enough.
  Assignments resized(const Module& module, const Assignments& call, const Assignments& sizes) const;

 private:
  struct Tensor {
    Layout layout;
    std::vector<std::int64_t> strides;
    kiln_tensor view;
  };

  std::vector<kiln_arg> args_;
  std::deque<Tensor> tensors_;
};

kiln_tensor view_of(const Layout& layout, void* data, kiln_device device);

// The module's cases with those settings applied to each, less any that this makes the same.
std::vector<Assignments> cases_of(const Module& module, const Assignments& settings);

}  // namespace kiln::core
