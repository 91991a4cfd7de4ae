#include "runtime/compile/protocol.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

using enum Transmission;
using Fields = std::vector<std::string>;

// Every message's first field, so that a worker from another release is noticed.
constexpr std::string_view kGreeting = "kiln worker protocol 2";
constexpr std::uint64_t kMaxFields = 1 << 16;
constexpr std::uint64_t kMaxFieldBytes = 1 << 30;

// Calls `move_some(done)` until `size` bytes have moved.
template <class MoveSome>
Transmission pump(int socket, short event, std::size_t size, Deadline deadline, MoveSome move_some) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t moved = move_some(done);
    if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR)) return kClosed;
    if (moved > 0) {
      done += static_cast<std::size_t>(moved);
      continue;
    }
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return kTimedOut;
    pollfd waiting{socket, event, 0};
    ::poll(&waiting, 1, static_cast<int>(left.count()));
  }
  return kDone;
}

Transmission send_fields(int socket, const std::vector<std::string_view>& fields, Deadline deadline) {
  std::string bytes;
  const auto append_size = [&](std::uint64_t size) {
    bytes.append(reinterpret_cast<char*>(&size), sizeof(size));
  };
  append_size(fields.size());
  for (const std::string_view field : fields) {
    append_size(field.size());
    bytes += field;
  }
  return pump(socket, POLLOUT, bytes.size(), deadline, [&](std::size_t done) {
    return ::send(socket, &bytes[done], bytes.size() - done, MSG_DONTWAIT | MSG_NOSIGNAL);
  });
}

Transmission receive_fields(int socket, Fields& fields, std::size_t at_least, Deadline deadline) {
  Transmission outcome = kDone;
  const auto read = [&](void* into, std::size_t size) {
    if (outcome != kDone) return;
    outcome = pump(socket, POLLIN, size, deadline, [&](std::size_t done) {
      return ::recv(socket, static_cast<char*>(into) + done, size - done, MSG_DONTWAIT);
    });
  };
  const auto read_size = [&](std::uint64_t limit) {
    std::uint64_t size = 0;
    read(&size, sizeof(size));
    if (outcome == kDone && size > limit) outcome = kGarbled;
    return outcome == kDone ? size : 0;
  };
  fields.resize(read_size(kMaxFields));
  for (std::string& field : fields) {
    field.resize(read_size(kMaxFieldBytes));
    read(field.data(), field.size());
  }
  return outcome == kDone && (fields.size() < at_least || fields[0] != kGreeting) ? kGarbled : outcome;
}

}  // namespace

Transmission send(int socket, const CompileRequest& request, Deadline deadline) {
  const std::string seconds = std::to_string(request.seconds_allowed);
  const std::string flags = join(request.flags, "\n");
  std::vector<std::string_view> fields{kGreeting, seconds, flags, request.source, request.temporary_folder};
  for (const SourceFile& header : request.headers) fields.insert(fields.end(), {header.name, header.text});
  return send_fields(socket, fields, deadline);
}

Transmission receive(int socket, CompileRequest& request, Deadline deadline) {
  constexpr std::size_t kFirstHeader = 5;
  Fields fields;
  if (const Transmission outcome = receive_fields(socket, fields, kFirstHeader, deadline); outcome != kDone)
    return outcome;
  request = {std::move(fields[3]),
             {},
             split(fields[2], '\n'),
             parse_number<unsigned>(fields[1]).value_or(0),
             std::move(fields[4])};
  for (std::size_t i = kFirstHeader; i + 1 < fields.size(); i += 2) {
    request.headers.push_back({std::move(fields[i]), std::move(fields[i + 1])});
  }
  return kDone;
}

Transmission send(int socket, const CompileReply& reply, Deadline deadline) {
  const std::string status = std::to_string(reply.status);
  return send_fields(socket, {kGreeting, status, reply.binary, reply.log, reply.compiler_version}, deadline);
}

Transmission receive(int socket, CompileReply& reply, Deadline deadline) {
  Fields fields;
  if (const Transmission outcome = receive_fields(socket, fields, 5, deadline); outcome != kDone)
    return outcome;
  const unsigned status = parse_number<unsigned>(fields[1]).value_or(KILN_INTERNAL_ERROR);
  reply = {static_cast<kiln_status>(std::min<unsigned>(status, KILN_INTERNAL_ERROR)), std::move(fields[2]),
           std::move(fields[3]), std::move(fields[4])};
  return kDone;
}

}  // namespace kiln::core
