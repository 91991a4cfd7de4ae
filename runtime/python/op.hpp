#pragma once

#include <vector>

#include "runtime/python/array.hpp"

namespace kiln::python {

// An operator, called with all of its arguments in the config's order. None takes the default; for an output,
// True has it allocated.
class Op {
 public:
  struct Parameter {
    std::string name;
    bool is_tensor;
    bool is_output;
    bool is_written;
    bool is_per_row;
    bool is_index;       // i32 or i64
    bool is_fresh_seed;  // by default
    int wanted_with;     // an output that is None is allocated if the argument at this position is given
    nb::dict choices;    // each word's number
  };
  static constexpr int kNever = -1, kAlways = -2;

  Op(kiln_op* op, std::string name, std::vector<Parameter> parameters, bool may_need_workspace)
      : op_(op),
        name_(std::move(name)),
        parameters_(std::move(parameters)),
        may_need_workspace_(may_need_workspace) {}

  // Returns the outputs: one as itself, and several as a tuple.
  nb::object call(nb::handle stream, nb::handle out_dtype, const nb::args& values) const;

  // Compiles and loads what that call would run.
  void prepare(bool in_background, nb::handle out_dtype, const nb::args& values) const;

  // The type and shape that each output would get, or None. Tensors are given as (type's code, bits, shape).
  nb::list layouts(const nb::args& values) const;

  // Checks a call for that device, with tensors as for `layouts`, and all its outputs among them. Returns
  // each argument's kind, and for a scalar the bits of its value.
  nb::list rehearse(const std::string& device_name, const nb::args& values) const;

  kiln_op* handle() const { return op_; }
  const std::string& name() const { return name_; }
  std::span<const Parameter> parameters() const { return parameters_; }
  bool may_need_workspace() const { return may_need_workspace_; }

 private:
  kiln_op* op_;
  std::string name_;
  std::vector<Parameter> parameters_;
  bool may_need_workspace_;
};

}  // namespace kiln::python
