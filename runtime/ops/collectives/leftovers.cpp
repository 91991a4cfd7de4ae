#include "runtime/ops/collectives/leftovers.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <list>

#include "runtime/base/error.hpp"
#include "runtime/base/mutex.hpp"

namespace kiln::core::collectives {
namespace {

// A name that begins with a zero is in no file system, and lasts only as long as its socket.
sockaddr_un address_of(std::uint64_t token) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  fmt::format_to(&address.sun_path[1], "kiln-rank-{:x}", token);
  return address;
}

FileDescriptor new_socket() { return FileDescriptor(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)); }

// The errno of connecting to it, or 0.
int probe(std::uint64_t token) {
  const FileDescriptor socket = new_socket();
  const sockaddr_un address = address_of(token);
  return socket && ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0
             ? 0
             : errno;
}

struct Leftover {
  const Device* device;
  std::shared_ptr<void> owner;
  std::vector<std::uint64_t> users;
};

struct Leftovers {
  Mutex mutex;
  std::list<Leftover> all;
};

Leftovers& leftovers() {
  static auto* const instance = new Leftovers;
  return *instance;
}

}  // namespace

// If this fails, the peers see nothing from the start, and so keep their heaps.
Presence::Presence(std::uint64_t token) : socket_(new_socket()) {
  const sockaddr_un address = address_of(token);
  if (socket_ && ::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0)
    ::shutdown(socket_.get(), SHUT_RD);
}

bool Presence::is_seen(std::uint64_t token) { return probe(token) == 0; }

// Any other error, such as a lack of descriptors, says nothing of the rank.
bool Presence::is_gone(std::uint64_t token) { return probe(token) == ECONNREFUSED; }

void leave_over(const Device& device, std::shared_ptr<void> owner, std::vector<std::uint64_t> users) {
  const std::scoped_lock lock(leftovers().mutex);
  leftovers().all.push_back({&device, std::move(owner), std::move(users)});
}

void free_leftovers(const Device& device) {
  // Declared before the lock, since freeing calls a driver, and may leave something else over.
  std::list<Leftover> unused;
  const std::scoped_lock lock(leftovers().mutex);
  std::list<Leftover>& all = leftovers().all;
  for (auto next = all.begin(); next != all.end();) {
    const auto each = next++;
    if (each->device == &device && std::ranges::all_of(each->users, Presence::is_gone))
      unused.splice(unused.end(), all, each);
  }
}

}  // namespace kiln::core::collectives
