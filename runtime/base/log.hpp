#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/base/listener.hpp"

namespace kiln::core {

enum class LogLevel : std::uint8_t { kDebug, kInfo, kWarn, kError, kOff };

// Takes "debug", "info", "warn", "error" or "off". The level is the whole process's.
void set_log_level(std::string_view name);

struct LogLine {
  LogLevel level;
  std::string message;
};

Listener<LogLine>& log_listener();

// Gives a line to the listener, or else writes it to standard error.
void log(LogLevel level, std::string_view message);

// A warning about work that was asked for, such as precompiling. In a command it is part of the answer, and
// is written whatever KILN_LOG says.
void log_note(std::string_view message);
void log_as_a_command();

}  // namespace kiln::core
