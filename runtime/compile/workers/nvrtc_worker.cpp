// kiln-worker-nvrtc LIBRARY: compiles to cubins with that NVRTC. It needs no GPU and no driver.
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "runtime/base/files.hpp"
#include "runtime/base/shared_library.hpp"
#include "runtime/compile/workers/rtc_program.hpp"
#include "runtime/compile/workers/serve.hpp"
#include "runtime/compile/workers/staged_sources.hpp"

namespace kiln::core {
namespace {

class Nvrtc {
 public:
  explicit Nvrtc(const fs::path& library) : library_(library) {
    const SharedLibrary nvrtc = SharedLibrary::open(library, "NVRTC 12 or later", "check KILN_NVRTC");
#define KILN_RESOLVE(member, symbol, signature) nvrtc.resolve(#symbol, api_.member);
    KILN_NVRTC_FUNCTIONS(KILN_RESOLVE)
#undef KILN_RESOLVE
    int major = 0;
    int minor = 0;
    rtc::check(api_, api_.version(&major, &minor));
    version_ = fmt::format("{}.{}", major, minor);

    // NVRTC opens this by bare name, which finds it only on the library path, or already loaded.
    std::error_code ignored;
    const fs::path builtins =
        fs::canonical(library, ignored).parent_path() / ("libnvrtc-builtins.so." + version_);
    ::dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);

    has_own_cache_ = std::pair(major, minor) >= std::pair(12, 9);
  }

  CompileReply compile(CompileRequest request) const {
    check_architecture(target_in(request, "--gpu-architecture="));
    // That cache initialises the driver, and can lose the log.
    if (has_own_cache_) request.flags.insert(request.flags.begin(), "--no-cache");
    std::optional<StagedSources> staged;
    if (!request.folders.empty()) staged.emplace(request, StagedSources::Absolute::kInMemory);
    CompileReply reply = rtc::compile_program(api_, staged ? staged->request() : request);
    reply.compiler_version = version_;
    // The same source must give the same entry.
    for (std::size_t at = 0; (at = reply.log.find("ptxas info    : Compile time", at)) != std::string::npos;)
      reply.log.erase(at, std::min(reply.log.find('\n', at), reply.log.size()) - at + 1);
    return reply;
  }

 private:
  void check_architecture(const Target& target) const {
    int count = 0;
    rtc::check(api_, api_.count_architectures(&count));
    std::vector<int> supported(static_cast<std::size_t>(count));
    rtc::check(api_, api_.list_architectures(supported.data()));
    if (std::ranges::count(supported, target.sm) > 0) return;
    fail(KILN_UNAVAILABLE,
         "NVRTC {} ({}) cannot compile for {}, only for sm_{}; set KILN_NVRTC to a release that can",
         version_, library_.native(), target.name, fmt::join(supported, ", sm_"));
  }

  fs::path library_;
  rtc::NvrtcApi api_;
  std::string version_;
  bool has_own_cache_ = false;
};

}  // namespace
}  // namespace kiln::core

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::optional<kiln::core::Nvrtc> nvrtc;
  return kiln::core::serve([&](const kiln::core::CompileRequest& request) {
    return (nvrtc ? *nvrtc : nvrtc.emplace(argv[1])).compile(request);
  });
}
