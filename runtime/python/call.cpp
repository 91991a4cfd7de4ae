#include "runtime/python/call.hpp"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

namespace kiln::python {
namespace {

bool is_one_number(nb::handle value) {
  if (!nb::hasattr(value, "item") || nb::getattr(value, "requires_grad", nb::none()).is(Py_True))
    return false;
  const nb::tuple shape(value.attr("shape"));
  return nb::cast<std::size_t>(shape.attr("count")(1)) == shape.size();
}

bool is_numpys_bool(nb::handle value) {
  return nb::getattr(nb::getattr(value, "dtype", nb::none()), "kind", nb::none()).equal(nb::str("b"));
}

}  // namespace

Call::Call(const Op& op, nb::args values)
    : op_(op), parameters_(op.parameters()), values_(std::move(values)), args_(parameters_.size()) {
  if (values_.size() != args_.size()) raise(KILN_INVALID_ARGUMENT, op.name() + ": give every argument");
}

void Call::refuse(const Parameter& parameter, const std::string& why) const {
  raise(KILN_INVALID_ARGUMENT, op_.name() + ": '" + parameter.name + "' " + why);
}

kiln_arg Call::choice(nb::handle word, const Parameter& parameter) const {
  if (PyObject* number = PyDict_GetItem(parameter.choices.ptr(), word.ptr()))
    return integer(number, parameter);
  const std::string words = nb::str(nb::str(", ").attr("join")(parameter.choices)).c_str();
  refuse(parameter, std::string("is ") + nb::repr(word).c_str() + "; it must be " +
                        (words.empty() ? "a number" : "one of " + words));
}

kiln_arg Call::integer(nb::handle value, const Parameter& parameter) const {
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow == 0) return {KILN_ARG_INT, {.i = number}};
  const std::uint64_t large = PyLong_AsUnsignedLongLong(value.ptr());
  if (PyErr_Occurred() == nullptr) return {KILN_ARG_UINT, {.u = large}};
  PyErr_Clear();
  refuse(parameter, "does not fit in 64 bits");
}

bool Call::take_scalar(std::size_t position, nb::handle value) {
  const Parameter& parameter = parameters_[position];
  kiln_arg& arg = args_[position];
  if (value.is_none() || (parameter.is_output && PyBool_Check(value.ptr()))) return true;
  if (PyFloat_Check(value.ptr())) {
    arg = {KILN_ARG_FLOAT, {.f = PyFloat_AsDouble(value.ptr())}};
  } else if (PyLong_Check(value.ptr())) {
    arg = integer(value, parameter);
  } else if (PyUnicode_Check(value.ptr()) && !parameter.is_tensor) {
    arg = choice(value, parameter);
  } else if (parameter.is_tensor || Array::can_view(value) || PyTuple_Check(value.ptr())) {
    // The kernel takes such a scalar by value, so the host reads it, as PyTorch's own operators do.
    return !parameter.is_tensor && !parameter.is_per_row && is_one_number(value) &&
           take_scalar(position, value.attr("item")());
  } else if (PyIndex_Check(value.ptr()) != 0) {
    arg = integer(nb::int_(value), parameter);
  } else if (is_numpys_bool(value)) {
    arg = {KILN_ARG_INT, {.i = PyObject_IsTrue(value.ptr())}};
  } else if (nb::hasattr(value, "__float__")) {
    arg = {KILN_ARG_FLOAT, {.f = nb::cast<double>(nb::float_(value))}};
  } else {
    refuse(parameter, std::string("is a ") + nb::inst_name(value).c_str() + "; it must be a scalar");
  }
  return true;
}

bool Call::must_allocate(std::size_t position) const {
  const Parameter& parameter = parameters_[position];
  if (!parameter.is_output) return false;
  if (const nb::handle value = values_[position]; !value.is_none()) return value.ptr() == Py_True;
  return parameter.wanted_with == Op::kAlways ||
         (parameter.wanted_with != Op::kNever && args_[parameter.wanted_with].kind == KILN_ARG_TENSOR);
}

kiln_layout Call::layout_of(std::size_t position) const {
  kiln_layout layout{};
  layout.size = sizeof(layout);
  check(kiln_op_output_layout(op_.handle(), args_.data(), args_.size(), position, &layout));
  return layout;
}

