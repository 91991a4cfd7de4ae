// Messages between Kiln's own processes, over a socket: a count of fields, then each one's length and bytes.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::core {

using Fields = std::vector<std::string>;
using Deadline = std::chrono::steady_clock::time_point;

enum class Transmission : std::uint8_t { kDone, kClosed, kTimedOut, kGarbled };

Deadline deadline_in(double seconds);

Transmission send_fields(int socket, const std::vector<std::string_view>& fields, Deadline deadline);
Transmission receive_fields(int socket, Fields& fields, Deadline deadline);

}  // namespace kiln::core
