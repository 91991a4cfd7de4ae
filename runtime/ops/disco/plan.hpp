#pragma once

#include <deque>
#include <memory>

#include "runtime/device/memory.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "runtime/ops/disco/table.hpp"

namespace kiln::core::disco {

// One direction's module, and its table on a device.
class Contraction {
 public:
  // A call's arguments. The first two are its input and output, and the last is the adjoint's bias.
  using Args = std::array<kiln_arg, 11>;

  Contraction(Operator& module, const Table& table, Device& device);
  Contraction(const Contraction&) = delete;
  Contraction& operator=(const Contraction&) = delete;

  Args args(kiln_arg from, kiln_arg to) const;
  std::span<const kiln_arg> table_args() const { return std::span(args_).subspan(2, args_.size() - 3); }

  // A call of it takes so many of them.
  Operator::Args taken(const Args& args) const { return {args.data(), op.module().args.size()}; }

  // Positions among the arguments.
  static constexpr std::size_t kGroupOffsets = 2, kScale = 6, kEntries = 7, kGroupOrder = 8, kHeavyGroups = 9,
                               kBias = 10;

  Operator& op;

 private:
  struct Uploaded {
    Layout layout;
    DeviceMemory memory;
    kiln_tensor view;
  };

  std::deque<Uploaded> tensors_;
  Args args_{};
};

// Both directions of one psi.
struct Contractions {
  Contraction forward, adjoint;
};

// What a kiln_disco_plan is. It never changes, so any number of threads may use it.
class Plan {
 public:
  Plan(Runtime& runtime, const kiln_disco_psi& psi, const kiln_disco_plan_options& options);

  // The tensor on the input grid, and the one with the basis.
  void contract(const kiln_tensor& x, const kiln_tensor& y, const kiln_call_options& options) const;
  void contract_adjoint(const kiln_tensor& grad_y, const kiln_tensor& grad_x,
                        const kiln_call_options& options) const;

  // Throws unless it has the plan's type and device, and that shape. An extent of kAny is not checked.
  void check(std::string_view name, const kiln_tensor& tensor, std::initializer_list<std::int64_t> shape,
             bool may_be_f32 = false) const;
  static constexpr std::int64_t kAny = -1;

  const std::int64_t kernel_size, nlat_in, nlon_in, nlat_out, nlon_out;
  const std::size_t piece_bytes;
  const DType& dtype;
  Device& device;
  const std::unique_ptr<const Contractions> given;
  // Those of psi's mirror image. They are null unless the two grids have one size.
  const std::unique_ptr<const Contractions> mirrored;
  Operator& mix;
  Operator& weight_gradient;
  Operator& bias_gradient;
};

}  // namespace kiln::core::disco
