#include "runtime/compile/protocol.hpp"

#include <algorithm>

#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

using enum Transmission;

// Every message's first field, so that a worker from another release is noticed.
constexpr std::string_view kGreeting = "kiln worker protocol 3";

// It can be in no path.
constexpr std::string_view kApart("\0", 1);

Transmission receive_greeted(int socket, Fields& fields, std::size_t at_least, Deadline deadline) {
  const Transmission outcome = receive_fields(socket, fields, deadline);
  return outcome == kDone && (fields.size() < at_least || fields[0] != kGreeting) ? kGarbled : outcome;
}

}  // namespace

Transmission send(int socket, const CompileRequest& request, Deadline deadline) {
  const std::string seconds = std::to_string(request.seconds_allowed);
  const std::string flags = join(request.flags, "\n");
  const std::string folders = join(request.folders, kApart), names = join(request.names, kApart);
  std::vector<std::string_view> fields{kGreeting, seconds, flags, request.source, request.temporary_folder,
                                       folders,   names};
  for (const SourceFile& header : request.headers) fields.insert(fields.end(), {header.name, header.text});
  return send_fields(socket, fields, deadline);
}

Transmission receive(int socket, CompileRequest& request, Deadline deadline) {
  constexpr std::size_t kFirstHeader = 7;
  Fields fields;
  if (const Transmission outcome = receive_greeted(socket, fields, kFirstHeader, deadline); outcome != kDone)
    return outcome;
  request = {std::move(fields[3]),   {},
             split(fields[2], '\n'), parse_number<unsigned>(fields[1]).value_or(0),
             std::move(fields[4]),   split(fields[5], '\0'),
             split(fields[6], '\0')};
  for (std::size_t i = kFirstHeader; i + 1 < fields.size(); i += 2) {
    request.headers.push_back({std::move(fields[i]), std::move(fields[i + 1])});
  }
  return kDone;
}

Transmission send(int socket, const CompileReply& reply, Deadline deadline) {
  const std::string status = std::to_string(reply.status);
  return send_fields(socket,
                     {kGreeting, status, reply.binary, reply.log, reply.compiler_version,
                      join(reply.symbols, kApart), join(reply.touched_files, kApart)},
                     deadline);
}

Transmission receive(int socket, CompileReply& reply, Deadline deadline) {
  Fields fields;
  if (const Transmission outcome = receive_greeted(socket, fields, 7, deadline); outcome != kDone)
    return outcome;
  // A worker has no use for the later statuses.
  const unsigned status = parse_number<unsigned>(fields[1]).value_or(KILN_INTERNAL_ERROR);
  reply = {static_cast<kiln_status>(std::min<unsigned>(status, KILN_INTERNAL_ERROR)),
           std::move(fields[2]),
           std::move(fields[3]),
           std::move(fields[4]),
           split(fields[5], '\0'),
           split(fields[6], '\0')};
  return kDone;
}

}  // namespace kiln::core
