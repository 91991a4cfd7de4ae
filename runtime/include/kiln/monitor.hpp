// Callbacks for the log and for events. See monitor.h.
#pragma once

#include <functional>

#include "kiln/kiln.hpp"
#include "kiln/monitor.h"

namespace kiln {

using LogCallback = std::function<void(kiln_log_level level, std::string_view message)>;
using EventCallback = std::function<void(const kiln_event& event)>;

namespace detail {

template <class Object>
void release(void* user) noexcept {
  delete static_cast<Object*>(user);
}

}  // namespace detail

/// For the whole process, in place of standard error. An empty callback removes it. What it throws is
/// ignored.
inline void set_log_callback(LogCallback callback) {
  if (!callback) return detail::check(kiln_set_log_callback(nullptr, nullptr, nullptr));
  const auto forward = [](void* user, kiln_log_level level, const char* message) {
    (*static_cast<LogCallback*>(user))(level, message);
  };
  detail::check(
      kiln_set_log_callback(forward, new LogCallback(std::move(callback)), detail::release<LogCallback>));
}

/// Hears of each miss, compile and load. An empty callback removes it. What it throws is ignored.
inline void set_event_callback(const Runtime& runtime, EventCallback callback) {
  if (!callback)
    return detail::check(kiln_runtime_set_event_callback(runtime.handle(), nullptr, nullptr, nullptr));
  const auto forward = [](void* user, const kiln_event* event) {
    (*static_cast<EventCallback*>(user))(*event);
  };
  detail::check(kiln_runtime_set_event_callback(
      runtime.handle(), forward, new EventCallback(std::move(callback)), detail::release<EventCallback>));
}

}  // namespace kiln
