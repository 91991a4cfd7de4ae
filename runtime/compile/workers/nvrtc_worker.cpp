// kiln-worker-nvrtc LIBRARY: compiles to cubins with that NVRTC. It needs no GPU and no driver.
#include <dlfcn.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/compile/workers/nvrtc_api.hpp"
#include "runtime/compile/workers/serve.hpp"

namespace kiln::core {
namespace {

class Nvrtc {
 public:
  explicit Nvrtc(const fs::path& library) : library_(library) {
    void* handle = ::dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle == nullptr) fail(KILN_UNAVAILABLE, "cannot load NVRTC: {}; check KILN_NVRTC", ::dlerror());
#define KILN_RESOLVE(member, symbol, signature) resolve(handle, #symbol, api_.member);
    KILN_NVRTC_FUNCTIONS(KILN_RESOLVE)
#undef KILN_RESOLVE
    int major = 0;
    int minor = 0;
    check(api_.version(&major, &minor));
    version_ = fmt::format("{}.{}", major, minor);

    // NVRTC opens this by bare name, which finds it only on the library path, or already loaded.
    std::error_code ignored;
    const fs::path builtins =
        fs::canonical(library, ignored).parent_path() / ("libnvrtc-builtins.so." + version_);
    ::dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);

    // NVRTC's own cache initialises the driver, and can lose the log.
    if (std::pair(major, minor) >= std::pair(12, 9)) own_flags_.push_back("--no-cache");
  }

  CompileReply compile(const CompileRequest& request) const {
    check_architecture(request.flags);
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const SourceFile& header : request.headers) {
      names.push_back(header.name.c_str());
      texts.push_back(header.text.c_str());
    }
    std::vector<const char*> flags = own_flags_;
    for (const std::string& flag : request.flags) flags.push_back(flag.c_str());

    nvrtc::Program program = nullptr;
    check(api_.create(&program, request.source.c_str(), "kiln-prelude", static_cast<int>(names.size()),
                      texts.data(), names.data()));
    const nvrtc::Result result = api_.compile(program, static_cast<int>(flags.size()), flags.data());
    CompileReply reply{.status = KILN_OK,
                       .binary = {},
                       .log = fetch(program, api_.log_size, api_.log),
                       .compiler_version = version_};
    if (reply.log.ends_with('\0')) reply.log.pop_back();
    if (result == nvrtc::kSuccess) {
      reply.binary = fetch(program, api_.cubin_size, api_.cubin);
    } else {
      reply.status = KILN_COMPILE_FAILED;
      if (reply.log.empty()) reply.log = api_.error_string(result);
    }
    api_.destroy(&program);
    return reply;
  }

 private:
  template <class Function>
  void resolve(void* handle, const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(::dlsym(handle, symbol));
    if (function == nullptr) {
      fail(KILN_UNAVAILABLE, "{} has no {}, so it is not NVRTC 12 or later; check KILN_NVRTC",
           library_.native(), symbol);
    }
  }

  void check(nvrtc::Result result) const {
    if (result != nvrtc::kSuccess) fail(KILN_COMPILE_FAILED, "NVRTC failed: {}", api_.error_string(result));
  }

  template <class GetSize, class Get>
  std::string fetch(nvrtc::Program program, GetSize get_size, Get get) const {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) check(get(program, bytes.data()));
    return bytes;
  }

  void check_architecture(const std::vector<std::string>& flags) const {
    int count = 0;
    check(api_.count_architectures(&count));
    std::vector<int> supported(static_cast<std::size_t>(count));
    check(api_.list_architectures(supported.data()));
    constexpr std::string_view kFlag = "--gpu-architecture=";
    for (const std::string& flag : flags) {
      if (!flag.starts_with(kFlag)) continue;
      const Target target = Target::parse(flag.substr(kFlag.size()));
      if (std::ranges::count(supported, target.sm) > 0) continue;
      fail(KILN_UNAVAILABLE,
           "NVRTC {} ({}) cannot compile for {}, only for sm_{}; set KILN_NVRTC to a release that can",
           version_, library_.native(), target.name, fmt::join(supported, ", sm_"));
    }
  }

  fs::path library_;
  nvrtc::Api api_;
  std::string version_;
  std::vector<const char*> own_flags_;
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
