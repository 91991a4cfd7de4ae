#include "runtime/compile/worker_pool.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <optional>

#include "runtime/base/error.hpp"
#include "runtime/base/interrupt.hpp"
#include "runtime/base/process.hpp"

namespace kiln::core {
namespace {

constexpr int kMostStarts = 3;  // of a worker for one request
constexpr std::size_t kMostOutputShown = 2000;

// Comgr writes some sixty files for each compile, which takes a tenth of a small one's time on a disk.
TemporaryFolder make_temporary_folder() {
  constexpr std::uintmax_t kRoomToSpare = std::uintmax_t{48} << 20;
  std::error_code absent;
  const bool has_room = fs::space("/dev/shm", absent).available > kRoomToSpare && !absent;
  std::string problems;
  for (const std::string& parent :
       {environment("TMPDIR"), std::string(has_room ? "/dev/shm" : ""), std::string("/tmp")}) {
    try {
      if (!parent.empty()) return {parent, std::string(kTemporaryPrefix)};
    } catch (const Error& error) {
      problems += fmt::format("{}; ", error.what());
    }
  }
  fail(KILN_IO_ERROR, "{}the compiler needs one: set TMPDIR to a writable folder", problems);
}

std::vector<std::string> command_for(const Compiler& compiler) {
  std::vector<std::string> words{compiler.worker};
  words.insert(words.end(), compiler.libraries.begin(), compiler.libraries.end());
  return words;
}

std::string_view advice_on(const fs::path& worker, int error) {
  if (error == ENOENT) return "keep libexec/kiln beside the folder that holds Kiln";
  if (error == ENOEXEC) return "it is damaged or for another processor, so install Kiln again";
  if (error != EACCES) return "check this process's limits on memory, processes and open files";
  std::error_code hidden;
  const fs::perms permissions = fs::status(worker, hidden).permissions();
  if (hidden) return "let this user into the folders that lead to it";
  constexpr fs::perms kByAll = fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec;
  return (permissions & kByAll) != kByAll ? "make it executable, with chmod a+x"
                                          : "install Kiln on a file system that is not mounted noexec";
}

}  // namespace

std::string why_it_cannot_start(const fs::path& worker, int error) {
  return fmt::format("cannot start the compile worker {}: {}; {}", worker.native(), describe_errno(error),
                     advice_on(worker, error));
}

class WorkerPool::Worker {
 public:
  explicit Worker(const Compiler& compiler) try
      : compiler_(compiler), process_(command_for(compiler), {}, Process::Input::kSocket) {
  } catch (const Process::StartError& error) {
    throw Error(KILN_UNAVAILABLE, why_it_cannot_start(compiler.worker, error.number));
  }

  bool serves(const Compiler& compiler) const {
    return process_.is_own_child() && compiler.worker == compiler_.worker &&
           compiler.identity == compiler_.identity;
  }

  // Empty if the host program has interrupted the wait.
  std::optional<Transmission> exchange(const CompileRequest& request, CompileReply& reply,
                                       Deadline deadline) {
    if (const Transmission sent = send(process_.socket(), request, deadline); sent != Transmission::kDone)
      return sent;
    for (pollfd watched{process_.socket(), POLLIN, 0}; may_be_interrupted() &&
                                                       std::chrono::steady_clock::now() < deadline &&
                                                       ::poll(&watched, 1, kInterruptPeriod.count()) <= 0;) {
      if (is_interrupted()) return std::nullopt;
    }
    return receive(process_.socket(), reply, deadline);
  }

  // An idle one says nothing, so its socket stirs only when it has left.
  bool has_left() const {
    pollfd watched{process_.socket(), POLLIN, 0};
    return process_.is_own_child() && ::poll(&watched, 1, 0) > 0;
  }

  void hang_up() const {
    if (process_.is_own_child()) ::shutdown(process_.socket(), SHUT_RDWR);
  }

  // For one that has hung up.
  Process::Outcome stop() { return process_.stop(); }

 private:
  Compiler compiler_;
  Process process_;
};

WorkerPool::WorkerPool() = default;
WorkerPool::~WorkerPool() = default;

std::unique_ptr<WorkerPool::Worker> WorkerPool::take_idle(const Compiler& compiler) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(idle_, [](const auto& worker) { return worker->has_left(); });
  const auto found =
      std::ranges::find_if(idle_, [&](const auto& worker) { return worker->serves(compiler); });
  if (found == idle_.end()) return nullptr;
  std::unique_ptr<Worker> worker = std::move(*found);
  idle_.erase(found);
  return worker;
}

void WorkerPool::cancel() {
  const std::scoped_lock lock(mutex_);
  cancelled_ = true;
  for (const Worker* worker : busy_) worker->hang_up();
}

Transmission WorkerPool::exchange(Worker& worker, const CompileRequest& request, CompileReply& reply,
                                  Deadline deadline) {
  std::unique_lock lock(mutex_);
  std::optional<Transmission> outcome;
  if (!cancelled_) {
    busy_.push_back(&worker);
    lock.unlock();
    outcome = worker.exchange(request, reply, deadline);
    lock.lock();
    std::erase(busy_, &worker);
  }
  if (cancelled_) fail(KILN_COMPILE_FAILED, "the runtime is being destroyed");
  if (!outcome) fail_interrupted();
  return *outcome;
}

CompileReply WorkerPool::compile(const Compiler& compiler, CompileRequest request, double seconds) {
  const Deadline deadline = deadline_in(seconds);
  request.seconds_allowed = static_cast<unsigned>(seconds) + 2;
  // Declared before the worker, so that a dead or overdue one is stopped before its files are removed.
  const std::unique_ptr<TemporaryFolder> folder(compiler.works_in_files ||
                                                        (compiler.name == "nvrtc" && !request.folders.empty())
                                                    ? new TemporaryFolder(make_temporary_folder())
                                                    : nullptr);
  if (folder) request.temporary_folder = folder->path();
  CompileReply reply;
  std::unique_ptr<Worker> worker = take_idle(compiler);
  Transmission outcome = worker ? exchange(*worker, request, reply, deadline) : Transmission::kClosed;
  // An idle worker leaves after a while, to give its memory back.
  for (int starts = 0; outcome == Transmission::kClosed; ++starts) {
    if (is_interrupted()) fail_interrupted();
    // A terminal's Ctrl-C reaches the workers too. A program that lives through it still wants its kernel.
    if (starts > 0 && worker->stop().signal != SIGINT) break;
    if (starts == kMostStarts) fail_interrupted();
    worker = std::make_unique<Worker>(compiler);
    outcome = exchange(*worker, request, reply, deadline);
  }
  switch (outcome) {
    case Transmission::kDone: break;
    case Transmission::kClosed:
      fail(KILN_COMPILE_FAILED,
           "the {} worker died ({}). If that repeats, the compiler cannot take this source or is short of "
           "memory: simplify the kernel, or try another release than {}",
           compiler.name, worker->stop().describe(kMostOutputShown), compiler.libraries.front().native());
    case Transmission::kTimedOut:
      fail(KILN_COMPILE_FAILED,
           "the {} worker was stopped after {} s; simplify the kernel, or raise KILN_COMPILE_TIMEOUT",
           compiler.name, seconds);
    case Transmission::kGarbled:
      fail(KILN_UNAVAILABLE, "{} is not from this release of Kiln; install it again",
           compiler.worker.native());
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(worker));
  return reply;
}

}  // namespace kiln::core
