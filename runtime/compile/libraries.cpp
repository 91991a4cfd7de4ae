#include "runtime/compile/libraries.hpp"

#include <unistd.h>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

bool is_readable(const std::string& path) { return ::access(path.c_str(), R_OK) == 0; }

// The loader's cache holds each library's full path as a C string.
std::string find_in_loader_cache(const std::string& file_name) {
  constexpr std::size_t kLimit = std::size_t{64} << 20;
  const std::string cache = read_file("/etc/ld.so.cache", kLimit).value_or("");
  const std::size_t name = cache.find('/' + file_name + '\0');
  return name == std::string::npos ? "" : cache.c_str() + cache.rfind('\0', name) + 1;
}

struct Search {
  std::string_view stem;  // "nvrtc", of libnvrtc.so.N
  const Setting& setting;
  std::vector<std::string> toolkits;
  int oldest_major;
  int newest_major;
  std::string_view how_to_install;

  fs::path run() const {
    if (!setting.value.empty()) {
      if (is_readable(setting.value) && !fs::is_directory(setting.value)) return fs::absolute(setting.value);
      fail(KILN_UNAVAILABLE,
           "{} is {}, which cannot be read as a file; set it to the path of lib{}.so, or unset it",
           setting.variable, setting.value, stem);
    }
    std::vector<std::string> folders = split(environment("LD_LIBRARY_PATH"), ':');
    for (const std::string& root : toolkits) {
      if (!root.empty()) folders.insert(folders.end(), {root + "/lib64", root + "/lib"});
    }
    folders.push_back(private_folder() / stem);
    for (int major = newest_major; major >= oldest_major; --major) {
      const std::string name = fmt::format("lib{}.so.{}", stem, major);
      for (const std::string& folder : folders) {
        if (const std::string path = fmt::format("{}/{}", folder, name); is_readable(path))
          return fs::absolute(path);
      }
      if (std::string path = find_in_loader_cache(name); is_readable(path)) return path;
    }
    fail(KILN_UNAVAILABLE,
         "found no lib{0}.so from release {1} to {2}, in {3} or the system's libraries; install {4}, and set "
         "{5} to its lib{0}.so",
         stem, oldest_major, newest_major, join(folders), how_to_install, setting.variable);
  }
};

}  // namespace

fs::path private_folder() { return install_prefix() / "libexec/kiln"; }

Libraries find_clang(const Settings& /*settings*/, int /*driver_major*/) {
  constexpr std::string_view kLibrary = KILN_CLANG_LIBRARY;
  if (kLibrary.empty()) {
    fail(KILN_UNAVAILABLE,
         "this Kiln was built without the CPU's compiler; install LLVM 19 and build with -DKILN_LLVM=ON");
  }
  if (!is_readable(std::string(kLibrary)))
    fail(KILN_UNAVAILABLE, "{} is missing; install Clang 19", kLibrary);
  return {kLibrary};
}

Libraries find_nvrtc(const Settings& settings, int driver_major) {
  // Installed with pip, Kiln has NVIDIA's wheels beside it.
  const fs::path wheels = install_prefix().parent_path() / "nvidia";
  return {Search{
      .stem = "nvrtc",
      .setting = settings.nvrtc,
      .toolkits = {environment("CUDA_HOME"), environment("CUDA_PATH"), "/usr/local/cuda", wheels / "cu13",
                   wheels / "cuda_nvrtc"},
      .oldest_major = 12,
      .newest_major = driver_major != 0 ? driver_major : 13,
      .how_to_install =
          driver_major == 12
              ? "CUDA 12's toolkit or the Python package nvidia-cuda-nvrtc-cu12 (release 13 needs driver 580)"
              : "the CUDA toolkit or the Python package nvidia-cuda-nvrtc"}
              .run()};
}

// The installation that has the compiler comes first, since its headers are of the same release.
std::vector<std::string> vendor_header_folders(Backend backend, const fs::path& library) {
  if (backend == Backend::kCpu) return {};
  const bool is_cuda = backend == Backend::kCuda;
  std::error_code ignored;
  const fs::path own = fs::canonical(library, ignored).parent_path().parent_path();
  // NVIDIA's wheels for CUDA 12 each have a folder of their own.
  if (const fs::path wheels = own.parent_path();
      own.filename() == "cuda_nvrtc" && fs::exists(wheels / "cuda_runtime/include", ignored))
    return {wheels / "cuda_runtime/include", wheels / "cuda_cccl/include", wheels / "cuda_nvcc/include"};
  const std::array<fs::path, 4> roots{own, environment(is_cuda ? "CUDA_HOME" : "ROCM_PATH"),
                                      environment(is_cuda ? "CUDA_PATH" : "HIP_PATH"),
                                      is_cuda ? "/usr/local/cuda" : "/opt/rocm"};
  const auto* found = std::ranges::find_if(roots, [&](const fs::path& root) {
    return !root.empty() &&
           fs::exists(root / (is_cuda ? "include/cuda_fp16.h" : "include/hip/hip_fp16.h"), ignored);
  });
  const fs::path include = fs::absolute(found != roots.end() ? *found : own) / "include";
  return is_cuda ? std::vector<std::string>{include, include / "cccl"} : std::vector<std::string>{include};
}

// hipRTC is a thin layer: the compiler is in Comgr, which distributions package and update apart from it.
Libraries find_hiprtc(const Settings& settings, int /*driver_major*/) {
  const fs::path hiprtc = Search{.stem = "hiprtc",
                                 .setting = settings.hiprtc,
                                 .toolkits = {environment("ROCM_PATH"), environment("HIP_PATH"), "/opt/rocm"},
                                 .oldest_major = 6,
                                 .newest_major = 7,
                                 .how_to_install = "ROCm or the conda package hip-runtime-amd"}
                              .run();
  std::error_code ignored;
  const fs::path folder = fs::canonical(hiprtc, ignored).parent_path();
  for (const char* name : {"libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"}) {
    if (is_readable(folder / name)) return {hiprtc, folder / name};
  }
  return {hiprtc};
}

}  // namespace kiln::core
