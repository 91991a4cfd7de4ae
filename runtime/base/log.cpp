#include "runtime/base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>

#include "runtime/base/error.hpp"
#include "runtime/base/mutex.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

struct Level {
  std::string_view name;
  spdlog::level::level_enum in_spdlog;
};

// In LogLevel's order.
constexpr std::array<Level, 5> kLevels{{{"debug", spdlog::level::debug},
                                        {"info", spdlog::level::info},
                                        {"warn", spdlog::level::warn},
                                        {"error", spdlog::level::err},
                                        {"off", spdlog::level::off}}};

std::atomic<LogLevel> lowest_shown{LogLevel::kWarn};
std::atomic<bool> is_in_a_command = false;

// Outside spdlog's registry, which belongs to the host program, and never destroyed, for threads that outlive
// main.
spdlog::logger& logger() {
  static spdlog::logger* const instance = [] {
    auto* made = new spdlog::logger("kiln", std::make_shared<spdlog::sinks::stderr_sink_st>());
    made->set_pattern("kiln: %l: %v");
    made->set_level(spdlog::level::trace);
    return made;
  }();
  return *instance;
}

void write_line(const LogLine& line) {
  static Mutex mutex;
  const std::scoped_lock lock(mutex);
  logger().log(kLevels[static_cast<std::size_t>(line.level)].in_spdlog, "{}", line.message);
}

}  // namespace

void set_log_level(std::string_view name) {
  std::string wanted = lower_case(name);
  if (wanted == "warning") wanted = "warn";
  for (std::size_t level = 0; level < kLevels.size(); ++level) {
    if (kLevels[level].name == wanted) {
      lowest_shown = static_cast<LogLevel>(level);
      return;
    }
  }
  fail(KILN_INVALID_ARGUMENT, "KILN_LOG is '{}'; use debug, info, warn, error or off", name);
}

Listener<LogLine>& log_listener() {
  static auto* const listener = new Listener<LogLine>;
  return *listener;
}

void log_as_a_command() { is_in_a_command = true; }

void log_note(std::string_view message) {
  is_in_a_command ? fmt::print(stderr, "kiln: {}\n", message) : log(LogLevel::kWarn, message);
}

void log(LogLevel level, std::string_view message) {
  if (level < lowest_shown) return;
  const LogLine line{level, std::string(message)};
  if (!log_listener().post(line, write_line)) write_line(line);
}

}  // namespace kiln::core
