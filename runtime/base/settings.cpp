#include "runtime/base/settings.hpp"

#include <cstdlib>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

Setting resolve(const char* variable, const char* option, std::string fallback) {
  if (option != nullptr) return {variable, option, "option"};
  if (std::string value = environment(variable); !value.empty())
    return {variable, std::move(value), "environment"};
  return {variable, std::move(fallback), "default"};
}

// The XDG Base Directory Specification has relative paths ignored.
std::string default_cache_dir() {
  if (const std::string base = environment("XDG_CACHE_HOME"); base.starts_with('/')) return base + "/kiln";
  const std::string home = environment("HOME");
  return home.starts_with('/') && home != "/" ? home + "/.cache/kiln" : "";
}

double to_seconds(const Setting& setting) {
  constexpr double kDay = 86400;
  const double seconds = parse_number<double>(setting.value).value_or(0);
  if (seconds > 0 && seconds <= kDay) return seconds;
  fail(KILN_INVALID_ARGUMENT, "{} is '{}'; give seconds, above 0 and up to {}", setting.variable,
       setting.value, kDay);
}

}  // namespace

std::string environment(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr ? value : "";
}

Settings::Settings(const kiln_runtime_options& options)
    : cache_dir(resolve("KILN_CACHE_DIR", options.cache_dir, default_cache_dir())),
      module_path(resolve("KILN_MODULE_PATH", options.module_path, "")),
      log(resolve("KILN_LOG", options.log, "warn")),
      nvrtc(resolve("KILN_NVRTC", options.nvrtc, "")),
      hiprtc(resolve("KILN_HIPRTC", options.hiprtc, "")),
      compile_timeout(resolve("KILN_COMPILE_TIMEOUT", options.compile_timeout, "300")),
      compile_timeout_seconds(to_seconds(compile_timeout)) {}

}  // namespace kiln::core
