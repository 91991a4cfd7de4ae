// Sizes and spans of time, as people write and read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kiln::core {

// "4096", "64K", "1.5 GiB". Multiples are of 1024. `what` names the setting in the error.
std::uint64_t parse_size(std::string_view text, std::string_view what);

// "30s", "15m", "2h", "7d", "4w", as seconds. It needs its unit, and "1M" could be a month.
double parse_duration(std::string_view text, std::string_view what);

// The same, for a setting where a bare number is seconds by custom.
double parse_seconds(std::string_view text, std::string_view what);

std::string describe_size(std::uint64_t bytes);
std::string describe_duration(double seconds);

}  // namespace kiln::core
