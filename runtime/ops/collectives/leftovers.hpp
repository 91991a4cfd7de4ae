// What a communicator could not free when it ended, until another is made on its device.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/base/files.hpp"
#include "runtime/device/device.hpp"

namespace kiln::core::collectives {

// Shows this host's other processes that a rank may have their heaps mapped. The kernel takes it away with
// its process, so a dead rank needs to say nothing.
class Presence {
 public:
  explicit Presence(std::uint64_t token);

  static bool is_seen(std::uint64_t token);
  // One in another network namespace looks gone from the start, so trust this only of one that was seen.
  static bool is_gone(std::uint64_t token);

 private:
  FileDescriptor socket_;
};

// Keeps `owner` until `free_leftovers` finds all those ranks gone.
void leave_over(const Device& device, std::shared_ptr<void> owner, std::vector<std::uint64_t> users = {});

// It may wait for the device, as any freeing does.
void free_leftovers(const Device& device);

}  // namespace kiln::core::collectives
