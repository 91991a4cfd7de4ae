#undef _FORTIFY_SOURCE  // NOLINT(bugprone-reserved-identifier): it would define `open` too.

#include "runtime/compile/workers/touched_files.hpp"

#include <dlfcn.h>

#include <atomic>
#include <mutex>
#include <set>
#include <utility>

namespace kiln::core {
namespace {

std::atomic<bool> is_noting = false;
std::mutex noting;

std::vector<std::string>& noted() {
  static auto* const paths = new std::vector<std::string>;
  return *paths;
}

template <class Result, class... Arguments>
Result note_and_call(const char* function, const char* path, Arguments... arguments) {
  if (is_noting && path != nullptr) {
    const std::scoped_lock lock(noting);
    noted().emplace_back(path);
  }
  return reinterpret_cast<Result (*)(Arguments...)>(::dlsym(RTLD_NEXT, function))(arguments...);
}

}  // namespace

void start_noting_files() { is_noting = true; }

std::vector<std::string> stop_noting_files() {
  is_noting = false;
  const std::scoped_lock lock(noting);
  std::vector<std::string> paths = std::exchange(noted(), {});
  std::set<std::string> seen;
  std::erase_if(paths, [&](const std::string& path) { return !seen.insert(path).second; });
  return paths;
}

// Their C++ names differ, since the C library's headers may have declared the real ones with other types.
#define KILN_NOTES(function, Result, parameters, ...)                                        \
  __attribute__((visibility("default"))) Result noting_##function parameters asm(#function); \
  Result noting_##function parameters { return note_and_call<Result>(#function, path, __VA_ARGS__); }

// NOLINTBEGIN(misc-use-internal-linkage,bugprone-reserved-identifier,readability-identifier-naming)
KILN_NOTES(open, int, (const char* path, int flags, unsigned mode), path, flags, mode)
KILN_NOTES(open64, int, (const char* path, int flags, unsigned mode), path, flags, mode)
KILN_NOTES(fopen, void*, (const char* path, const char* mode), path, mode)
KILN_NOTES(fopen64, void*, (const char* path, const char* mode), path, mode)
KILN_NOTES(stat, int, (const char* path, void* status), path, status)
KILN_NOTES(stat64, int, (const char* path, void* status), path, status)
// Libraries that were built for a glibc before 2.33 call these for `stat`.
__attribute__((visibility("default"))) int noting_old_stat(int version, const char* path,
                                                           void* status) asm("__xstat");
__attribute__((visibility("default"))) int noting_old_stat64(int version, const char* path,
                                                             void* status) asm("__xstat64");
int noting_old_stat(int /*version*/, const char* path, void* status) { return noting_stat(path, status); }
int noting_old_stat64(int /*version*/, const char* path, void* status) { return noting_stat64(path, status); }
// NOLINTEND(misc-use-internal-linkage,bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace kiln::core
