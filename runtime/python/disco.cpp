#include "runtime/python/disco.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

namespace kiln::python {

Psi psi_of(nb::handle filter) {
  using Pair = std::array<std::int32_t, 2>;
  const auto text = [&](const char* field) { return nb::cast<std::string>(filter.attr(field)); };
  const auto pair = [&](const char* field) { return nb::cast<Pair>(filter.attr(field)); };
  const std::string grid_in = text("grid_in"), grid_out = text("grid_out"), basis = text("basis"),
                    norm_mode = text("norm_mode");
  const Pair in = pair("in_shape"), out = pair("out_shape"), kernel = pair("kernel_shape");
  const auto cutoff = nb::cast<std::optional<double>>(filter.attr("theta_cutoff"));
  const kiln_disco_filter described{sizeof(described),
                                    in[0],
                                    in[1],
                                    out[0],
                                    out[1],
                                    grid_in.c_str(),
                                    grid_out.c_str(),
                                    basis.c_str(),
                                    {kernel[0], kernel[1]},
                                    norm_mode.c_str(),
                                    cutoff ? &*cutoff : nullptr,
                                    nb::cast<bool>(filter.attr("transposed")) ? 1 : 0,
                                    0};
  const kiln_disco_psi* psi = nullptr;
  check_without_gil([&] { return kiln_disco_psi_create(&described, &psi); });
  return {psi, kiln_disco_psi_destroy};
}

DiscoPlan::DiscoPlan(kiln_runtime* runtime, nb::handle filter, nb::handle like, const char* variant)
    : is_transposed_(nb::cast<bool>(filter.attr("transposed"))) {
  Array array;
  array.view(like, "like", false);
  const Psi psi = psi_of(filter);
  const kiln_disco_plan_options options{sizeof(options), array.tensor().device, array.tensor().dtype, 0,
                                        variant};
  kiln_disco_plan* plan = nullptr;
  check_without_gil([&] { return kiln_disco_plan_create(runtime, psi.get(), &options, &plan); });
  plan_.reset(plan);
  kernel_size_ = psi->kernel_size;
  entries_ = psi->count;
}

void DiscoPlan::contract(bool is_adjoint, nb::handle source, nb::handle result, const Op* op,
                         nb::handle stream, bool has_allocated) const {
  std::array<Array, 2> arrays;
  Array &from = arrays[0], &to = arrays[1];
  from.open(source, is_adjoint ? "grad_y" : "x", false);
  to.open(result, is_adjoint ? "grad_x" : "y", true);
  const Array::Place place = Array::place(arrays, stream);
  if (has_allocated) require_current(place, "an output");
  const kiln_call_options options{sizeof(options), place.stream, nullptr, 0};
  if (op == nullptr) {
    const auto run = is_adjoint ? kiln_disco_contract_adjoint : kiln_disco_contract;
    check_without_gil([&] { return run(plan_.get(), &from.tensor(), &to.tensor(), &options); });
    return;
  }
  const kiln_arg* table = nullptr;
  std::size_t count = 0;
  check(kiln_disco_plan_args(plan_.get(), is_adjoint ? 1 : 0, &table, &count));
  std::vector<kiln_arg> args{{KILN_ARG_TENSOR, {.tensor = &from.tensor()}},
                             {KILN_ARG_TENSOR, {.tensor = &to.tensor()}}};
  args.insert(args.end(), table, table + count);
  check_without_gil([&] { return kiln_op_call(op->handle(), args.data(), args.size(), &options); });
}

void DiscoPlan::run_layer(const nb::args& tensors) const {
  constexpr auto kNames = std::to_array(
      {"input", "weight", "bias", "output", "grad_output", "grad_input", "grad_weight", "grad_bias"});
  std::array<Array, kNames.size()> arrays;
  std::array<const kiln_tensor*, kNames.size()> given{};
  for (std::size_t i = 0; i < kNames.size(); ++i) {
    if (i > 0 && tensors[i].is_none()) continue;
    arrays[i].open(tensors[i], kNames[i], i == 3 || i > 4);
    given[i] = &arrays[i].tensor();
  }
  const Array::Place place = Array::place(arrays, nb::none());
  const auto [input, weight, bias, output, grad_output, grad_input, grad_weight, grad_bias] = given;
  const kiln_disco_layer_call call{
      sizeof(call), is_transposed_ ? 1 : 0, input, weight, bias, output, grad_output, grad_input, grad_weight,
      grad_bias};
  kiln_call_options options{sizeof(options), place.stream, nullptr, 0};
  check(kiln_disco_layer_workspace(plan_.get(), &call, &options.workspace_bytes));
  Array workspace;
  options.workspace = allocate_workspace(workspace, place, options.workspace_bytes);
  check_without_gil([&] { return kiln_disco_layer(plan_.get(), &call, &options); });
}

}  // namespace kiln::python
