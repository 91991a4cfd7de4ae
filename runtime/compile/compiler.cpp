#include "runtime/compile/compiler.hpp"

#include <unistd.h>

#include <array>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

fs::path private_folder() { return install_prefix() / "libexec/kiln"; }

bool is_readable(const std::string& path) { return ::access(path.c_str(), R_OK) == 0; }

// An ELF file begins with its build ID and segment sizes, and ends with every section's size. Hashing all of
// its hundred megabytes would take far longer than loading a kernel.
Digest identity_of(const fs::path& library) {
  const std::optional<InputFile> file = InputFile::open(library);
  if (!file) fail(KILN_UNAVAILABLE, "the compiler library {} does not exist", library.native());
  const std::size_t edge = std::min<std::size_t>(file->size(), 4096);
  return FieldHasher()
      .add(std::to_string(file->size()))
      .add(file->read(0, edge))
      .add(file->read(file->size() - edge, edge))
      .digest();
}

// The loader's cache holds each library's full path as a C string.
std::string find_in_loader_cache(const std::string& file_name) {
  constexpr std::size_t kLimit = std::size_t{64} << 20;
  const std::string cache = read_file("/etc/ld.so.cache", kLimit).value_or("");
  const std::size_t name = cache.find('/' + file_name + '\0');
  return name == std::string::npos ? "" : cache.c_str() + cache.rfind('\0', name) + 1;
}

fs::path find_nvrtc(const Settings& settings, int driver_major) {
  if (!settings.nvrtc.value.empty()) {
    if (is_readable(settings.nvrtc.value)) return fs::absolute(settings.nvrtc.value);
    fail(KILN_UNAVAILABLE,
         "KILN_NVRTC is {}, which cannot be read; set it to the path of libnvrtc.so, or unset it",
         settings.nvrtc.value);
  }
  std::vector<std::string> folders = split(environment("LD_LIBRARY_PATH"), ':');
  for (const std::string& root :
       {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (!root.empty()) folders.insert(folders.end(), {root + "/lib64", root + "/lib"});
  }
  folders.push_back(private_folder() / "nvrtc");

  constexpr int kOldestMajor = 12;
  constexpr int kNewestKnownMajor = 13;
  const int newest = driver_major != 0 ? driver_major : kNewestKnownMajor;
  for (int major = newest; major >= kOldestMajor; --major) {
    const std::string name = fmt::format("libnvrtc.so.{}", major);
    for (const std::string& folder : folders) {
      if (const std::string path = fmt::format("{}/{}", folder, name); is_readable(path))
        return fs::absolute(path);
    }
    if (const std::string path = find_in_loader_cache(name); is_readable(path)) return path;
  }
  fail(KILN_UNAVAILABLE,
       "found no NVRTC from release {} to {}, in {} or the system's libraries; install the CUDA toolkit or "
       "the Python "
       "package nvidia-cuda-nvrtc, and set KILN_NVRTC to its libnvrtc.so",
       kOldestMajor, newest, join(folders));
}

fs::path find_clang(const Settings& /*settings*/, int /*driver_major*/) {
  constexpr std::string_view kLibrary = KILN_CLANG_LIBRARY;
  if (kLibrary.empty()) {
    fail(KILN_UNAVAILABLE,
         "this Kiln was built without the CPU's compiler; install LLVM 19 and build with -DKILN_LLVM=ON");
  }
  if (!is_readable(std::string(kLibrary)))
    fail(KILN_UNAVAILABLE, "{} is missing; install Clang 19", kLibrary);
  return kLibrary;
}

std::vector<std::string> nvrtc_flags(const TranslationUnit& unit) {
  std::vector<std::string> flags{"--gpu-architecture=" + unit.target.name, "--std=c++20",
                                 "--device-as-default-execution-space", "--no-source-include",
                                 "--ptxas-options=-v"};
  if (unit.options.max_registers > 0)
    flags.push_back(fmt::format("--maxrregcount={}", unit.options.max_registers));
  if (unit.options.fast_math) flags.emplace_back("--use_fast_math");
  return flags;
}

// For the architecture's baseline, so that hosts can share a cache. The CPU has no use for the unit's
// options.
std::vector<std::string> clang_flags(const TranslationUnit& /*unit*/) {
  return {std::string("--target=") + KILN_HOST_TRIPLE, "-std=c++20", "-O2", "-fPIC", "-nostdinc",
          "-fno-exceptions", "-fno-rtti", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno",
          "-fvisibility=hidden", "-fdata-sections",
          // What would otherwise kill the process: a division that traps, and more locals than a GPU thread
          // may have.
          "-fsanitize=integer-divide-by-zero", "-fsanitize-minimal-runtime", "-fno-sanitize-recover=all",
          "-Wframe-larger-than=524288", "-Werror=frame-larger-than"};
}

struct Toolchain {
  std::string_view name;
  fs::path (*find_library)(const Settings&, int driver_major);
  std::vector<std::string> (*flags)(const TranslationUnit&);
};

// In Backend's order.
constexpr std::array<Toolchain, 2> kToolchains{
    {{"llvm", find_clang, clang_flags}, {"nvrtc", find_nvrtc, nvrtc_flags}}};

const Toolchain& toolchain_of(Backend backend) { return kToolchains[static_cast<std::size_t>(backend)]; }

}  // namespace

std::string_view compiler_name(Backend backend) { return toolchain_of(backend).name; }

Compiler find_compiler(Backend backend, const Settings& settings, int driver_major) {
  const Toolchain& toolchain = toolchain_of(backend);
  const fs::path library = toolchain.find_library(settings, driver_major);
  return {toolchain.name, private_folder() / fmt::format("kiln-worker-{}", toolchain.name), library,
          identity_of(library)};
}

std::vector<std::string> compiler_flags(const TranslationUnit& unit) {
  return toolchain_of(unit.target.backend).flags(unit);
}

}  // namespace kiln::core
