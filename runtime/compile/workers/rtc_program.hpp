// One compile, through the calls that NVRTC and hipRTC have in common.
#pragma once

#include "runtime/base/error.hpp"
#include "runtime/compile/protocol.hpp"
#include "runtime/compile/workers/rtc_api.hpp"

namespace kiln::core::rtc {

template <class Api>
void check(const Api& api, Result result) {
  if (result != kSuccess) fail(KILN_COMPILE_FAILED, "the compiler failed: {}", api.error_string(result));
}

template <class Api>
CompileReply compile_program(const Api& api, const CompileRequest& request) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const SourceFile& header : request.headers) {
    names.push_back(header.name.c_str());
    texts.push_back(header.text.c_str());
  }
  std::vector<const char*> flags;
  flags.reserve(request.flags.size());
  for (const std::string& flag : request.flags) flags.push_back(flag.c_str());

  Program program = nullptr;
  check(api, api.create(&program, request.source.c_str(), "kiln-prelude", static_cast<int>(names.size()),
                        texts.data(), names.data()));
  for (const std::string& name : request.names) check(api, api.add_name(program, name.c_str()));
  const auto fetch = [&](auto get_size, auto get) {
    std::size_t size = 0;
    check(api, get_size(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) check(api, get(program, bytes.data()));
    return bytes;
  };
  const Result result = api.compile(program, static_cast<int>(flags.size()), flags.data());
  CompileReply reply;
  reply.log = fetch(api.log_size, api.log);
  std::erase(reply.log, '\0');
  if (result == kSuccess) {
    reply.binary = fetch(api.binary_size, api.binary);
    for (const std::string& name : request.names) {
      const char* symbol = nullptr;
      check(api, api.symbol_of(program, name.c_str(), &symbol));
      reply.symbols.emplace_back(symbol);
    }
  } else {
    reply.status = KILN_COMPILE_FAILED;
    if (reply.log.empty()) reply.log = api.error_string(result);
  }
  api.destroy(&program);
  return reply;
}

}  // namespace kiln::core::rtc
