#include "runtime/compile/workers/serve.hpp"

#include <unistd.h>

#include <cstdio>

#include "runtime/base/error.hpp"
#include "runtime/compile/workers/touched_files.hpp"

namespace kiln::core {

int serve(const std::function<CompileReply(const CompileRequest&)>& compile) {
  // What the host program left open, a pipe say, must not stay open on this process's account.
  ::closefrom(STDERR_FILENO + 1);
  const auto patience = [] { return std::chrono::steady_clock::now() + std::chrono::seconds(30); };
  CompileRequest request;
  Transmission outcome{};
  while ((outcome = receive(STDIN_FILENO, request, patience())) == Transmission::kDone) {
    CompileReply reply;
    ::alarm(request.seconds_allowed);
    try {
      if (!request.folders.empty()) start_noting_files();
      for (const std::string& folder : request.folders) request.flags.push_back("-I" + folder);
      reply = compile(request);
    } catch (const Error& error) {
      reply.status = error.status();
      reply.log = error.what();
    }
    reply.touched_files = stop_noting_files();
    ::alarm(0);
    if (send(STDIN_FILENO, reply, patience()) != Transmission::kDone) return 1;
  }
  if (outcome != Transmission::kGarbled) return 0;
  fmt::print(stderr, "this worker and the library are from different releases of Kiln\n");
  return 1;
}

Target target_in(const CompileRequest& request, std::string_view flag) {
  for (const std::string& each : request.flags) {
    if (each.starts_with(flag)) return Target::parse(each.substr(flag.size()));
  }
  fail(KILN_INTERNAL_ERROR, "the request has no {}", flag);
}

}  // namespace kiln::core
