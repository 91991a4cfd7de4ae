#include "runtime/store/entry_metadata.hpp"

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/module/render.hpp"

namespace kiln::core {

std::vector<EntryPoint> entry_points(const Variant& variant) {
  std::vector<EntryPoint> entries;
  for (const Step& step : variant.steps) {
    const ExprNode& shared = *step.launch.shared.expr;
    entries.push_back({step.entry, shared.opcode != Opcode::kConstant || shared.value != 0});
  }
  return entries;
}

std::string entry_metadata(const KernelRequest& request, const Compiler& compiler,
                           const CompileReply& reply) {
  using Json = nlohmann::ordered_json;
  Json constants = Json::object();
  for (const Constant& constant : constants_of(request.module, request.variant, request.frame)) {
    constants[constant.name] = constant.text();
  }
  Json headers = Json::object();
  for (const SourceFile& header : request.unit.headers) headers[header.name] = Digest::of(header.text).hex();
  Json entries = Json::array();
  for (const auto& [name, uses_dynamic_shared] : entry_points(request.variant))
    entries.push_back({{"name", name}, {"dynamic_shared", uses_dynamic_shared}});
  const Json metadata{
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
  for (const auto& entry : summary.at("entries"))
    kernel.entries.push_back({entry.at("name"), entry.at("dynamic_shared")});
  return kernel;
} catch (const nlohmann::json::exception& error) {
  fail(KILN_IO_ERROR, "an entry's metadata is malformed: {}", error.what());
}

}  // namespace kiln::core
