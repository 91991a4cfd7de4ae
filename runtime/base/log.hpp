#pragma once

#include <cstdint>
#include <string_view>

namespace kiln::core {

enum class LogLevel : std::uint8_t { kDebug, kInfo, kWarn, kError, kOff };

// Takes "debug", "info", "warn", "error" or "off". The level is the whole process's.
void set_log_level(std::string_view name);

// Writes a line to standard error.
void log(LogLevel level, std::string_view message);

}  // namespace kiln::core
