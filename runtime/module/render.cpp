#include "runtime/module/render.hpp"

#include <map>

#include "runtime/base/error.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"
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
  if (constant.type == ValueType::kReal) type = constant.is_double ? "double" : "float";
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

// As a user would write it.
std::string declaration_for(const Passed& passed) {
  if (passed.type == kSizeType) return "long long or int";
  return passed.words.empty() ? passed.type
                              : "a struct of just these members: " +
                                    passed.type.substr(passed.type.find(' ') + 1,
                                                       passed.type.size() - passed.type.find(' ') - 2);
}

std::string signature_of(const std::string& entry) {
  return "kiln::signature::Of<decltype(&::" + entry + ")>::";
}

void append_checks(std::string& source, const Step& step, const std::string& entry) {
  const std::string assertion = "static_assert(" + signature_of(entry);
  const std::string count = std::to_string(step.pass.size());
  append(source, assertion, "kCount == ", count, ", \"", step.entry, " must take the ", count,
         " parameters that `pass` lists\");\n");
  for (std::size_t i = 0; i < step.pass.size(); ++i) {
    const Passed& passed = step.pass[i];
    // A formula holds no quote or backslash, but may hold a line break.
    std::string text = passed.value.text;
    std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\r'; }, ' ');
    append(source, assertion, "kAccepts<", std::to_string(i), ", ", passed.type, ">, \"parameter ",
           std::to_string(i + 1), " of ", step.entry, " receives '", text, "': declare it as ",
           declaration_for(passed), "\");\n");
  }
}

// Only the compiler knows how a parameter is declared, and only the host can refuse a value.
void append_ranges(std::string& source, const Variant& variant, const std::vector<std::string>& entries) {
  source += "extern \"C\" { __device__ KILN_KEPT char kiln_parameter_ranges[] = {";
  for (const char c : kRangesMark) source += fmt::format("{},", int{c});
  for (std::size_t step = 0; step < entries.size(); ++step) {
    for (std::size_t i = 0; i < variant.steps[step].pass.size(); ++i)
      source += variant.steps[step].pass[i].type == kSizeType
                    ? fmt::format("{}kRange<{}>,", signature_of(entries[step]), i)
                    : "'-',";
  }
  source += "0}; }\n";
}

// Among an entry's template arguments, a type variable is the vendor's type if the source has that.
std::string with_vendors_types(const std::string& entry, const Module& module) {
  std::string text = entry;
  std::vector<std::string_view> words =
      words_in(std::string_view(entry).substr(std::min(entry.find('<'), entry.size())));
  std::ranges::reverse(words);
  for (const std::string_view word : words) {
    if (find_named(module.types, word) != nullptr)
      text.replace(word.data() - entry.data(), word.size(),
                   fmt::format("kiln::signature::InEntry<{}>", word));
  }
  return text;
}

// A macro may name a header beside the source or the config that only the compiler can find.
std::vector<std::string> own_folders(const Variant& variant) {
  std::vector<std::string> folders;
  if (variant.sources.is_on_disk()) {
    for (const std::string& file : {variant.source, std::string("config")})
      folders.push_back(std::filesystem::path(variant.sources.describe(file)).parent_path());
  }
  folders.insert(folders.end(), variant.include_dirs.begin(), variant.include_dirs.end());
  return folders;
}

std::string declarations_of(const Module& module, const Variant& variant, const Frame& frame) {
  std::string declarations;
  for (const Constant& constant : constants_of(module, variant, frame)) {
    declarations += declaration(constant, find_named(module.dimensions, constant.name) != nullptr);
  }
  const auto takes_whole_call = [](const Step& step) {
    return std::ranges::count(step.pass, kWholeCallType, &Passed::type) > 0;
  };
  if (std::ranges::any_of(variant.steps, takes_whole_call)) declarations += whole_call(module);
  return declarations;
}

std::string code_in_config(const Variant& variant) {
  std::string code;
  for (const Step& step : variant.steps) append(code, step.entry, ";");
  for (const auto& [name, value] : variant.defines) append(code, "#define ", name, " ", value, ";");
  return code;
}

CompileOptions options_of(const Variant& variant, const Target& target, const Frame& frame,
                          Debugging debugging) {
  // The CPU's model of NVIDIA's instructions and the built-in kernels read around their tensors on purpose.
  debugging.bounds &= target.backend == Backend::kCpu && target.sm == 0 && !variant.is_built_in();
  CompileOptions options{evaluate(variant.max_registers, frame),
                         evaluate(variant.fast_math, frame) != 0,
                         largest_block(variant, frame),
                         {},
                         debugging};
  std::ranges::copy_if(variant.flags, std::back_inserter(options.flags),
                       [&](const std::string& flag) { return is_flag_of(target.backend, flag); });
  return options;
}

}  // namespace

std::string Constant::text() const {
  if (type == ValueType::kDType) return std::string(dtype_with_id(value).name);
  if (type == ValueType::kBoolean) return value != 0 ? "true" : "false";
  return type == ValueType::kReal ? fmt::format("{:#}", std::bit_cast<double>(value)) : std::to_string(value);
}

