#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "runtime/base/process.hpp"

namespace kiln::test {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Found from the running program, so that a checkout can be moved with its build.
fs::path build_dir();
fs::path source_dir();

// Files that are too large for the repository, in the folder that KILN_REFERENCE_DATA names.
bool has_reference_data();
fs::path reference_data(const fs::path& within);
std::vector<fs::path> golden_files(const std::string& subject);

// A cache that all tests of this build share, so that they compile each kernel once.
std::string shared_cache();

// Whether that target's compiler is installed.
bool can_compile_for(const std::string& target);

// Holds this process's TempDirs.
const fs::path& scratch_dir();

class TempDir {
 public:
  const fs::path& path() const { return folder_.path(); }
  std::string operator/(const std::string& name) const { return path() / name; }

  // Makes folders as needed, and returns the file's path.
  std::string write(const std::string& name, const std::string& contents) const;

 private:
  // Every test's paths have a space, a quote, a dollar sign and a letter outside ASCII in them.
  core::TemporaryFolder folder_{scratch_dir(), "kiln 'é$-"};
};

std::string contents_of(const fs::path& path);

// The text with its first `from` replaced; the test fails if there is none.
std::string replaced(std::string text, const std::string& from, const std::string& to);

// ASCII text, as Windows saves it.
std::string as_utf16(std::string_view text);

// The message that the action throws; the test fails if it does not.
std::string error_of(const std::function<void()>& action);

// Matches a string that holds all the pieces.
template <class... Pieces>
auto mentions(const Pieces&... pieces) {
  return AllOf(HasSubstr(pieces)...);
}

using core::Environment;
// On a busy machine, any call that compiles may warn that it was slow.
std::string without_slow_calls(std::string log);

using Outcome = core::Process::Outcome;

inline Outcome run_program(const std::vector<std::string>& argv, const Environment& changes = {}) {
  return core::Process(argv, changes).wait();
}

// A module that computes y = a * x + kOffset, with kOffset in offset.h.
extern const char* const kScaleConfig;
extern const char* const kScaleSource;
extern const char* const kScaleHeader;
void write_scale_module(const TempDir& folder);

}  // namespace kiln::test

#define KILN_NEEDS_COMPILER_FOR(target)       \
  if (!::kiln::test::can_compile_for(target)) \
  GTEST_SKIP() << "the compiler for " << (target) << " is not installed"
#define KILN_NEEDS_REFERENCE_DATA() \
  if (!::kiln::test::has_reference_data()) GTEST_SKIP() << "KILN_REFERENCE_DATA is not set"
#define KILN_NEEDS_CPU_COMPILER() KILN_NEEDS_COMPILER_FOR("cpu")
#define KILN_NEEDS_NVRTC() KILN_NEEDS_COMPILER_FOR("sm_90")
#define KILN_NEEDS_HIPRTC() KILN_NEEDS_COMPILER_FOR("gfx942")
