// The C entry points of kiln/monitor.h and kiln/remote.h.
#include "runtime/api/boundary.hpp"
#include "runtime/base/log.hpp"

namespace {

// Releases `user` when its last copy ends.
std::shared_ptr<void> held(void* user, kiln_release release) {
  return {user, [release](void* each) {
            if (release != nullptr) release(each);
          }};
}

}  // namespace

kiln_status kiln_set_log_callback(kiln_log_callback callback, void* user, kiln_release release) {
  using namespace kiln::core;
  return guarded([&] {
    if (callback == nullptr) return log_listener().set({});
    log_listener().set([callback, user = held(user, release)](const LogLine& line) {
      callback(user.get(), static_cast<kiln_log_level>(line.level), line.message.c_str());
    });
  });
}

kiln_status kiln_set_log_level(const char* level) {
  using namespace kiln::core;
  return guarded([&] { set_log_level(non_null(level, "level")); });
}

void kiln_flush_log(void) { kiln::core::log_listener().flush(); }

kiln_status kiln_runtime_set_event_callback(kiln_runtime* runtime, kiln_event_callback callback, void* user,
                                            kiln_release release) {
  using namespace kiln::core;
  return guarded([&] {
    Listener<Event>& listener = unwrap(runtime).store().monitor().listener;
    if (callback == nullptr) return listener.set({});
    listener.set([callback, user = held(user, release)](const Event& event) {
      const auto& [module, variant, target, shape, key] = event.kernel;
      const kiln_event plain{sizeof(plain),         event.kind,    module.c_str(), variant.c_str(),
                             target.c_str(),        shape.c_str(), key.c_str(),    event.layer,
                             event.message.c_str(), event.seconds, event.dropped};
      callback(user.get(), &plain);
    });
  });
}

kiln_status kiln_runtime_set_remote(kiln_runtime* runtime, const kiln_remote_store* store) {
  using namespace kiln::core;
  return guarded([&] {
    const kiln_remote_store given = read_sized(store);
    if (store != nullptr && given.get == nullptr)
      fail(KILN_INVALID_ARGUMENT, "a remote store needs its `get`");
    unwrap(runtime).store().remote().set(store != nullptr ? &given : nullptr);
  });
}
