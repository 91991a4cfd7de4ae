#include "runtime/base/messages.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

namespace kiln::core {
namespace {

using enum Transmission;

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

}  // namespace

Deadline deadline_in(double seconds) {
  return std::chrono::steady_clock::now() +
         std::chrono::ceil<Deadline::duration>(std::chrono::duration<double>(seconds));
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

Transmission receive_fields(int socket, Fields& fields, Deadline deadline) {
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
  return outcome;
}

}  // namespace kiln::core
