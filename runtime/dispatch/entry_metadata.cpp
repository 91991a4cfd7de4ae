#include "runtime/dispatch/entry_metadata.hpp"

#include <nlohmann/json.hpp>

#include "runtime/module/render.hpp"

namespace kiln::core {

std::string entry_metadata(const KernelRequest& request, const Compiler& compiler, const CompileReply& reply,
                           double seconds) {
  using Json = nlohmann::ordered_json;
  Json constants = Json::object();
  for (const Constant& constant : constants_of(request.module, request.variant, request.frame)) {
    constants[constant.name] = constant.text();
  }
  Json headers = Json::object();
  for (const SourceFile& header : request.unit.headers) headers[header.name] = Digest::of(header.text).hex();
  const Json metadata{
      {"module", request.module.name},
      {"variant", request.variant.name},
      {"target", request.unit.target.name},
      {"constants", constants},
      {"compiler",
       {{"name", compiler.name}, {"version", reply.compiler_version}, {"identity", compiler.identity.hex()}}},
      {"options", compiler_flags(request.unit)},
      {"headers", headers},
      {"compile_seconds", seconds},
      {"log", reply.log},
      {"source", request.unit.source},
  };
  return metadata.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kiln::core
