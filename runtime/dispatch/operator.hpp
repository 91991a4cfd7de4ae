#pragma once

#include <span>

#include "runtime/dispatch/bound_call.hpp"
#include "runtime/dispatch/hot_table.hpp"
#include "runtime/dispatch/kernel_store.hpp"
#include "runtime/dispatch/plan.hpp"
#include "runtime/dispatch/quick_binder.hpp"

namespace kiln::core {

// A module as it is called: bind, look up, launch. Thread-safe. Errors begin with the module's name.
class Operator {
 public:
  using Args = std::span<const kiln_arg>;

  struct Outlook {
    const Variant& variant;
    std::size_t workspace_bytes;
  };

  Operator(const Module& module, Overrides overrides, KernelStore& store);

  const Module& module() const { return module_; }

  void call(Args args, const kiln_call_options& options);
  std::unique_ptr<BoundCall> bind(Args args, const kiln_call_options& options);
  void prepare(Args args);
  Outlook query(Args args);

  // The kernel that such a call would need on any target. It takes no device.
  KernelRequest request(Args args, const Target& target) const;

 private:
  struct OnDevice {
    Device& device;
    Specialization specialization;
  };

  struct Resolved {
    Device& device;
    Plan& plan;
  };

  Resolved resolve(Args args, void* workspace, Frame& frame);
  OnDevice& specialize(kiln_device id, const Frame& frame);
  const Kernels& load(const Resolved& resolved);

  template <class Launch>
  void for_each_launch(Args args, const kiln_call_options& options, Frame& frame, const Launch& launch);

  const Module& module_;
  QuickBinder binder_;
  HotTable<OnDevice> table_;
  Overrides overrides_;
  KernelStore& store_;
};

}  // namespace kiln::core
