#include "runtime/base/settings.hpp"

#include <cstdlib>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"

namespace kiln::core {
namespace {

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

Jit jit_mode_in(const Setting& setting) {
  const std::string word = lower_case(trimmed(setting.value));
  if (word == "on" || word == "1" || word == "true" || word == "yes") return Jit::kOn;
  if (word == "off" || word == "0" || word == "false" || word == "no") return Jit::kOff;
  if (word == "background") return Jit::kBackground;
  fail(KILN_INVALID_ARGUMENT, "{} is '{}'; give on, off or background", setting.variable, setting.value);
}

Debugging debugging_in(const Setting& setting) {
  Debugging debugging;
  for (const std::string& piece : split(lower_case(setting.value), ',')) {
    const std::string_view word = trimmed(piece);
    if (word == "off") continue;
    if (word != "lines" && word != "full" && word != "bounds")
      fail(KILN_INVALID_ARGUMENT, "{} is '{}'; give lines, full, bounds or off", setting.variable,
           setting.value);
    debugging = {true, debugging.full || word == "full", debugging.bounds || word == "bounds"};
  }
  return debugging;
}

}  // namespace

std::string environment(const char* variable) {
  const char* value = secure_getenv(variable);
  return value != nullptr ? value : "";
}

Setting resolve(const char* variable, const char* option, std::string fallback) {
  if (option != nullptr) return {variable, option, "option"};
  if (std::string value = environment(variable); !value.empty())
    return {variable, std::move(value), "environment"};
  return {variable, std::move(fallback), "default"};
}

Settings::Settings(const kiln_runtime_options& options)
    : cache_dir(resolve("KILN_CACHE_DIR", options.cache_dir, default_cache_dir())),
      cache_max_size(resolve("KILN_CACHE_MAX_SIZE", options.cache_max_size, "5G")),
      module_path(resolve("KILN_MODULE_PATH", options.module_path, "")),
      bundles(resolve("KILN_BUNDLES", options.bundles, "")),
      tuned(resolve("KILN_TUNED", options.tuned, "")),
      jit(resolve("KILN_JIT", options.jit, "on")),
      record(resolve("KILN_RECORD", options.record, "")),
      nvrtc(resolve("KILN_NVRTC", options.nvrtc, "")),
      hiprtc(resolve("KILN_HIPRTC", options.hiprtc, "")),
      compile_timeout(resolve("KILN_COMPILE_TIMEOUT", options.compile_timeout, "300")),
      lock_timeout(resolve("KILN_LOCK_TIMEOUT", options.lock_timeout, "30")),
      log(resolve("KILN_LOG", options.log, "warn")),
      read_only_caches(resolve("KILN_READ_ONLY_CACHES", options.read_only_caches, "")),
      remote_timeout(resolve("KILN_REMOTE_TIMEOUT", options.remote_timeout, "2")),
      debug(resolve("KILN_DEBUG", options.debug, "off")),
      cache_max_bytes(parse_size(cache_max_size.value, cache_max_size.variable)),
      jit_mode(jit_mode_in(jit)),
      compile_timeout_seconds(to_seconds(compile_timeout)),
      lock_timeout_seconds(to_seconds(lock_timeout)),
      remote_timeout_seconds(to_seconds(remote_timeout)),
      debugging(debugging_in(debug)) {}

Settings Settings::changed_by(const kiln_runtime_options& options) const {
  Settings changed = *this;
  for (const auto& [setting, option] : {std::pair(&changed.bundles, options.bundles),
                                        {&changed.tuned, options.tuned},
                                        {&changed.jit, options.jit},
                                        {&changed.record, options.record}}) {
    if (option != nullptr) *setting = {setting->variable, option, "option"};
  }
  changed.jit_mode = jit_mode_in(changed.jit);
  return changed;
}

}  // namespace kiln::core
