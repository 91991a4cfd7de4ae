#include "runtime/python/op.hpp"

#include <nanobind/stl/vector.h>

#include <bit>

#include "runtime/python/call.hpp"

namespace kiln::python {

nb::object Op::call(nb::handle stream, nb::handle out_dtype, const nb::args& values) const {
  Call call(*this, values);
  call.take_arrays(stream, out_dtype, true);
  call.draw_seeds(stream.is_none());
  Array workspace;
  const kiln_call_options options = call.options_with(workspace);
  check_without_gil([&] { return kiln_op_call(op_, call.args().data(), call.args().size(), &options); });
  return call.outputs();
}

void Op::prepare(bool in_background, nb::handle out_dtype, const nb::args& values) const {
  Call call(*this, values);
  call.take_arrays(nb::none(), out_dtype, false);
  const auto run = in_background ? kiln_op_prepare_in_background : kiln_op_prepare;
  check_without_gil([&] { return run(op_, call.args().data(), call.args().size()); });
}

nb::list Op::layouts(const nb::args& values) const {
  Call call(*this, values);
  call.take_descriptions({});
  nb::list layouts;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (call.must_allocate(i)) {
      const kiln_layout layout = call.layout_of(i);
      layouts.append(
          nb::make_tuple(layout.dtype_name, std::vector(layout.shape, layout.shape + layout.ndim)));
    } else {
      layouts.append(nb::none());
    }
  }
  return layouts;
}

nb::list Op::rehearse(const std::string& device_name, const nb::args& values) const {
  Call call(*this, values);
  call.take_descriptions(device_named(device_name));
  kiln_call_info info{sizeof(info), nullptr, 0};
  check_without_gil([&] { return kiln_op_query(op_, call.args().data(), call.args().size(), &info); });
  nb::list encoded;
  for (const kiln_arg& arg : call.args())
    encoded.append(
        nb::make_tuple(arg.kind, arg.kind == KILN_ARG_TENSOR ? 0 : std::bit_cast<std::int64_t>(arg.value)));
  return encoded;
}

}  // namespace kiln::python
