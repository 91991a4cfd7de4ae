// kiln._core: the C interface, with arrays for tensors. The package's Python files make it pleasant.
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "kiln/interrupt.h"
#include "kiln/ops/rope.hpp"
#include "kiln/ops/w4.hpp"
#include "runtime/python/bound_call.hpp"
#include "runtime/python/callback.hpp"
#include "runtime/python/communicator.hpp"
#include "runtime/python/deploy.hpp"
#include "runtime/python/disco.hpp"
#include "runtime/python/monitor.hpp"
#include "runtime/python/op.hpp"
#include "runtime/python/remote.hpp"
#include "runtime/python/runtime.hpp"
#include "runtime/python/xla.hpp"

namespace kiln::python {
namespace {

void make_op(
    Op* place, const Runtime& runtime, const std::string& name, const std::optional<std::string>& variant,
    const std::map<std::string, std::int64_t>& params,
    const std::vector<std::tuple<std::string, bool, bool, bool, bool, bool, bool, int, nb::dict>>& fields,
    bool may_need_workspace) {
  std::vector<Op::Parameter> parameters;
  parameters.reserve(fields.size());
  for (const auto& [argument, is_tensor, is_output, is_written, is_per_row, is_index, is_fresh_seed,
                    wanted_with, choices] : fields)
    parameters.push_back({argument, is_tensor, is_output, is_written, is_per_row, is_index, is_fresh_seed,
                          wanted_with, choices});
  new (place) Op(runtime.open(name, variant, params), name, std::move(parameters), may_need_workspace);
}

nb::object rope_array(const nb::iterable& given, std::int64_t positions, double factor) try {
  std::vector<double> frequencies;
  for (const nb::handle each : given) frequencies.push_back(static_cast<double>(nb::float_(each)));
  std::vector<float> table = rope_table(frequencies, positions, factor);
  const auto rows = static_cast<std::size_t>(positions);
  return nb::ndarray<nb::numpy, float>(table.data(), {rows, 2 * frequencies.size()})
      .cast(nb::rv_policy::copy);
} catch (const Error& error) {
  raise(error.status(), error.what());
}

std::vector<std::int32_t> order_of(const std::vector<std::int32_t>& g_idx, std::int32_t group_size) try {
  return order_of_groups(g_idx, group_size);
} catch (const Error& error) {
  raise(error.status(), error.what());
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_core, module) {
  using namespace kiln::python;
  using namespace nb::literals;
  // Operators stay in caches, and in PyTorch's registry, until the process ends.
  nb::set_leak_warnings(false);
  kiln_set_interrupt_check(run_signal_handlers);
  module.attr("version") = kiln_version();
  module.attr("NEVER") = Op::kNever;
  module.attr("ALWAYS") = Op::kAlways;
  module.attr("PACKED_W4_VERSION") = kiln::kPackedW4Version;
  module.def("order_of_groups", order_of);
  module.def("disco_kernel_size", [](nb::handle filter) { return psi_of(filter)->kernel_size; });
  module.def("rope_table", rope_array, "frequencies"_a, "positions"_a, "factor"_a = 1.0,
             "A cos_sin for kiln.rope, as a NumPy array of float32. The angles are worked out in float64.");
  nb::class_<Runtime>(module, "Runtime")
      .def(nb::init<const Texts&>())
      .def("modules", &Runtime::modules)
      .def("describe", &Runtime::describe)
      .def("add_module", &Runtime::add_module)
      .def("reload", &Runtime::reload)
      .def("preload", &Runtime::preload)
      .def("wait", &Runtime::wait)
      .def("freeze", &Runtime::freeze)
      .def("stats", &Runtime::stats, "module"_a.none());
  nb::class_<Op>(module, "Op")
      .def("__init__", make_op, nb::keep_alive<1, 2>(), "runtime"_a, "name"_a, "variant"_a.none(), "params"_a,
           "parameters"_a, "may_need_workspace"_a)
      .def("call", &Op::call, "stream"_a.none(), "out_dtype"_a.none(), "values"_a)
      .def("prepare", &Op::prepare, "in_background"_a, "out_dtype"_a.none(), "values"_a)
      .def("layouts", &Op::layouts)
      .def("rehearse", &Op::rehearse);
  define_bound_call(module);
  define_callbacks(module);
  define_communicator(module);
  define_deploy(module);
  define_monitor(module);
  define_remote(module);
  define_xla(module.def_submodule("xla"));
  nb::class_<DiscoPlan>(module, "DiscoPlan")
      .def(
          "__init__",
          [](DiscoPlan* place, const Runtime& runtime, nb::handle filter, nb::handle like,
             const std::optional<std::string>& variant) {
            new (place) DiscoPlan(runtime.handle(), filter, like, variant ? variant->c_str() : nullptr);
          },
          nb::keep_alive<1, 2>(), "runtime"_a, "filter"_a, "like"_a, "variant"_a.none())
      .def_prop_ro("kernel_size", &DiscoPlan::kernel_size)
      .def_prop_ro("entries", &DiscoPlan::entries)
      .def("contract", &DiscoPlan::contract, "is_adjoint"_a, "source"_a, "result"_a, "op"_a.none(),
           "stream"_a.none(), "has_allocated"_a)
      .def("run_layer", &DiscoPlan::run_layer);
}
