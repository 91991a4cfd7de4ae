#include "runtime/python/deploy.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "kiln/deploy.hpp"
#include "runtime/python/runtime.hpp"

namespace kiln::python {
namespace {

using OptionalText = std::optional<std::string>;

template <class Value>
Value field_of(nb::handle object, const char* name) {
  return nb::cast<Value>(object.attr(name));
}

// The C form of a kiln._workload.Workload.
class PlainCalls {
 public:
  explicit PlainCalls(nb::handle given)
      : params_(field_of<std::map<std::string, std::int64_t>>(given, "params")),
        calls_{field_of<Strings>(given, "modules"),
               field_of<Strings>(given, "traces"),
               field_of<Strings>(given, "settings"),
               {field_of<OptionalText>(given, "variant")},
               field_of<bool>(given, "generic")} {
    for (const auto& [name, value] : params_) calls_.choice.params.push_back({name.c_str(), value});
  }

  const kiln_workload* get() { return plain_.of(calls_); }
  const char* const* list_of(const Strings& strings) { return plain_.of(strings); }

 private:
  std::map<std::string, std::int64_t> params_;
  Workload calls_;
  detail::PlainArguments plain_;
};

// This runs inside check_without_gil. What the callable raises stays set, for that to throw.
int tell_progress(void* user, double done) {
  PyThreadState* const thread = std::exchange(waiting_thread, nullptr);
  bool goes_on = false;
  run_or_sleep_for_good([&] {
    PyEval_RestoreThread(thread);
    PyObject* result = PyObject_CallFunction(static_cast<PyObject*>(user), "d", done);
    goes_on = result != nullptr && result != Py_False;
    Py_DecRef(result);
  });
  waiting_thread = PyEval_SaveThread();
  return goes_on ? 0 : 1;
}

kiln_task task_of(nb::handle progress, std::size_t jobs) {
  return {sizeof(kiln_task), progress.is_none() ? nullptr : tell_progress, progress.ptr(), jobs};
}

template <class Work>
nb::object report_of(const Work& work) {
  const char* text = nullptr;
  kiln_status status = KILN_OK;
  check_without_gil([&] {
    status = work(&text);
    return KILN_OK;
  });
  // A callable may also raise when it hears that all is done.
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  // Both texts are copied first, since Python's code may call Kiln again and so replace them.
  const std::string message = status != KILN_OK ? kiln_last_error() : "";
  const nb::bytes json(text != nullptr ? text : "null");
  nb::object report = nb::module_::import_("json").attr("loads")(json);
  if (status != KILN_OK) raise(status, message, report);
  return report;
}

void start_warming_up(const Runtime& runtime, nb::handle given, const std::string& device_name) {
  PlainCalls calls(given);
  const kiln_workload* workload = calls.get();
  const kiln_device device = device_named(device_name);
  check_without_gil([&] { return kiln_runtime_warm_up(runtime.handle(), workload, device); });
}

nb::object precompile_calls(const Runtime& runtime, nb::handle given, const Strings& targets,
                            const OptionalText& bundle, nb::handle progress, std::size_t jobs) {
  PlainCalls calls(given);
  const kiln_workload* workload = calls.get();
  const char* const* list = calls.list_of(targets);
  const kiln_task task = task_of(progress, jobs);
  return report_of([&](const char** report) {
    return kiln_precompile(runtime.handle(), workload, list, detail::c_str(bundle), &task, report);
  });
}

nb::object check_coverage(const Runtime& runtime, const std::string& bundle, nb::handle given,
                          const Strings& targets) {
  PlainCalls calls(given);
  const kiln_workload* workload = calls.get();
  const char* const* list = calls.list_of(targets);
  return report_of([&](const char** report) {
    return kiln_bundle_check(runtime.handle(), bundle.c_str(), workload, list, report);
  });
}

nb::object merge_into(const Strings& inputs, const std::string& bundle) {
  detail::PlainArguments plain;
  const char* const* list = plain.of(inputs);
  return report_of([&](const char** report) { return kiln_bundle_merge(list, bundle.c_str(), report); });
}

nb::object bundle_cache(const Runtime& runtime, const std::string& bundle) {
  return report_of(
      [&](const char** report) { return kiln_bundle_from_cache(runtime.handle(), bundle.c_str(), report); });
}

nb::object tune_calls(const Runtime& runtime, nb::handle given, const OptionalText& table,
                      const Strings& shape_lists, const Strings& devices, const OptionalText& budget,
                      double timeout, std::uint64_t seed, bool retune, bool libraries, nb::handle progress,
                      std::size_t jobs) {
  PlainCalls calls(given);
  const kiln_workload* workload = calls.get();
  const kiln_tune_options options{sizeof(options),
                                  detail::c_str(table),
                                  calls.list_of(shape_lists),
                                  calls.list_of(devices),
                                  detail::c_str(budget),
                                  timeout,
                                  seed,
                                  retune ? 1 : 0,
                                  libraries ? 0 : 1};
  const kiln_task task = task_of(progress, jobs);
  return report_of(
      [&](const char** report) { return kiln_tune(runtime.handle(), workload, &options, &task, report); });
}

}  // namespace

void define_deploy(nb::module_& module) {
  using namespace nb::literals;
  module.def("warm_up", start_warming_up);
  module.def("precompile", precompile_calls, "runtime"_a, "calls"_a, "targets"_a, "bundle"_a.none(),
             "progress"_a.none(), "jobs"_a);
  module.def("check_bundle", check_coverage);
  module.def("merge_bundles", merge_into);
  module.def("bundle_from_cache", bundle_cache);
  module.def("tune", tune_calls, "runtime"_a, "calls"_a, "table"_a.none(), "shape_lists"_a, "devices"_a,
             "budget"_a.none(), "timeout"_a, "seed"_a, "retune"_a, "libraries"_a, "progress"_a.none(),
             "jobs"_a);
}

}  // namespace kiln::python