bool Call::wants_wide_indices(nb::handle out_dtype) const {
  return !out_dtype.is_none() && std::ranges::any_of(parameters_, [](const Parameter& each) {
    return each.is_output && each.is_index;
  }) && nb::module_::import_("kiln._frameworks").attr("is_int64")(out_dtype).is(Py_True);
}

void Call::take_arrays(nb::handle stream, nb::handle out_dtype, bool will_run) {
  arrays_ = std::make_unique_for_overwrite<Array[]>(args_.size());  // NOLINT(*-c-arrays): they cannot move
  for (std::size_t i = 0; i < args_.size(); ++i) {
    if (take_scalar(i, values_[i])) continue;
    arrays_[i].open(values_[i], parameters_[i].name.c_str(), parameters_[i].is_written);
    take_tensor(i, arrays_[i].tensor());
  }
  place_ = Array::place(arrays(), stream, will_run);
  if (place_.like == nullptr)
    raise(KILN_INVALID_ARGUMENT, op_.name() +
                                     ": no argument is an array, so nothing says where to run; give '" +
                                     parameters_.front().name + "' as one");
  allocate_outputs(stream, out_dtype);
}

void Call::allocate_outputs(nb::handle stream, nb::handle out_dtype) {
  const bool has_wide_indices = wants_wide_indices(out_dtype);
  for (std::size_t i = 0; i < args_.size(); ++i) {
    if (!parameters_[i].is_output) continue;
    const bool is_named =
        has_wide_indices ? parameters_[i].is_index : !out_dtype.is_none() && outputs_.empty();
    if (is_named && arrays_[i]) refuse(parameters_[i], "is given, so 'out_dtype' cannot choose its type");
    if (must_allocate(i)) {
      if (!stream.is_none()) require_current(place_, "an output");
      const kiln_layout layout = layout_of(i);
      arrays_[i].view(place_.like->make_like({layout.shape, static_cast<std::size_t>(layout.ndim)},
                                             is_named ? out_dtype : nb::str(layout.dtype_name)),
                      parameters_[i].name.c_str(), true);
      take_tensor(i, arrays_[i].tensor());
    }
    if (arrays_[i]) outputs_.append(arrays_[i].object());
  }
  if (outputs_.empty() && !out_dtype.is_none())
    raise(KILN_INVALID_ARGUMENT,
          op_.name() + ": this call has no output for 'out_dtype' to choose the type of");
}

void Call::draw_seeds(bool is_on_current_stream) {
  for (std::size_t i = 0; i < args_.size(); ++i) {
    if (!parameters_[i].is_fresh_seed || !values_[i].is_none()) continue;
    const nb::object seed = place_.like->draw_seed(place_.stream, is_on_current_stream);
    if (take_scalar(i, seed)) continue;
    arrays_[i].view(seed, parameters_[i].name.c_str(), false);
    take_tensor(i, arrays_[i].tensor());
  }
}

kiln_call_options Call::options_with(Array& workspace) const {
  kiln_call_info info{sizeof(info), nullptr, 0};
  if (op_.may_need_workspace()) check(kiln_op_query(op_.handle(), args_.data(), args_.size(), &info));
  kiln_call_options options{sizeof(options), place_.stream, nullptr, info.workspace_bytes};
  if (info.workspace_bytes > 0)
    options.workspace = allocate_workspace(workspace, place_, info.workspace_bytes);
  return options;
}

nb::object Call::outputs() const {
  if (outputs_.empty()) return nb::none();
  return outputs_.size() == 1 ? nb::object(outputs_[0]) : nb::tuple(outputs_);
}

void Call::take_descriptions(kiln_device device) {
  // Kernels are chosen by alignment, and a framework's own memory has the best.
  constexpr std::uintptr_t kAlignedAddress = 256;
  described_.reserve(args_.size());
  for (std::size_t i = 0; i < args_.size(); ++i) {
    if (take_scalar(i, values_[i])) continue;
    auto [code, bits, extents] = nb::cast<std::tuple<std::uint8_t, std::uint8_t, Shape>>(values_[i]);
    auto& [shape, tensor] = described_.emplace_back(std::move(extents), kiln_tensor{});
    tensor = {std::bit_cast<void*>(kAlignedAddress),
              device,
              static_cast<std::int32_t>(shape.size()),
              {code, bits, 1},
              shape.data(),
              nullptr,
              0};
    take_tensor(i, tensor);
  }
}

}  // namespace kiln::python
