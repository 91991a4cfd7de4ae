#include "runtime/python/op.hpp"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>
#include <memory>

namespace kiln::python {

class Op::Call {
 public:
  explicit Call(const Op& op, const nb::args& values)
      : op_(op), values_(values), args_(op.parameters_.size()) {
    if (values.size() != args_.size()) raise(KILN_INVALID_ARGUMENT, op.name_ + ": give every argument");
  }

  // False if it is no scalar, and so may be a tensor.
  bool take_scalar(std::size_t position) { return take_scalar(position, values_[position]); }

  bool take_scalar(std::size_t position, nb::handle value) {
    const Parameter& parameter = op_.parameters_[position];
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

  void take_tensor(std::size_t position, const kiln_tensor& tensor) {
    args_[position] = {KILN_ARG_TENSOR, {.tensor = &tensor}};
  }

  bool must_allocate(std::size_t position) const {
    const Parameter& parameter = op_.parameters_[position];
    if (!parameter.is_output) return false;
    if (const nb::handle value = values_[position]; !value.is_none()) return value.ptr() == Py_True;
    return parameter.wanted_with == kAlways ||
           (parameter.wanted_with != kNever && args_[parameter.wanted_with].kind == KILN_ARG_TENSOR);
  }

  kiln_layout layout_of(std::size_t position) const {
    kiln_layout layout{};
    layout.size = sizeof(layout);
    check(kiln_op_output_layout(op_.op_, args_.data(), args_.size(), position, &layout));
    return layout;
  }

  void launch(const Array::Place& place) const {
    kiln_call_info info{sizeof(info), nullptr, 0};
    if (op_.may_need_workspace_) check(kiln_op_query(op_.op_, args_.data(), args_.size(), &info));
    kiln_call_options options{sizeof(options), place.stream, nullptr, info.workspace_bytes};
    Array workspace;
    if (info.workspace_bytes > 0)
      options.workspace = allocate_workspace(workspace, place, info.workspace_bytes);
    check_without_gil([&] { return kiln_op_call(op_.op_, args_.data(), args_.size(), &options); });
  }

  [[noreturn]] void refuse(const Parameter& parameter, const std::string& why) const {
    raise(KILN_INVALID_ARGUMENT, op_.name_ + ": '" + parameter.name + "' " + why);
  }

 private:
  static bool is_one_number(nb::handle value) {
    if (!nb::hasattr(value, "item") || nb::getattr(value, "requires_grad", nb::none()).is(Py_True))
      return false;
    const nb::tuple shape(value.attr("shape"));
    return nb::cast<std::size_t>(shape.attr("count")(1)) == shape.size();
  }

  static bool is_numpys_bool(nb::handle value) {
    return nb::getattr(nb::getattr(value, "dtype", nb::none()), "kind", nb::none()).equal(nb::str("b"));
  }

  kiln_arg choice(nb::handle word, const Parameter& parameter) const {
    if (PyObject* number = PyDict_GetItem(parameter.choices.ptr(), word.ptr()))
      return integer(number, parameter);
    const std::string words = nb::str(nb::str(", ").attr("join")(parameter.choices)).c_str();
    refuse(parameter, std::string("is ") + nb::repr(word).c_str() + "; it must be " +
                          (words.empty() ? "a number" : "one of " + words));
  }

  kiln_arg integer(nb::handle value, const Parameter& parameter) const {
    int overflow = 0;
    const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    if (overflow == 0) return {KILN_ARG_INT, {.i = number}};
    const std::uint64_t large = PyLong_AsUnsignedLongLong(value.ptr());
    if (PyErr_Occurred() == nullptr) return {KILN_ARG_UINT, {.u = large}};
    PyErr_Clear();
    refuse(parameter, "does not fit in 64 bits");
  }

  const Op& op_;
  const nb::args& values_;
  std::vector<kiln_arg> args_;
};

bool Op::wants_wide_indices(nb::handle out_dtype) const {
  return !out_dtype.is_none() && std::ranges::any_of(parameters_, [](const Parameter& each) {
    return each.is_output && each.is_index;
  }) && nb::module_::import_("kiln._frameworks").attr("is_int64")(out_dtype).is(Py_True);
}

nb::object Op::call(nb::handle stream, nb::handle out_dtype, const nb::args& values) const {
  Call call(*this, values);
  const auto arrays =
      std::make_unique_for_overwrite<Array[]>(parameters_.size());  // NOLINT(*-c-arrays): they cannot move
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (call.take_scalar(i)) continue;
    arrays[i].open(values[i], parameters_[i].name.c_str(), parameters_[i].is_written);
    call.take_tensor(i, arrays[i].tensor());
  }
  const Array::Place place = Array::place({arrays.get(), parameters_.size()}, stream);
  if (place.like == nullptr)
    raise(KILN_INVALID_ARGUMENT, name_ + ": no argument is an array, so nothing says where to run; give '" +
                                     parameters_.front().name + "' as one");

  nb::list outputs;
  const bool has_wide_indices = wants_wide_indices(out_dtype);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (!parameters_[i].is_output) continue;
    const bool is_named =
        has_wide_indices ? parameters_[i].is_index : !out_dtype.is_none() && outputs.empty();
    if (is_named && arrays[i]) call.refuse(parameters_[i], "is given, so 'out_dtype' cannot choose its type");
    if (call.must_allocate(i)) {
      if (!stream.is_none()) require_current(place, "an output");
      const kiln_layout layout = call.layout_of(i);
      arrays[i].view(place.like->make_like({layout.shape, static_cast<std::size_t>(layout.ndim)},
                                           is_named ? out_dtype : nb::str(layout.dtype_name)),
                     parameters_[i].name.c_str(), true);
      call.take_tensor(i, arrays[i].tensor());
    }
    if (arrays[i]) outputs.append(arrays[i].object());
  }
  if (outputs.empty() && !out_dtype.is_none())
    raise(KILN_INVALID_ARGUMENT, name_ + ": this call has no output for 'out_dtype' to choose the type of");
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (!parameters_[i].is_fresh_seed || !values[i].is_none()) continue;
    const nb::object seed = place.like->draw_seed(place.stream, stream.is_none());
    if (call.take_scalar(i, seed)) continue;
    arrays[i].view(seed, parameters_[i].name.c_str(), false);
    call.take_tensor(i, arrays[i].tensor());
  }
  call.launch(place);
  if (outputs.empty()) return nb::none();
  return outputs.size() == 1 ? nb::object(outputs[0]) : nb::tuple(outputs);
}

nb::list Op::layouts(const nb::args& values) const {
  using Described = std::tuple<std::uint8_t, std::uint8_t, std::vector<std::int64_t>>;
  Call call(*this, values);
  std::deque<std::pair<Described, kiln_tensor>> tensors;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (call.take_scalar(i)) continue;
    auto& [described, tensor] = tensors.emplace_back(nb::cast<Described>(values[i]), kiln_tensor{});
    const auto& [code, bits, shape] = described;
    tensor.ndim = static_cast<std::int32_t>(shape.size()), tensor.dtype = {code, bits, 1},
    tensor.shape = shape.data();
    call.take_tensor(i, tensor);
  }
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

}  // namespace kiln::python
