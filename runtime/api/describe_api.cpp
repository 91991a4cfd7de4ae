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

Description name_of(const Module& module, Slot slot) {
  for (const Dimension& dimension : module.dimensions)
    if (dimension.slot == slot) return dimension.name;
  for (const Argument& argument : module.args)
    if (argument.slot == slot) return argument.name;
  return nullptr;
}

Description name_of(Opcode opcode) {
  switch (opcode) {
    case Opcode::kSelect: return "?";
    case Opcode::kAdd: return "+";
    case Opcode::kSubtract: return "-";
    case Opcode::kMultiply: return "*";
    case Opcode::kDivide: return "/";
    case Opcode::kRemainder: return "%";
    case Opcode::kCeilDivide: return "cdiv";
    case Opcode::kMin: return "min";
    case Opcode::kMax: return "max";
    case Opcode::kEqual: return "==";
    case Opcode::kNotEqual: return "!=";
    case Opcode::kLess: return "<";
    case Opcode::kLessEqual: return "<=";
    default: return nullptr;
  }
}

// For frameworks that trace a call with symbolic sizes. Null stands for what they could not work out.
Description tree_of(const Module& module, const ExprNode& node) {
  if (node.opcode == Opcode::kConstant) return node.value;
  if (node.opcode == Opcode::kSlot) return name_of(module, static_cast<Slot>(node.value));
  Description tree = Description::array({name_of(node.opcode)});
  if (tree[0].is_null()) return nullptr;
  for (const Expr& operand : node.operands)
    if (operand) tree.push_back(tree_of(module, *operand));
  return tree;
}

Description describe(const Module& module, const Argument& argument) {
  constexpr auto kKinds = std::to_array({"in", "out", "inout", "scalar"});
  Description extents = Description::array();
  for (const Axis& axis : argument.axes)
    extents.push_back(argument.per_row ? Description(axis.extent.text) : tree_of(module, *axis.extent.expr));
  return {{"name", argument.name},
          {"doc", argument.doc},
          {"declaration", argument.describe()},
          {"kind", kKinds[static_cast<std::size_t>(argument.kind)]},
          {"type", argument.type_name},
          {"extents", extents},
          {"leading_axes", argument.has_leading_axes},
          {"optional", argument.optional},
          {"default", argument.default_text},
          {"choices", argument.choices},
          {"per_row", argument.per_row},
          {"symmetric", argument.is_symmetric},
          {"wanted", argument.is_wanted},
          {"with", argument.companion ? Description(*argument.companion) : Description()}};
}

bool may_need_workspace(const Variant& variant) {
  if (!variant.calls.empty()) return true;
  const ExprNode& bytes = *variant.workspace_bytes.expr;
  return bytes.opcode != Opcode::kConstant || bytes.value != 0;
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
    for (const Argument& argument : module.args) args.push_back(describe(module, argument));
    hand_out({{"name", module.name},
              {"doc", module.doc},
              {"types", types},
              {"args", args},
              {"workspace", std::ranges::any_of(module.variants, may_need_workspace)}},
             json);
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
