#include "runtime/compile/compiler.hpp"

#include <array>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/compile/libraries.hpp"

namespace kiln::core {
namespace {

// An ELF file begins with its build ID and segment sizes, and ends with every section's size. Hashing all of
// its hundred megabytes would take far longer than loading a kernel.
Digest identity_of(const Libraries& libraries) {
  FieldHasher hasher;
  for (const fs::path& library : libraries) {
    const std::optional<InputFile> file = InputFile::open(library);
    if (!file) fail(KILN_UNAVAILABLE, "the compiler library {} does not exist", library.native());
    const std::size_t edge = std::min<std::size_t>(file->size(), 4096);
    hasher.add(std::to_string(file->size()))
        .add(file->read(0, edge))
        .add(file->read(file->size() - edge, edge));
  }
  return hasher.digest();
}

std::vector<std::string> nvrtc_flags(const TranslationUnit& unit) {
  std::vector<std::string> flags{"--gpu-architecture=" + unit.target.name, "--std=c++20",
                                 "--device-as-default-execution-space", "--ptxas-options=-v"};
  if (!unit.options.reads_files) flags.insert(flags.end() - 1, "--no-source-include");
  if (const Debugging& debugging = unit.options.debugging; debugging.lines)
    flags.emplace_back(debugging.full ? "--device-debug" : "--generate-line-info");
  if (unit.options.max_registers > 0)
    flags.push_back(fmt::format("--maxrregcount={}", unit.options.max_registers));
  if (unit.options.fast_math) flags.emplace_back("--use_fast_math");
  return flags;
}

// hipRTC's own header takes ten times as long as a small kernel. Without a fixed compilation unit ID the
// output differs from run to run. Both ROCm 6 and 7 load code objects of version 5, whose hidden arguments
// the device library reads.
std::vector<std::string> hiprtc_flags(const TranslationUnit& unit) {
  std::vector<std::string> flags{"--offload-arch=" + unit.target.name,
                                 "--hiprtc-no-builtin-header",
                                 "-cuid=0",
                                 "-mcode-object-version=5",
                                 "-std=c++20",
                                 "-O3",
                                 "-nostdinc",
                                 "-fno-strict-aliasing"};
  if (unit.options.debugging.lines) flags.emplace_back("-gline-tables-only");
  if (unit.options.debugging.full) flags.insert(flags.end(), {"-g", "-O1"});
  // A kernel with no launch bounds would else have only the registers that a block of 1024 leaves it.
  flags.push_back(fmt::format("--gpu-max-threads-per-block={}", unit.options.max_threads));
  if (unit.options.max_registers > 0)
    flags.push_back(fmt::format("-DKILN_MAX_REGISTERS={}", unit.options.max_registers));
  // What NVRTC's fast math allows. Clang's would also assume that nothing is infinite or NaN.
  if (unit.options.fast_math) {
    flags.insert(flags.end(),
                 {"-fgpu-flush-denormals-to-zero", "-fno-hip-fp32-correctly-rounded-divide-sqrt"});
  }
  return flags;
}

// For the architecture's baseline, so that hosts can share a cache.
std::vector<std::string> clang_flags(const TranslationUnit& unit) {
  std::vector<std::string> flags{
      std::string("--target=") + KILN_HOST_TRIPLE, "-std=c++20", "-O2", "-fPIC", "-nostdinc",
      "-fno-exceptions", "-fno-rtti", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno",
      "-fvisibility=hidden", "-fdata-sections",
      // What would otherwise kill the process: a division that traps, and more locals than a GPU thread
      // may have.
      "-fsanitize=integer-divide-by-zero", "-fsanitize-minimal-runtime", "-fno-sanitize-recover=all",
      "-Wframe-larger-than=524288", "-Werror=frame-larger-than"};
  const auto& [lines, full, bounds] = unit.options.debugging;
  if (lines) flags.emplace_back("-gline-tables-only");
  if (full) flags.insert(flags.end(), {"-g", "-O0"});
  if (bounds) flags.emplace_back("-DKILN_CHECKS_BOUNDS");
  return flags;
}

struct Toolchain {
  std::string_view name;
  Libraries (*find)(const Settings&, int driver_major);
  std::vector<std::string> (*flags)(const TranslationUnit&);
  bool works_in_files = false;
};

// In Backend's order.
constexpr std::array<Toolchain, 3> kToolchains{{{"llvm", find_clang, clang_flags},
                                                {"nvrtc", find_nvrtc, nvrtc_flags},
                                                {"hiprtc", find_hiprtc, hiprtc_flags, true}}};

const Toolchain& toolchain_of(Backend backend) { return kToolchains[static_cast<std::size_t>(backend)]; }

}  // namespace

std::string_view compiler_name(Backend backend) { return toolchain_of(backend).name; }

Compiler find_compiler(Backend backend, const Settings& settings, int driver_major) {
  const Toolchain& toolchain = toolchain_of(backend);
  Libraries libraries = toolchain.find(settings, driver_major);
  const Digest identity = identity_of(libraries);
  std::vector<std::string> headers = vendor_header_folders(backend, libraries.front());
  return {toolchain.name,           private_folder() / fmt::format("kiln-worker-{}", toolchain.name),
          std::move(libraries),     identity,
          toolchain.works_in_files, std::move(headers)};
}

std::vector<std::string> names_to_look_up(const TranslationUnit& unit) {
  std::vector<std::string> names;
  for (const std::string& entry : unit.entries) {
    if (!is_identifier(entry) && std::ranges::count(names, entry) == 0) names.push_back(entry);
  }
  return names;
}

std::vector<std::string> compiler_flags(const TranslationUnit& unit) {
  std::vector<std::string> flags = toolchain_of(unit.target.backend).flags(unit);
  flags.insert(flags.end(), unit.options.flags.begin(), unit.options.flags.end());
  return flags;
}

}  // namespace kiln::core
