#include "runtime/module/render.hpp"

#include <map>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/includes.hpp"

namespace kiln::core {
namespace {

// Kernels are written in CUDA C++. Another compiler learns that dialect from a header.
struct Dialect {
  std::string_view macro;
  std::string_view builtins;
};

// In Backend's order.
constexpr std::array<Dialect, 3> kDialects{
    {{"KILN_CPU", "kiln/cpu/builtins.cuh"}, {"KILN_CUDA", ""}, {"KILN_HIP", "kiln/hip/builtins.cuh"}}};

std::string declaration(const Constant& constant, bool is_dimension) {
  if (constant.type == ValueType::kDType) {
    return fmt::format("using {} = {};\n", constant.name, dtype_with_id(constant.value).in_kernels);
  }
  std::string_view type = is_dimension || !std::in_range<std::int32_t>(constant.value) ? "long long" : "int";
  if (constant.type == ValueType::kBoolean) type = "bool";
  return fmt::format("[[maybe_unused]] constexpr {} {} = {};\n", type, constant.name, constant.text());
}

std::int64_t largest_block(const Variant& variant, const Frame& frame) {
  const auto bounded = [](std::int64_t threads) {
    return std::clamp<std::int64_t>(threads, 1, kMaxBlockThreads);
  };
  std::int64_t largest = 1;
  for (const Step& step : variant.steps) {
    std::int64_t threads = 1;
    for (const Formula& extent : step.launch.block)
      threads *= extent.expr->varies == 0 ? bounded(evaluate(extent, frame)) : kMaxBlockThreads;
    largest = std::max(largest, bounded(threads));
  }
  return largest;
}

template <class... Pieces>
void append(std::string& source, const Pieces&... pieces) {
  ((source += pieces), ...);
}

// A member for each named slot of the frame, in its place.
std::string whole_call(const Module& module) {
  std::map<Slot, std::pair<std::string, Slot>> members;  // with the slots that each takes
  for (const Argument& argument : module.args)
    members[argument.slot] = {argument.parameter_type() + ' ' + argument.name, argument.slot_count()};
  for (const auto* numbers : {&module.dimensions, &module.strides}) {
    for (const Dimension& number : *numbers) members[number.slot] = {"long long " + number.name, 1};
  }
  std::string text = fmt::format("struct {} {{\n", kWholeCallType);
  for (Slot next = kFixedSlots; const auto& [slot, member] : members) {
    if (slot < next) continue;  // a stride that is part of an argument
    if (slot > next) text += fmt::format("  long long unnamed{}[{}];\n", next, slot - next);
    text += fmt::format("  alignas(8) {};\n", member.first);
    next = slot + member.second;
  }
  return text + "};\n";
}

void append_checks(std::string& source, const Step& step) {
  const std::string assertion = "static_assert(kiln::signature::Of<decltype(&::" + step.entry + ")>::";
  const std::string count = std::to_string(step.pass.size());
  append(source, assertion, "kCount == ", count, ", \"", step.entry, " must take the ", count,
         " parameters that `pass` lists\");\n");
  for (std::size_t i = 0; i < step.pass.size(); ++i) {
    const auto& [type, value] = step.pass[i];
    // A formula holds no quote or backslash, but may hold a line break.
    std::string text = value.text;
    std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\r'; }, ' ');
    append(source, assertion, "kAccepts<", std::to_string(i), ", ", type, ">, \"parameter ",
           std::to_string(i + 1), " of ", step.entry, " receives `", text, "`: declare it as ", type,
           "\");\n");
  }
}

}  // namespace

std::string Constant::text() const {
  if (type == ValueType::kDType) return std::string(dtype_with_id(value).name);
  if (type == ValueType::kBoolean) return value != 0 ? "true" : "false";
  return std::to_string(value);
}

std::vector<Constant> constants_of(const Module& module, const Variant& variant, const Frame& frame) {
  std::vector<Constant> constants;
  for (const auto* definitions : {&module.constants, &variant.constants}) {
    for (const Definition& each : *definitions) {
      if (each.name.starts_with('_')) continue;  // the config's own
      constants.push_back({each.name, each.value.expr->type, evaluate(each.value, frame)});
    }
  }
  return constants;
}

TranslationUnit render(const Module& module, const Variant& variant, const Target& target,
                       const Frame& frame) {
  if (variant.is_library())
    fail(KILN_INVALID_ARGUMENT, "the variant {} calls a vendor's library, and has no source", variant.name);
  if (!variant.has_source())
    fail(KILN_INVALID_ARGUMENT,
         "the variant {} only calls other modules, and has no source; name one of those", variant.name);
  std::string declarations;
  for (const Constant& constant : constants_of(module, variant, frame)) {
    declarations += declaration(constant, find_named(module.dimensions, constant.name) != nullptr);
  }
  const auto takes_whole_call = [](const Step& step) {
    return std::ranges::count(step.pass, kWholeCallType, &Passed::type) > 0;
  };
  if (std::ranges::any_of(variant.steps, takes_whole_call)) declarations += whole_call(module);
  std::string checks;
  for (const Step& step : variant.steps) {
    append_checks(checks, step);
    if (target.backend == Backend::kCpu &&
        &*std::ranges::find(variant.steps, step.entry, &Step::entry) == &step) {
      append(checks, "KILN_CPU_EXPORT(", step.entry, ")\n");
    }
  }

  const Dialect& dialect = kDialects[static_cast<std::size_t>(target.backend)];
  std::vector<std::string> library{"kiln/prelude.cuh"};
  if (!dialect.builtins.empty()) library.emplace(library.begin(), dialect.builtins);
  if ((declarations + checks).find("kiln::f8_") != std::string::npos) library.emplace_back("kiln/fp8.cuh");
  const auto has_view = [](const Argument& each) { return each.is_tensor() && each.view != View::kPointer; };
  if (std::ranges::any_of(module.args, has_view)) library.emplace_back("kiln/views.cuh");
  const ResolvedSources& resolved =
      variant.includes->resolve(variant.sources, variant.source, library, module.hooks);

  std::string source;
  source.reserve(resolved.text.size() + 4096);
  append(source, "// ", module.name_in_config(), ", variant ", variant.name, ", for ", target.name, "\n");
  append(source, "#define ", dialect.macro, " 1\n#define KILN_WAVE_SIZE ", std::to_string(target.wave_size),
         "\n#define KILN_SM ", std::to_string(target.sm), "\n");
  for (const std::string& header : library) append(source, "#include \"", header, "\"\n");
  append(source, declarations, "#line 1 \"", variant.source.substr(variant.source.rfind('/') + 1), "\"\n");
  append(source, resolved.text, "\n\n#line 1 \"kiln-checks\"\n", checks);
  return {target,
          std::move(source),
          resolved.headers,
          {evaluate(variant.max_registers, frame), evaluate(variant.fast_math, frame) != 0,
           largest_block(variant, frame)}};
}

}  // namespace kiln::core
