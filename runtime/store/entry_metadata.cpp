#include "runtime/store/entry_metadata.hpp"

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/render.hpp"

namespace kiln::core {

namespace {

std::vector<EntryPoint> declared_entries(const Variant& variant) {
  std::vector<EntryPoint> entries;
  for (const Step& step : variant.steps) {
    const ExprNode& shared = *step.launch.shared.expr;
    entries.push_back({step.entry, shared.opcode != Opcode::kConstant || shared.value != 0});
  }
  return entries;
}

// A function that is not extern "C" has its name's length and its name after _Z, or after _ZL if it is
// static.
std::string symbol_of(const std::string& entry, const KernelRequest& request, const CompileReply& reply) {
  const Backend backend = request.unit.target.backend;
  if (backend == Backend::kCpu) return symbol_on_cpu(entry);
  const std::vector<std::string> names = names_to_look_up(request.unit);
  if (const auto name = std::ranges::find(names, entry); name != names.end())
    return reply.symbols.at(name - names.begin());
  const std::vector<KernelResources> kernels = resources_of(backend, reply.binary, reply.log);
  const auto mangled = std::ranges::find_if(kernels, [&](const KernelResources& kernel) {
    const std::string name = std::to_string(entry.size()) + entry;
    return kernel.name.starts_with("_Z" + name) || kernel.name.starts_with("_ZL" + name);
  });
  return mangled != kernels.end() && find_named(kernels, entry) == nullptr ? mangled->name : entry;
}

// The letters are those of kiln/signature.cuh.
std::vector<EntryPoint> compiled_entries(const KernelRequest& request, const CompileReply& reply) {
  const Variant& variant = request.variant;
  std::vector<EntryPoint> entries = declared_entries(variant);
  if (reply.binary.empty() || variant.is_built_in()) return entries;
  for (std::size_t i = 0; i < entries.size(); ++i)
    entries[i].name = symbol_of(request.unit.entries[i], request, reply);
  if (!reports_ranges(variant)) return entries;
  const std::size_t mark = reply.binary.find(kRangesMark);
  if (mark == std::string::npos)
    fail(KILN_COMPILE_FAILED, "the compiler has dropped its account of the parameters of {}",
         request.describe());
  for (std::size_t step = 0, at = mark + kRangesMark.size(); step < entries.size(); ++step) {
    for (std::size_t position = 0; const Passed& passed : variant.steps[step].pass) {
      if (const char letter = reply.binary.at(at++); letter != '-')
        entries[step].narrow.push_back({position,
                                        letter == 'i'   ? "int"
                                        : letter == 'u' ? "unsigned"
                                                        : "size_t",
                                        passed.value.text});
      ++position;
    }
  }
  return entries;
}

// Metadata is full of quotes, at each of which string_view::find would stop.
std::size_t position_of(std::string_view text, std::string_view metadata) {
  const void* found = ::memmem(metadata.data(), metadata.size(), text.data(), text.size());
  return found != nullptr ? static_cast<const char*>(found) - metadata.data() : std::string_view::npos;
}

}  // namespace

std::vector<EntryPoint> entry_points(const Variant& variant, std::string_view metadata) {
  return position_of(R"("as_compiled":true)", metadata) != std::string_view::npos
             ? summary_in(metadata).entries
             : declared_entries(variant);
}

std::vector<Dependency> dependencies_in(std::string_view metadata) try {
  constexpr std::string_view kStart = R"("dependencies":[)";
  const std::size_t start = position_of(kStart, metadata);
  std::vector<Dependency> dependencies;
  if (start == std::string_view::npos) return dependencies;
  for (const auto& each : nlohmann::json::parse(
           metadata.substr(start + kStart.size() - 1, metadata.size() - start - kStart.size())))
    dependencies.push_back({each.at(0), each.at(1), each.at(2)});
  return dependencies;
} catch (const nlohmann::json::exception& error) {
  fail(KILN_IO_ERROR, "an entry's metadata is malformed: {}", error.what());
}

std::string entry_metadata(const KernelRequest& request, const Compiler& compiler, const CompileReply& reply,
                           const std::vector<Dependency>& dependencies) {
  using Json = nlohmann::ordered_json;
  Json constants = Json::object();
  for (const Constant& constant : constants_of(request.module, request.variant, request.frame)) {
    constants[constant.name] = constant.text();
  }
  Json headers = Json::object();
  for (const SourceFile& header : request.unit.headers) headers[header.name] = Digest::of(header.text).hex();
  Json entries = Json::array();
  for (const auto& [name, uses_dynamic_shared, narrow] : compiled_entries(request, reply)) {
    const bool differs = !narrow.empty() || name != request.variant.steps[entries.size()].entry;
    Json& entry = entries.emplace_back(Json{{"name", name}, {"dynamic_shared", uses_dynamic_shared}});
    if (differs) entry["as_compiled"] = true;
    for (const auto& [position, type, text] : narrow) entry["narrow"].push_back({position, type, text});
  }
  Json metadata{
      {"module", request.module.name},
      {"variant", request.variant.name},
      {"target", request.unit.target.name},
      {"constants", constants},
      {"entries", entries},
      {"compiler",
       {{"name", compiler.name}, {"version", reply.compiler_version}, {"identity", compiler.identity.hex()}}},
      {"options", compiler_flags(request.unit)},
      {"headers", headers},
      {"log", reply.log},
      {"source", request.unit.source},
  };
  // These come last, where they can be parsed alone.
  for (const auto& [folder, path, digest] : dependencies)
    metadata["dependencies"].push_back({folder, path, digest});
  return metadata.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// A quote inside a JSON string is escaped, so these two searches cannot be misled by a user's source.
std::string metadata_summary(std::string_view metadata) {
  const std::size_t end = metadata.find(R"(},"options":[)");
  return end == std::string_view::npos ? std::string(metadata) : std::string(metadata.substr(0, end)) + "}}";
}

std::string_view nvrtc_release_in(std::string_view metadata) {
  constexpr std::string_view kBefore = R"("compiler":{"name":"nvrtc","version":")";
  const std::size_t at = metadata.find(kBefore);
  if (at == std::string_view::npos) return {};
  metadata.remove_prefix(at + kBefore.size());
  return metadata.substr(0, metadata.find('"'));
}

std::vector<KernelResources> resources_in(const Entry& entry) try {
  const auto metadata = nlohmann::json::parse(entry.metadata);
  return resources_of(Target::parse(metadata.value("target", "")).backend, entry.binary,
                      metadata.value("log", ""));
} catch (const nlohmann::json::exception& error) {
  fail(KILN_IO_ERROR, "an entry's metadata is malformed: {}", error.what());
}

KernelSummary summary_in(std::string_view metadata) try {
  const auto summary = nlohmann::json::parse(metadata_summary(metadata));
  KernelSummary kernel{summary.at("module"),
                       summary.at("variant"),
                       Target::parse(summary.at("target").get<std::string>()),
                       {},
                       {}};
  for (const auto& [name, text] : summary.at("constants").items()) kernel.constants.emplace_back(name, text);
  for (const auto& entry : summary.at("entries")) {
    EntryPoint& point = kernel.entries.emplace_back(EntryPoint{entry.at("name"), entry.at("dynamic_shared")});
    for (const auto& each : entry.value("narrow", nlohmann::json::array()))
      point.narrow.push_back({each.at(0), each.at(1), each.at(2)});
  }
  return kernel;
} catch (const nlohmann::json::exception& error) {
  fail(KILN_IO_ERROR, "an entry's metadata is malformed: {}", error.what());
}

}  // namespace kiln::core
