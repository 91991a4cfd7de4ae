#pragma once

#include <optional>

#include "cache/entry.hpp"
#include "kiln/remote.h"
#include "runtime/base/settings.hpp"
#include "runtime/store/kernel_request.hpp"

namespace kiln::core {

// The host program's store of entries, if it has set one. Whatever goes wrong with it is a miss. Like a
// bundle, it holds one entry for a key, from any compiler. Thread-safe.
class RemoteStore {
 public:
  // The right to compile a kernel for all who share the store. It ends with the object.
  using Claim = std::shared_ptr<void>;

  RemoteStore(const Settings& settings, Monitor& monitor, const std::atomic<bool>& cancelled)
      : settings_(settings), monitor_(monitor), cancelled_(cancelled) {}

  // Null removes it.
  void set(const kiln_remote_store* store);
  void share(const RemoteStore& other);

  std::optional<Entry> get(const KernelRequest& request);
  void put(const KernelRequest& request, const Entry& entry);

  // The entry that another process was compiling. Otherwise it is for this one to compile, under any `claim`.
  std::optional<Entry> await_or_claim(const KernelRequest& request, Claim& claim);

 private:
  struct Connection;
  struct Reply {
    kiln_remote_answer answer = KILN_REMOTE_FAILED;
    std::string bytes{};
  };
  using Question = std::function<Reply(const kiln_remote_store& store, const char* name)>;

  std::shared_ptr<Connection> connection() const;
  Reply ask(const std::shared_ptr<Connection>& to, const KernelRequest& request, std::string_view verb,
            Question question, bool outlasts_cancelling = false);
  kiln_remote_answer claim_for(const KernelRequest& request, double seconds);
  void note_failure(Connection& of, const KernelRequest& request, const std::string& problem);

  const Settings& settings_;
  Monitor& monitor_;
  const std::atomic<bool>& cancelled_;
  mutable Mutex mutex_;
  std::shared_ptr<Connection> connection_;
};

}  // namespace kiln::core
