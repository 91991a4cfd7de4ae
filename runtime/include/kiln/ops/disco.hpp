// DISCO, the discrete-continuous convolution on the sphere. docs/disco.md has the rules.
#pragma once

#include "kiln/disco.h"
#include "kiln/kiln.hpp"

namespace kiln {

struct SphereGrid {
  std::int32_t nlat;
  std::int32_t nlon;
  std::string rows = "equiangular";  ///< or "legendre-gauss" or "lobatto"
};

/// `in` and `out` are the sides of the contraction, also for a transposed layer, which runs from out to in.
struct DiscoFilter {
  SphereGrid in;
  SphereGrid out;
  std::string basis = "piecewise linear";    ///< or "harmonic", "morlet" or "zernike"
  std::array<std::int32_t, 2> kernel_shape;  ///< the second may be left out
  std::string norm_mode = "nodal";           ///< or "none", "mean", "support", "geometric" or "modal"
  std::optional<double> theta_cutoff{};      ///< in radians; by default pi / (out.nlat - 1)
  bool transposed = false;                   ///< normalise for a transposed layer
};

/// A filter's psi, on the host.
class DiscoPsi : public kiln_disco_psi {
 public:
  explicit DiscoPsi(const DiscoFilter& filter) : kiln_disco_psi{} {
    const kiln_disco_filter plain{sizeof(plain),
                                  filter.in.nlat,
                                  filter.in.nlon,
                                  filter.out.nlat,
                                  filter.out.nlon,
                                  filter.in.rows.c_str(),
                                  filter.out.rows.c_str(),
                                  filter.basis.c_str(),
                                  {filter.kernel_shape[0], filter.kernel_shape[1]},
                                  filter.norm_mode.c_str(),
                                  filter.theta_cutoff ? &*filter.theta_cutoff : nullptr,
                                  filter.transposed ? 1 : 0,
                                  0};
    const kiln_disco_psi* built = nullptr;
    detail::check(kiln_disco_psi_create(&plain, &built));
    arrays_.reset(built, kiln_disco_psi_destroy);
    static_cast<kiln_disco_psi&>(*this) = *built;
    size = sizeof(kiln_disco_psi);
  }

 private:
  std::shared_ptr<const kiln_disco_psi> arrays_;
};

struct DiscoPlanOptions {
  std::size_t piece_bytes = 0;  ///< how much of the contraction's result a layer keeps at once; 0 is 512 MiB
  std::optional<std::string> variant{};
};

/// A psi, laid out on one device for one type. Any number of threads may use it, while its Runtime lasts.
class DiscoPlan {
 public:
  DiscoPlan(const Runtime& runtime, const DiscoFilter& filter, Device device, DType dtype,
            const DiscoPlanOptions& options = {})
      : DiscoPlan(runtime, DiscoPsi(filter), device, dtype, options) {}

  DiscoPlan(const Runtime& runtime, const kiln_disco_psi& psi, Device device, DType dtype,
            const DiscoPlanOptions& options = {})
      : kernel_size_(psi.kernel_size) {
    const kiln_disco_plan_options plain{sizeof(plain), device, dtype, options.piece_bytes,
                                        detail::c_str(options.variant)};
    kiln_disco_plan* plan = nullptr;
    detail::check(kiln_disco_plan_create(runtime.handle(), &psi, &plain, &plan));
    handle_.reset(plan, kiln_disco_plan_destroy);
  }

  std::int64_t kernel_size() const noexcept { return kernel_size_; }

  /// A call's arguments, for a contraction that was opened by hand, or to bind or prepare it. The input's
  /// rank gives the direction.
  std::vector<Arg> args(const Tensor& from, const Tensor& to) const {
    const kiln_arg* table = nullptr;
    std::size_t count = 0;
    detail::check(
        kiln_disco_plan_args(handle(), from.shape().size() > to.shape().size() ? 1 : 0, &table, &count));
    std::vector<Arg> all{from, to};
    for (const kiln_arg& arg : std::span(table, count)) static_cast<kiln_arg&>(all.emplace_back()) = arg;
    return all;
  }

  const kiln_disco_plan* handle() const noexcept { return handle_.get(); }

