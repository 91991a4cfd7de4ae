#include "runtime/store/remote.hpp"

#include <cxxabi.h>

#include <future>
#include <set>

#include "runtime/base/error.hpp"
#include "runtime/base/interrupt.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/stopwatch.hpp"

namespace kiln::core {
namespace {

// A store that is down would otherwise cost every kernel a time-out.
constexpr double kRestSeconds = 10;
// A runtime that is being destroyed still learns of its claims and gives them up, or others would wait them
// out.
constexpr double kSecondsAfterCancelling = 0.2;
constexpr int kMostRequests = 256;  // that are running or stuck

// A request that calls back into Kiln must not lead to further requests without end.
thread_local bool is_in_a_request = false;

void receive_entry(void* receiver, const void* bytes, std::size_t size) {
  if (bytes != nullptr && size <= kMaxEntryBytes)
    static_cast<std::string*>(receiver)->assign(static_cast<const char*>(bytes), size);
}

}  // namespace

// Requests share it, since they may outlive the runtime.
struct RemoteStore::Connection {
  explicit Connection(const kiln_remote_store& store) : store(store) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    if (store.release != nullptr) store.release(store.user);
  }

  kiln_remote_store store;
  Stopwatch age;
  std::atomic<double> rests_until = 0;
  std::atomic<int> requests = 0;
  Mutex mutex;
  std::set<std::string> warned;
};

void RemoteStore::set(const kiln_remote_store* store) {
  auto other = store != nullptr ? std::make_shared<Connection>(*store) : nullptr;
  const std::scoped_lock lock(mutex_);
  connection_.swap(other);  // The old one ends after the lock, since that runs the host's code.
}

void RemoteStore::share(const RemoteStore& other) {
  auto shared = other.connection();
  const std::scoped_lock lock(mutex_);
  connection_.swap(shared);
}

std::shared_ptr<RemoteStore::Connection> RemoteStore::connection() const {
  const std::scoped_lock lock(mutex_);
  return is_in_a_request ? nullptr : connection_;
}

void RemoteStore::note_failure(Connection& of, const KernelRequest& request, const std::string& problem) {
  monitor_.add(request.module.name, &kiln_stats::remote_failures);
  const std::scoped_lock lock(of.mutex);
  log(of.warned.insert(problem).second ? LogLevel::kWarn : LogLevel::kInfo, "the remote store: " + problem);
}

RemoteStore::Reply RemoteStore::ask(const std::shared_ptr<Connection>& to, const KernelRequest& request,
                                    std::string_view verb, Question question, bool outlasts_cancelling) {
  if ((cancelled_ && !outlasts_cancelling) || to->age.seconds() < to->rests_until ||
      to->requests >= kMostRequests)
    return {};
  std::promise<Reply> promise;
  std::future<Reply> future = promise.get_future();
  const std::string name = fmt::format("v{}/{}", kEntryFormatVersion, request.key.hex());
  std::string problem = "failed";
  try {
    std::thread([to = to, name, question = std::move(question), promise = std::move(promise)]() mutable {
      is_in_a_request = true;
      ++to->requests;
      Reply reply;
      try {
        reply = question(to->store, name.c_str());
      } catch (const abi::__forced_unwind&) {
        throw;  // Python ends a thread in this way if it comes back while the interpreter exits.
      } catch (...) {
        reply = {};
      }
      --to->requests;
      to.reset();  // Otherwise the store could be released after a runtime that had no request left was
                   // destroyed.
      promise.set_value(std::move(reply));
    }).detach();
  } catch (const std::system_error& error) {
    note_failure(*to, request, error.what());
    return {};
  }
  const Stopwatch waited;
  bool is_ready = false;
  while (!is_ready && waited.seconds() < settings_.remote_timeout_seconds) {
    is_ready = future.wait_for(kInterruptPeriod) == std::future_status::ready;
    if (!is_ready && cancelled_ && (!outlasts_cancelling || waited.seconds() > kSecondsAfterCancelling))
      return {};
    if (!is_ready && is_interrupted()) fail_interrupted();
  }
  Reply reply = is_ready ? future.get() : Reply();
  if (reply.answer == KILN_REMOTE_YES || reply.answer == KILN_REMOTE_NO) return reply;
  if (!is_ready)
    problem = fmt::format("took over {} s (KILN_REMOTE_TIMEOUT)", settings_.remote_timeout_seconds);
  // One that is full can still be read.
  if (!is_ready || verb == "get") {
    to->rests_until = to->age.seconds() + kRestSeconds;
    problem += fmt::format("; it is left alone for {} s", kRestSeconds);
  }
  note_failure(*to, request, fmt::format("a {} {}", verb, problem));
  return {};
}

std::optional<Entry> RemoteStore::get(const KernelRequest& request) {
  const std::shared_ptr<Connection> to = connection();
  if (!to) return std::nullopt;
  Reply reply = ask(to, request, "get", [](const kiln_remote_store& store, const char* name) {
    Reply found;
    found.answer = store.get(store.user, name, receive_entry, &found.bytes);
    return found;
  });
  if (reply.answer != KILN_REMOTE_YES) return std::nullopt;
  try {
    Entry entry = decode_entry(std::move(reply.bytes));
    if (entry.key != request.key) fail(KILN_IO_ERROR, "it holds another entry");
    return entry;
  } catch (const Error& error) {
    note_failure(*to, request, fmt::format("an entry is unusable: {}", error.what()));
    return std::nullopt;
  }
}

void RemoteStore::put(const KernelRequest& request, const Entry& entry) {
  const std::shared_ptr<Connection> to = connection();
  if (!to || to->store.put == nullptr || entry.binary.size() + entry.metadata.size() > kMaxEntryBytes / 2)
    return;
  ask(to, request, "put", [bytes = encode_entry(entry)](const kiln_remote_store& store, const char* name) {
    return Reply{store.put(store.user, name, bytes.data(), bytes.size())};
  });
}

kiln_remote_answer RemoteStore::claim_for(const KernelRequest& request, double seconds) {
  const std::shared_ptr<Connection> to = connection();
  if (!to || to->store.claim == nullptr || to->store.put == nullptr) return KILN_REMOTE_FAILED;
  const auto question = [seconds](const kiln_remote_store& store, const char* name) {
    return Reply{store.claim(store.user, name, seconds)};
  };
  return ask(to, request, "claim", question, /*outlasts_cancelling=*/seconds == 0 || !cancelled_).answer;
}

std::optional<Entry> RemoteStore::await_or_claim(const KernelRequest& request, Claim& claim) {
  using namespace std::chrono_literals;
  const Stopwatch waited;
  for (auto pause = 10ms; waited.seconds() < settings_.lock_timeout_seconds;
       pause = std::min(2 * pause, 200ms)) {
    const kiln_remote_answer answer = claim_for(request, settings_.lock_timeout_seconds);
    if (answer == KILN_REMOTE_FAILED) break;
    if (answer == KILN_REMOTE_YES) {
      claim = Claim(nullptr, [this, &request](void*) {
        try {
          claim_for(request, 0);
        } catch (const Error&) {
          return;  // It was interrupted, and the claim runs out by itself.
        }
      });
      // Its last holder may have put the entry since this process looked.
      return get(request);
    }
    if (is_interrupted()) fail_interrupted();
    std::this_thread::sleep_for(pause);
    if (std::optional<Entry> entry = get(request)) return entry;
  }
  return std::nullopt;
}

}  // namespace kiln::core