std::vector<Constant> constants_of(const Module& module, const Variant& variant, const Frame& frame) {
  std::vector<Constant> constants;
  for (const auto* definitions : {&module.constants, &variant.constants}) {
    for (const Definition& each : *definitions) {
      if (each.name.starts_with('_')) continue;  // the config's own
      constants.push_back({each.name, each.value.expr->type, evaluate(each.value, frame),
                           each.value.expr->opcode == Opcode::kToDouble});
    }
  }
  return constants;
}

bool reports_ranges(const Variant& variant) {
  return !variant.is_built_in() && std::ranges::any_of(variant.steps, [](const Step& step) {
    return std::ranges::count(step.pass, kSizeType, &Passed::type) > 0;
  });
}

TranslationUnit render(const Module& module, const Variant& variant, const Target& target, const Frame& frame,
                       Debugging debugging) {
  if (variant.is_library())
    fail(KILN_INVALID_ARGUMENT, "the variant {} calls a vendor's library, and has no source", variant.name);
  if (!variant.has_source())
    fail(KILN_INVALID_ARGUMENT,
         "the variant {} only calls other modules, and has no source; name one of those", variant.name);
  const std::string declarations = declarations_of(module, variant, frame);
  const Dialect& dialect = kDialects[static_cast<std::size_t>(target.backend)];
  std::vector<std::string> library{"kiln/prelude.cuh"};
  if (!dialect.builtins.empty()) library.emplace(library.begin(), dialect.builtins);
  const auto passes_fp8 = [](const Step& step) {
    return std::ranges::any_of(
        step.pass, [](const Passed& each) { return each.type.find("kiln::f8_") != std::string::npos; });
  };
  const bool has_fp8 =
      declarations.find("kiln::f8_") != std::string::npos || std::ranges::any_of(variant.steps, passes_fp8);
  if (has_fp8) library.emplace_back("kiln/fp8.cuh");
  const auto has_view = [](const Argument& each) { return each.is_tensor() && each.view != View::kPointer; };
  if (std::ranges::any_of(module.args, has_view)) library.emplace_back("kiln/views.cuh");
  const auto resolve = [&] {
    return &variant.includes->resolve(variant.sources, variant.source, library, module.hooks,
                                      code_in_config(variant));
  };
  const ResolvedSources* resolved = resolve();

  CompileOptions options = options_of(variant, target, frame, debugging);
  options.reads_files = !resolved->unresolved.empty();
  const bool has_vendors_types = options.reads_files && target.backend != Backend::kCpu;
  if (has_vendors_types) {
    library.emplace_back("kiln/vendor_types.cuh");
    resolved = resolve();
  }

  TranslationUnit unit{target, {}, resolved->headers, std::move(options)};
  if (unit.options.reads_files) unit.folders = own_folders(variant);
  std::string checks;
  for (const Step& step : variant.steps) {
    const std::string entry = has_vendors_types ? with_vendors_types(step.entry, module) : step.entry;
    append_checks(checks, step, entry);
    if (target.backend == Backend::kCpu && std::ranges::count(unit.entries, entry) == 0)
      append(checks, "KILN_CPU_EXPORT(", symbol_on_cpu(entry), ", ", entry, ")\n");
    unit.entries.push_back(entry);
  }
  if (reports_ranges(variant)) append_ranges(checks, variant, unit.entries);

  std::string& source = unit.source;
  source.reserve(resolved->text.size() + 4096);
  append(source, "// ", module.name_in_config(), ", variant ", variant.name, ", for ", target.name, "\n");
  append(source, "#define ", dialect.macro, " 1\n#define KILN_WAVE_SIZE ", std::to_string(target.wave_size),
         "\n#define KILN_SM ", std::to_string(target.sm), "\n");
  if (unit.options.reads_files)
    append(source, has_fp8 ? "#define KILN_HAS_FP8\n" : "", "// ",
           std::to_string(variant.include_dirs.size()), " include_dirs\n");
  for (const std::string& header : library) {
    // The compile may turn to hipRTC's own header, which is then the dialect.
    const bool may_yield = has_vendors_types && header == dialect.builtins;
    append(source, may_yield ? "#ifndef KILN_HIP_HEADER\n" : "", "#include \"", header, "\"\n",
           may_yield ? "#endif\n" : "");
  }
  source += declarations;
  for (const auto& [name, value] : variant.defines) append(source, "#define ", name, " ", value, "\n");
  source += resolved->implied;
  append(source, "#line 1 \"", variant.source.substr(variant.source.rfind('/') + 1), "\"\n");
  append(source, resolved->text, "\n\n#line 1 \"kiln-checks\"\n", checks);
  return unit;
}

std::string symbol_on_cpu(const std::string& entry) {
  return is_identifier(entry) ? entry : "kiln_" + Digest::of(entry).hex();
}

}  // namespace kiln::core
