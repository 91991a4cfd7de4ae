// kiln-worker-hiprtc LIBRARY [COMGR]: compiles to AMD code objects with that hipRTC. It needs no GPU and no
// driver.
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "runtime/base/shared_library.hpp"
#include "runtime/base/text.hpp"
#include "runtime/compile/workers/rtc_program.hpp"
#include "runtime/compile/workers/serve.hpp"
#include "runtime/compile/workers/staged_sources.hpp"

namespace kiln::core {
namespace {

constexpr std::string_view kAdvice = "check KILN_HIPRTC";
constexpr std::string_view kTriple = "amdgcn-amd-amdhsa--";

std::string loaded_comgr() {
  std::string path;
  const auto visit = [](dl_phdr_info* library, std::size_t /*size*/, void* found) {
    if (!fs::path(library->dlpi_name).filename().native().starts_with("libamd_comgr")) return 0;
    *static_cast<std::string*>(found) = library->dlpi_name;
    return 1;
  };
  ::dl_iterate_phdr(visit, &path);
  return path;
}

// hiprtcVersion gives 9.0 for ROCm 5 and 6 alike. The release is in the name of the real file.
std::string release_of(const fs::path& library) {
  std::error_code ignored;
  const std::string name = fs::canonical(library, ignored).filename();
  const std::size_t at = name.find(".so.");
  return at == std::string::npos ? "of unknown release" : name.substr(at + 4);
}

class Hiprtc {
 public:
  Hiprtc(const fs::path& library, const char* comgr_beside_it) : library_(library) {
    // hipRTC opens Comgr by bare name, which the library path could turn into another release's.
    if (comgr_beside_it != nullptr) SharedLibrary::open(comgr_beside_it, "hipRTC's Comgr", kAdvice);
    const SharedLibrary hiprtc = SharedLibrary::open(library, "hipRTC", kAdvice);
#define KILN_RESOLVE(member, symbol, signature) hiprtc.resolve(#symbol, api_.member);
    KILN_HIPRTC_FUNCTIONS(KILN_RESOLVE)
#undef KILN_RESOLVE

    // Making a program has hipRTC load Comgr, if it was not beside it.
    rtc::Program program = nullptr;
    if (api_.create(&program, "//", "empty", 0, nullptr, nullptr) == rtc::kSuccess) api_.destroy(&program);
    const std::string path = loaded_comgr();
    if (path.empty())
      fail(KILN_UNAVAILABLE, "{} cannot find libamd_comgr.so; install it beside that file", library.native());
    const SharedLibrary comgr = SharedLibrary::open(path, "Comgr 2 or later", kAdvice);
#define KILN_RESOLVE(member, symbol, signature) comgr.resolve(#symbol, comgr_.member);
    KILN_COMGR_FUNCTIONS(KILN_RESOLVE)
#undef KILN_RESOLVE
    std::size_t major = 0;
    std::size_t minor = 0;
    comgr_.version(&major, &minor);
    version_ = fmt::format("{} with Comgr {}.{}", release_of(library), major, minor);
  }

  CompileReply compile(const CompileRequest& request) const {
    check_target(target_in(request, "--offload-arch="));
    const StagedSources staged(request, StagedSources::Absolute::kRemappedByClang);
    ::setenv("TMPDIR", staged.scratch_folder().c_str(), 1);
    CompileReply reply = rtc::compile_program(api_, staged.request());
    reply.compiler_version = version_;
    return reply;
  }

 private:
  // hipRTC 6 crashes on a target that Comgr does not know.
  void check_target(const Target& target) const {
    if (rtc::ComgrNode description{};
        comgr_.describe_target((std::string(kTriple) + target.name).c_str(), &description) == rtc::kSuccess) {
      comgr_.destroy_description(description);
      return;
    }
    const std::vector<std::string> known = processors();
    if (std::ranges::count(known, target.processor) > 0) {
      fail(KILN_INVALID_ARGUMENT, "hipRTC {} ({}) knows {}, but not with the features in {}; leave them out",
           version_, library_.native(), target.processor, target.name);
    }
    fail(KILN_UNAVAILABLE,
         "hipRTC {} ({}) cannot compile for {}, only for {}; set KILN_HIPRTC to a release that can", version_,
         library_.native(), target.name, join(known));
  }

  std::vector<std::string> processors() const {
    std::size_t count = 0;
    comgr_.count_targets(&count);
    std::vector<std::string> names;
    for (std::size_t i = 0; i < count; ++i) {
      const char* isa = "";
      comgr_.target_at(i, &isa);
      if (const std::string_view name = isa; name.starts_with(kTriple) && !name.ends_with("generic"))
        names.emplace_back(name.substr(kTriple.size()));
    }
    return names;
  }

  fs::path library_;
  rtc::HiprtcApi api_;
  rtc::ComgrApi comgr_;
  std::string version_;
};

}  // namespace
}  // namespace kiln::core

int main(int argc, char** argv) {
  using namespace kiln::core;
  if (argc != 2 && argc != 3) return 2;
  // hipRTC, Comgr and Clang all take flags and folders from the environment, which the cache's key would not
  // cover. Comgr's own cache would keep every kernel a second time.
  ::clearenv();
  ::setenv("AMD_COMGR_CACHE", "0", 1);
  std::optional<Hiprtc> hiprtc;
  return serve([&](const CompileRequest& request) {
    return (hiprtc ? *hiprtc : hiprtc.emplace(argv[1], argv[2])).compile(request);
  });
}
