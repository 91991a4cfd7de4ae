#include "tools/common/process.hpp"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

int reap(int process, rusage* usage = nullptr) {
  int status = 0;
  while (::wait4(process, &status, 0, usage) < 0 && errno == EINTR) {
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace

Process::Process(std::vector<std::string> argv, const Environment& changes, const FileDescriptor& input) {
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
  if (error != 0) fail(KILN_UNAVAILABLE, "cannot run {}: {}", argv[0], describe_errno(error));
}

Process::~Process() {
  if (id_ == 0) return;
  ::kill(id_, SIGKILL);
  reap(id_);
}

Process::Outcome Process::wait() {
  rusage usage{};
  const int status = reap(std::exchange(id_, 0), &usage);
  return {status, read_file(path_of(out_), SIZE_MAX).value_or(""),
          read_file(path_of(err_), SIZE_MAX).value_or(""),
          static_cast<std::uint64_t>(usage.ru_maxrss) * 1024};
}

}  // namespace kiln::core
