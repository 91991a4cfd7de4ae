#include "runtime/base/process.hpp"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

}  // namespace

Process::StartError::StartError(const std::string& program, int number)
    : Error(KILN_UNAVAILABLE, fmt::format("cannot run {}: {}", program, describe_errno(number))),
      number(number) {}

std::string Process::Outcome::describe(std::size_t most_shown) const {
  const std::string printed(trimmed(out + err));
  return (signal != 0 ? fmt::format("signal {}, {}", signal, ::strsignal(signal))
                      : fmt::format("exit status {}", status)) +
         (printed.empty() ? "" : "; it printed: ") +
         printed.substr(printed.size() - std::min(printed.size(), most_shown));
}

Process::Process(std::vector<std::string> argv, const Environment& changes, Input input) {
  std::array ends{-1, -1};
  if (input == Input::kSocket && ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw StartError(argv[0], errno);
  socket_ = FileDescriptor(ends[0]);
  start(std::move(argv), changes, FileDescriptor(ends[1]));
}

Process::Process(std::vector<std::string> argv, const Environment& changes, const FileDescriptor& input) {
  start(std::move(argv), changes, input);
}

void Process::start(std::vector<std::string> argv, const Environment& changes, const FileDescriptor& input) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (!changes.contains(variable.substr(0, variable.find('=')))) variables.push_back(variable);
  }
  for (const auto& [name, value] : changes) variables.push_back(fmt::format("{}={}", name, value));

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (input) posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, out_.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, err_.get(), STDERR_FILENO);
  const int error = ::posix_spawnp(&id_, argv[0].c_str(), &actions, nullptr, c_strings(argv).data(),
                                   c_strings(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw StartError(argv[0], error);
}

void Process::reap(bool kills) {
  const pid_t id = std::exchange(id_, 0);
  if (id == 0 || !is_own_child()) return;
  rusage usage{};
  // Asking first keeps the signal from a stranger, if the host program has reaped this child and its id is
  // reused.
  if (::wait4(id, &status_, WNOHANG, &usage) == 0) {
    if (kills) ::kill(id, SIGKILL);
    while (::wait4(id, &status_, 0, &usage) < 0 && errno == EINTR) {
    }
  }
  peak_bytes_ = static_cast<std::uint64_t>(usage.ru_maxrss) * 1024;
}

Process::Outcome Process::finish(bool kills) {
  reap(kills);
  const int signal = WIFSIGNALED(status_) ? WTERMSIG(status_) : 0;
  return {signal != 0 ? 128 + signal : WEXITSTATUS(status_), signal,
          read_file(path_of(out_), SIZE_MAX).value_or(""), read_file(path_of(err_), SIZE_MAX).value_or(""),
          peak_bytes_};
}

}  // namespace kiln::core
