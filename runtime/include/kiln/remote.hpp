// A cache that many hosts share. See remote.h.
#pragma once

#include "kiln/monitor.hpp"
#include "kiln/remote.h"

namespace kiln {

/// Only `get` is required. Each may be called from several threads at once, and throws if the store fails.
struct RemoteStore {
  std::function<std::optional<std::string>(const std::string& name)> get;
  std::function<void(const std::string& name, std::string_view bytes)> put{};
  /// True for one process, which then compiles for all, until so many seconds pass or it claims 0 seconds.
  std::function<bool(const std::string& name, double seconds)> claim{};
};

inline void set_remote(const Runtime& runtime, RemoteStore store) {
  auto kept = std::make_unique<RemoteStore>(std::move(store));
  auto plain = detail::sized<kiln_remote_store>();
  plain.user = kept.get();
  plain.release = detail::release<RemoteStore>;
  if (kept->get) {
    plain.get = [](void* user, const char* name, kiln_remote_deliver deliver, void* receiver) {
      const std::optional<std::string> bytes = static_cast<RemoteStore*>(user)->get(name);
      if (bytes) deliver(receiver, bytes->data(), bytes->size());
      return bytes ? KILN_REMOTE_YES : KILN_REMOTE_NO;
    };
  }
  if (kept->put) {
    plain.put = [](void* user, const char* name, const void* bytes, std::size_t size) {
      static_cast<RemoteStore*>(user)->put(name, {static_cast<const char*>(bytes), size});
      return KILN_REMOTE_YES;
    };
  }
  if (kept->claim) {
    plain.claim = [](void* user, const char* name, double seconds) {
      return static_cast<RemoteStore*>(user)->claim(name, seconds) ? KILN_REMOTE_YES : KILN_REMOTE_NO;
    };
  }
  detail::check(kiln_runtime_set_remote(runtime.handle(), &plain));
  std::ignore = kept.release();
}

inline void remove_remote(const Runtime& runtime) {
  detail::check(kiln_runtime_set_remote(runtime.handle(), nullptr));
}

}  // namespace kiln
