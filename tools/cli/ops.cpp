// kiln ops [MODULE]
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/warn.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace kiln::core {
namespace {

int list_modules(Runtime& runtime, bool json) {
  const Registry::Survey survey = runtime.modules().survey();
  Report report = Report::array();
  for (const Module* module : survey.modules) {
    report.push_back({{"name", module->name},
                      {"variants", names_of(module->variants)},
                      {"origin", module->origin},
                      {"doc", module->doc}});
  }
  if (json) {
    print_json(report);
  } else {
    print_table(report, {"name", "variants", "origin", "doc"});
  }
  for (const std::string& problem : survey.problems) warn("{}", problem);
  return survey.problems.empty() ? 0 : kExitBadInput;
}

Report report_on(const Module& module) {
  Report report{
      {"name", module.name}, {"doc", module.doc}, {"origin", module.origin}, {"types", Report::object()}};
  for (const TypeVariable& type : module.types) {
    for (const DType* dtype : type.allowed) report["types"][type.name].push_back(dtype->name);
  }
  for (const Argument& argument : module.args) {
    report["args"].push_back({{"name", argument.name}, {"type", argument.describe()}, {"doc", argument.doc}});
  }
  for (const Variant& variant : module.variants) {
    Report tune = Report::object();
    for (const TuneParameter& parameter : variant.tune) tune[parameter.name] = parameter.values;
    report["variants"].push_back({{"name", variant.name},
                                  {"targets", variant.describe_targets()},
                                  {"when", variant.when.text.empty() ? Report() : Report(variant.when.text)},
                                  {"source", variant.is_library() ? variant.library : variant.source},
                                  {"tune", tune},
                                  {"doc", variant.doc}});
  }
  return report;
}

}  // namespace

int run_ops(Runtime& runtime, const Invocation& invocation) {
  if (invocation.module.empty()) return list_modules(runtime, invocation.json);
  const Module& module = runtime.modules().find(invocation.module);
  const Report report = report_on(module);
  if (invocation.json) {
    print_json(report);
    return 0;
  }
  fmt::print("{} ({}): {}\n", module.name, module.origin, module.doc);
  for (const TypeVariable& type : module.types)
    fmt::print("{} is one of {}\n", type.name, type.describe_allowed());
  fmt::print("\n[args]\n");
  print_table(report["args"], {"name", "type", "doc"});
  fmt::print("\n[variants]\n");
  print_table(report["variants"], {"name", "targets", "when", "source", "tune"});
  return 0;
}

}  // namespace kiln::core