 private:
  std::int64_t kernel_size_;
  std::shared_ptr<kiln_disco_plan> handle_;
};

/// From x [B, C, nlat_in, nlon_in] to y [B, C, kernel_size, nlat_out, nlon_out].
inline void disco_contract(const DiscoPlan& plan, const Tensor& x, const Tensor& y, Stream stream = nullptr) {
  const kiln_call_options options{sizeof(options), stream, nullptr, 0};
  detail::check(kiln_disco_contract(plan.handle(), &x.view(), &y.view(), &options));
}

inline void disco_contract_adjoint(const DiscoPlan& plan, const Tensor& grad_y, const Tensor& grad_x,
                                   Stream stream = nullptr) {
  const kiln_call_options options{sizeof(options), stream, nullptr, 0};
  detail::check(kiln_disco_contract_adjoint(plan.handle(), &grad_y.view(), &grad_x.view(), &options));
}

/// What both directions take. It borrows the tensors, whose shapes give the number of groups.
struct DiscoLayer {
  const DiscoPlan& plan;
  const Tensor& input;           ///< [B, Cin, nlat, nlon]
  const Tensor& weight;          ///< [Cout, Cin / groups, kernel_size]
  const Tensor* bias = nullptr;  ///< [Cout]
  bool transposed = false;       ///< it runs from the output grid to the input grid
};

/// Those that are left out cost nothing.
struct DiscoGradients {
  const Tensor& grad_output;
  const Tensor* grad_input = nullptr;
  const Tensor* grad_weight = nullptr;
  const Tensor* grad_bias = nullptr;
};

namespace detail {

inline const kiln_tensor* view_of(const Tensor* tensor) noexcept {
  return tensor != nullptr ? &tensor->view() : nullptr;
}

class DiscoCall {
 public:
  DiscoCall(const DiscoLayer& layer, const Tensor& output) : DiscoCall(layer) {
    call_.output = &output.view();
  }

  DiscoCall(const DiscoLayer& layer, const DiscoGradients& gradients) : DiscoCall(layer) {
    call_.grad_output = &gradients.grad_output.view();
    call_.grad_input = view_of(gradients.grad_input);
    call_.grad_weight = view_of(gradients.grad_weight);
    call_.grad_bias = view_of(gradients.grad_bias);
  }

  std::size_t workspace_bytes() const {
    std::size_t bytes = 0;
    check(kiln_disco_layer_workspace(plan_, &call_, &bytes));
    return bytes;
  }

  void run(std::span<std::byte> workspace, Stream stream) const {
    const kiln_call_options options{sizeof(options), stream, workspace.data(), workspace.size()};
    check(kiln_disco_layer(plan_, &call_, &options));
  }

 private:
  explicit DiscoCall(const DiscoLayer& layer) : plan_(layer.plan.handle()) {
    call_.transposed = layer.transposed ? 1 : 0;
    call_.input = &layer.input.view();
    call_.weight = &layer.weight.view();
    call_.bias = view_of(layer.bias);
  }

  const kiln_disco_plan* plan_;
  kiln_disco_layer_call call_ = sized<kiln_disco_layer_call>();
};

}  // namespace detail

inline std::size_t disco_workspace_bytes(const DiscoLayer& layer, const Tensor& output) {
  return detail::DiscoCall(layer, output).workspace_bytes();
}

inline std::size_t disco_workspace_bytes(const DiscoLayer& layer, const DiscoGradients& gradients) {
  return detail::DiscoCall(layer, gradients).workspace_bytes();
}

/// `output` is [B, Cout, nlat, nlon], on the other grid.
inline void disco_layer(const DiscoLayer& layer, const Tensor& output, std::span<std::byte> workspace,
                        Stream stream = nullptr) {
  detail::DiscoCall(layer, output).run(workspace, stream);
}

/// Overwrites the gradients. It needs nothing from the forward call.
inline void disco_layer_backward(const DiscoLayer& layer, const DiscoGradients& gradients,
                                 std::span<std::byte> workspace, Stream stream = nullptr) {
  detail::DiscoCall(layer, gradients).run(workspace, stream);
}

}  // namespace kiln
