// For tests of serving: a module that says which of its kernels ran, and a remote store in memory.
#pragma once

#include <condition_variable>
#include <kiln/remote.hpp>
#include <set>

#include "tests/support/support.hpp"

namespace kiln::test {

// `which` writes N to y[0] if that is compiled in, 0 from its generic form, and -1 from its last variant. It
// has another kernel for each power of two in M.
constexpr const char* kWhichConfig = R"json({
  "schema": 1, "name": "which",
  "args": [{"name": "y", "out": "i32[M, N]"}, {"name": "exact", "scalar": "bool", "default": false}],
  "let": {"FIXED_N": "N", "ROWS": "next_pow2(M)"},
  "specialize": ["FIXED_N", "ROWS"],
  "require": ["M != 13"],
  "variants": [
    {"name": "fast", "source": "which.cu", "entry": "which", "pass": ["y"], "let": {"ANSWER": "FIXED_N"},
     "launch": {"grid": ["min(M, 1)"], "block": [1]}},
    {"name": "plain", "extends": "fast", "let": {"ANSWER": -1}}],
  "generic": {"when": "!exact", "let": {"FIXED_N": 0, "ROWS": 0}, "variants": ["fast"]},
  "cases": [{"M": 1, "N": 5}]})json";

constexpr const char* kWhichSource = R"(
static_assert(ANSWER != 666, "an unlucky size");
extern "C" __global__ void which(int* y) { *y = ANSWER; })";

inline void write_which_module(const TempDir& folder, const std::string& config = kWhichConfig) {
  folder.write("which.json", config);
  folder.write("which.cu", kWhichSource);
}

inline int which_on_cpu(const Runtime& runtime, std::int64_t m, std::int64_t n) {
  std::vector<int> y(m * n, -7);
  runtime.op("which")({Tensor(y.data(), Device::cpu(), i32, {m, n})});
  return y[0];
}

// Threads wait here until it is opened.
class Barrier {
 public:
  void pass() {
    std::unique_lock lock(mutex_);
    ++arrivals_;
    changed_.notify_all();
    changed_.wait(lock, [&] { return is_open_; });
  }

  void await_an_arrival() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return arrivals_ > 0; });
  }

  void open() {
    const std::scoped_lock lock(mutex_);
    is_open_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int arrivals_ = 0;
  bool is_open_ = false;
};

// Every miss asks the remote store before it compiles, so one that does not answer holds all compiles back.
inline std::shared_ptr<Barrier> hold_compiles(const Runtime& runtime) {
  auto barrier = std::make_shared<Barrier>();
  set_remote(runtime,
             {[barrier](const std::string&) { return barrier->pass(), std::optional<std::string>(); }});
  return barrier;
}

struct MemoryStore : std::enable_shared_from_this<MemoryStore> {
  RemoteStore functions() {
    const auto self = shared_from_this();
    return {[self](const std::string& name) {
              const std::scoped_lock lock(self->mutex);
              return self->entries.contains(name) ? std::optional(self->entries[name]) : std::nullopt;
            },
            [self](const std::string& name, std::string_view bytes) {
              const std::scoped_lock lock(self->mutex);
              self->entries[name] = bytes;
            },
            [self](const std::string& name, double seconds) {
              const std::scoped_lock lock(self->mutex);
              return seconds == 0 ? self->claims.erase(name) > 0 : self->claims.insert(name).second;
            }};
  }

  std::mutex mutex;
  std::map<std::string, std::string> entries;
  std::set<std::string> claims;
};

// Collects the log while it lives.
class HeardLog {
 public:
  HeardLog() {
    set_log_callback([lines = lines_](kiln_log_level, std::string_view line) { lines->emplace_back(line); });
  }
  HeardLog(const HeardLog&) = delete;
  HeardLog& operator=(const HeardLog&) = delete;
  ~HeardLog() { kiln_set_log_callback(nullptr, nullptr, nullptr); }

  // It stops listening.
  const std::vector<std::string>& lines() const {
    set_log_callback({});
    return *lines_;
  }

 private:
  std::shared_ptr<std::vector<std::string>> lines_ = std::make_shared<std::vector<std::string>>();
};

}  // namespace kiln::test
