// kiln.BoundCall: a call that is checked once, and keeps the memory that it runs on.
#include "runtime/python/bound_call.hpp"

#include "runtime/python/call.hpp"

namespace kiln::python {
namespace {

class BoundCall {
 public:
  BoundCall(const Op& op, nb::handle out_dtype, const nb::args& values) : call_(op, values) {
    call_.take_arrays(nb::none(), out_dtype, false);
    for (Array& array : call_.arrays()) {
      if (array) owners_.append(array.owner());
    }
    const kiln_call_options options = call_.options_with(workspace_);
    kiln_bound_call* bound = nullptr;
    check_without_gil([&] {
      return kiln_op_bind(op.handle(), call_.args().data(), call_.args().size(), &options, &bound);
    });
    bound_.reset(bound);
  }

  nb::object outputs() const { return call_.outputs(); }

  nb::object launch(nb::handle stream) {
    const Array::Place place = Array::place(call_.arrays(), stream);
    check_without_gil([&] { return kiln_bound_call_launch(bound_.get(), place.stream); });
    return outputs();
  }

 private:
  Call call_;
  nb::list owners_;
  Array workspace_;
  std::unique_ptr<kiln_bound_call, decltype(&kiln_bound_call_destroy)> bound_{nullptr,
                                                                              kiln_bound_call_destroy};
};

}  // namespace

void define_bound_call(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<BoundCall>(module, "BoundCall", "What kiln.bind returns. Call it to launch.")
      .def(nb::init<const Op&, nb::handle, const nb::args&>(), nb::keep_alive<1, 2>(), "op"_a,
           "out_dtype"_a.none(), "values"_a)
      .def_prop_ro("outputs", &BoundCall::outputs, "What each launch writes and returns.")
      .def("__call__", &BoundCall::launch, "stream"_a = nb::none(),
           "Launches on that stream, or on the current one of the arrays' framework.");
}

}  // namespace kiln::python
