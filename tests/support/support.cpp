#include "tests/support/support.hpp"

#include <cerrno>
#include <fstream>

#include "runtime/base/error.hpp"
#include "runtime/compile/compiler.hpp"

namespace kiln::test {

fs::path build_dir() { return core::install_prefix(); }
fs::path source_dir() { return fs::canonical(build_dir() / KILN_SOURCE_FROM_BUILD); }
bool has_reference_data() { return std::getenv("KILN_REFERENCE_DATA") != nullptr; }

fs::path reference_data(const fs::path& within) {
  const char* folder = std::getenv("KILN_REFERENCE_DATA");
  return (folder != nullptr ? folder : "") / within;
}

std::vector<fs::path> golden_files(const std::string& subject) {
  std::vector<fs::path> files(fs::directory_iterator(reference_data("golden") / subject), {});
  EXPECT_GE(files.size(), 6);
  return files;
}

// The stand-in drivers search the whole cache for a binary's source, so their programs have a small one of
// their own.
std::string shared_cache() {
  const bool has_stand_ins = std::string_view(program_invocation_short_name).ends_with("driver");
  return build_dir() / "tests/kernel-cache" / (has_stand_ins ? "drivers" : "real");
}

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

std::string as_utf16(std::string_view text) {
  std::string wide = "\xff\xfe";
  for (const char c : text) wide += {c, '\0'};
  return wide;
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

std::string without_slow_calls(std::string log) {
  for (std::size_t at = 0; (at = log.find("kiln: warning: a call of ", at)) != std::string::npos;) {
    const std::size_t length = std::min(log.find('\n', at), log.size()) + 1 - at;
    if (log.substr(at, length).find(" s for its kernel") != std::string::npos) {
      log.erase(at, length);
    } else {
      at += length;
    }
  }
  return log;
}

}  // namespace kiln::test
