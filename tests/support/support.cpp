#include "tests/support/support.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "runtime/base/error.hpp"
#include "runtime/compile/compiler.hpp"

namespace kiln::test {
namespace {

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

}  // namespace

fs::path build_dir() { return core::install_prefix(); }
fs::path source_dir() { return fs::canonical(build_dir() / KILN_SOURCE_FROM_BUILD); }
std::string shared_cache() { return build_dir() / "tests/kernel-cache"; }

bool can_compile_for(const std::string& target) {
  try {
    core::find_compiler(core::Target::parse(target).backend, core::Settings());
    return true;
  } catch (const core::Error&) {
    return false;
  }
}

const fs::path& scratch_dir() {
  static const core::TemporaryFolder folder(fs::temp_directory_path(), "kiln-test-");
  return folder.path();
}

std::string TempDir::write(const std::string& name, const std::string& contents) const {
  const fs::path path = folder_.path() / name;
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << contents;
  return path;
}

std::string contents_of(const fs::path& path) {
  std::optional<std::string> contents = core::read_file(path, SIZE_MAX);
  if (!contents) throw std::runtime_error("there is no file " + path.native());
  return std::move(*contents);
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  const std::size_t position = text.find(from);
  if (position == std::string::npos) throw std::runtime_error("the text has no " + from);
  return text.replace(position, from.size(), to);
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return {};
}

Outcome run_program(const std::vector<std::string>& argv, const Environment& changes) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (!changes.contains(variable.substr(0, variable.find('=')))) variables.push_back(variable);
  }
  for (const auto& [name, value] : changes) variables.push_back(fmt::format("{}={}", name, value));

  const core::FileDescriptor out = core::memory_file();
  const core::FileDescriptor err = core::memory_file();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, out.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, err.get(), STDERR_FILENO);
  std::vector<std::string> arguments = argv;
  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, argv[0].c_str(), &actions, nullptr, c_strings(arguments).data(),
                                   c_strings(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot run " + argv[0]);
  int status = 0;
  ::waitpid(pid, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), contents_of(core::path_of(out)),
          contents_of(core::path_of(err))};
}

const char* const kScaleConfig = R"json({
  "schema": 1,
  "name": "scale",
  "types": {"T": ["f32", "f16", "bf16"]},
  "args": [
    {"name": "x", "in": "T[N]"},
    {"name": "y", "out": "T[N]"},
    {"name": "a", "scalar": "f32", "default": 2.0}
  ],
  "variants": [
    {
      "name": "portable",
      "source": "scale.cu",
      "entry": "scale",
      "pass": ["x", "y", "a", "N"],
      "tune": {"THREADS": {"values": [64, 128, 256], "default": 128}},
      "launch": {"grid": ["cdiv(N, THREADS)"], "block": ["THREADS"]}
    }
  ],
  "cases": [{"T": ["f32", "bf16"], "N": [1000]}]
})json";

const char* const kScaleSource = R"(#include "offset.h"

extern "C" __global__ void scale(const T* x, T* y, float a, long long n) {
  const long long i = static_cast<long long>(blockIdx.x) * THREADS + threadIdx.x;
  if (i < n) y[i] = T(a * float(x[i]) + kOffset);
}
)";

const char* const kScaleHeader = "#pragma once\nconstexpr float kOffset = 1.0f;\n";

void write_scale_module(const TempDir& folder) {
  folder.write("scale.json", kScaleConfig);
  folder.write("scale.cu", kScaleSource);
  folder.write("offset.h", kScaleHeader);
}

}  // namespace kiln::test
