// A Python call's values as the C interface's arguments.
#pragma once

#include <memory>
#include <vector>

#include "runtime/python/op.hpp"

namespace kiln::python {

class Call {
 public:
  // `values` are as Op takes them. Follow this with take_arrays or take_descriptions.
  Call(const Op& op, nb::args values);

  // Views the arrays, chooses the stream, and allocates the outputs that are not given.
  void take_arrays(nb::handle stream, nb::handle out_dtype, bool will_run);

  // For a tracer, whose tensors are (type's code, bits, shape), and have no memory.
  void take_descriptions(kiln_device device);

  // Takes those that were left out from the framework's generator, if it has one.
  void draw_seeds(bool is_on_current_stream);

  // Makes `workspace` an array, if the call needs one.
  kiln_call_options options_with(Array& workspace) const;

  bool must_allocate(std::size_t position) const;
  kiln_layout layout_of(std::size_t position) const;

  std::span<const kiln_arg> args() const { return args_; }
  std::span<Array> arrays() { return {arrays_.get(), args_.size()}; }
  void* stream() const { return place_.stream; }
  // One is returned as itself, and several as a tuple.
  nb::object outputs() const;

 private:
  using Parameter = Op::Parameter;
  using Shape = std::vector<std::int64_t>;

  // False if it is no scalar, and so may be a tensor.
  bool take_scalar(std::size_t position, nb::handle value);
  void take_tensor(std::size_t position, const kiln_tensor& tensor) {
    args_[position] = {KILN_ARG_TENSOR, {.tensor = &tensor}};
  }
  void allocate_outputs(nb::handle stream, nb::handle out_dtype);
  bool wants_wide_indices(nb::handle out_dtype) const;
  kiln_arg choice(nb::handle word, const Parameter& parameter) const;
  kiln_arg integer(nb::handle value, const Parameter& parameter) const;
  [[noreturn]] void refuse(const Parameter& parameter, const std::string& why) const;

  const Op& op_;
  std::span<const Parameter> parameters_;
  nb::args values_;
  std::vector<kiln_arg> args_;
  std::unique_ptr<Array[]> arrays_;  // NOLINT(*-c-arrays): they cannot move
  std::vector<std::pair<Shape, kiln_tensor>> described_;
  Array::Place place_{};
  nb::list outputs_;
};

}  // namespace kiln::python
