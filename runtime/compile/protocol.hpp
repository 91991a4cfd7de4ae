// How the library talks to a compile worker, over the socket that is the worker's standard input.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/kiln.h"
#include "runtime/base/messages.hpp"
#include "runtime/base/translation_unit.hpp"

namespace kiln::core {

// The name of a request's temporary folder begins so.
constexpr std::string_view kTemporaryPrefix = "kiln-compile-";

struct CompileRequest {
  std::string source;
  std::vector<SourceFile> headers;
  std::vector<std::string> flags;
  unsigned seconds_allowed = 0;        // after which a worker ends itself, in case its parent is gone
  std::string temporary_folder{};      // new and private, for a compiler that works in files
  std::vector<std::string> folders{};  // to search for headers
  std::vector<std::string> names{};    // of C++ functions, whose symbols are wanted
};

struct CompileReply {
  kiln_status status = KILN_OK;
  std::string binary;
  std::string log;  // the compiler's messages, or why there is no binary
  std::string compiler_version;
  std::vector<std::string> symbols{};        // for the request's names
  std::vector<std::string> touched_files{};  // if it had folders
};

Transmission send(int socket, const CompileRequest& request, Deadline deadline);
Transmission send(int socket, const CompileReply& reply, Deadline deadline);
Transmission receive(int socket, CompileRequest& request, Deadline deadline);
Transmission receive(int socket, CompileReply& reply, Deadline deadline);

}  // namespace kiln::core
