// The C entry points that bindings for other languages are built on.
#include <nlohmann/json.hpp>

#include "runtime/api/boundary.hpp"
#include "runtime/dispatch/problem.hpp"

namespace {

using namespace kiln::core;
using Description = nlohmann::ordered_json;

void hand_out(const Description& fields, const char** json) {
  thread_local std::string text;
  text = fields.dump(-1, ' ', false, Description::error_handler_t::replace);
  *non_null(json, "json") = text.c_str();
}

Description describe(const Argument& argument) {
  constexpr auto kKinds = std::to_array({"in", "out", "inout", "scalar"});
  Description axes = Description::array();
  for (const Axis& axis : argument.axes) axes.push_back(axis.extent.text);
  return {{"name", argument.name},
          {"doc", argument.doc},
          {"declaration", argument.describe()},
          {"kind", kKinds[static_cast<std::size_t>(argument.kind)]},
          {"type", argument.type_name},
          {"axes", axes},
          {"optional", argument.optional},
          {"default", argument.default_text},
          {"choices", argument.choices},
          {"per_row", argument.per_row},
          {"symmetric", argument.is_symmetric},
          {"wanted", argument.is_wanted},
          {"with", argument.companion ? Description(*argument.companion) : Description()}};
}

}  // namespace

kiln_status kiln_runtime_list_modules(kiln_runtime* runtime, const char** json) {
  return guarded([&] {
    Description names = Description::array();
    const Registry::Survey survey = unwrap(runtime).modules().survey();
    for (const Module* module : survey.modules) names.push_back(module->name);
    hand_out(names, json);
  });
}

kiln_status kiln_op_describe(const kiln_op* op, const char** json) {
  return guarded([&] {
    const Module& module = module_of(op);
    Description types = Description::object(), args = Description::array();
    for (const TypeVariable& type : module.types) types[type.name] = type.describe_allowed();
    for (const Argument& argument : module.args) args.push_back(describe(argument));
    hand_out({{"name", module.name}, {"doc", module.doc}, {"types", types}, {"args", args}}, json);
  });
}

kiln_status kiln_op_output_layout(const kiln_op* op, const kiln_arg* args, size_t count, size_t position,
                                  kiln_layout* layout) {
  return guarded([&] {
    const Module& module = module_of(op);
    try {
      if (position >= module.args.size() || module.args[position].kind != Argument::Kind::kOut)
        fail(KILN_INVALID_ARGUMENT, "argument {} is no output", position);
      const Layout found = Problem::of_call(module, array_of(args, count, "args")).layout_of(position);
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the types' names are literals
      const char* name = found.dtype->name.data();
      kiln_layout result{0, found.dtype->dlpack, name, static_cast<std::int32_t>(found.shape.size()), {}};
      std::ranges::copy(found.shape, std::begin(result.shape));
      write_sized(layout, result);
    } catch (const Error& error) {
      fail_in(module.name, error);
    }
  });
}
