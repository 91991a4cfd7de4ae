// kiln-ported-time FOLDER: for each module there, a compile for sm_90a by Kiln and by plain NVRTC, and the
// time that a new runtime takes to have the kernel from its cache. tests/data/ported has such modules.
#include "runtime/base/new_file.hpp"
#include "runtime/base/shared_library.hpp"
#include "runtime/compile/workers/rtc_program.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tools/bench/warm_call.hpp"

namespace kiln::core {
namespace {

constexpr int kRounds = 7;

rtc::NvrtcApi open_nvrtc(const Compiler& compiler) {
  const SharedLibrary library = SharedLibrary::open(compiler.libraries.front(), "NVRTC", "check KILN_NVRTC");
  rtc::NvrtcApi api;
#define KILN_RESOLVE(member, symbol, signature) library.resolve(#symbol, api.member);
  KILN_NVRTC_FUNCTIONS(KILN_RESOLVE)
#undef KILN_RESOLVE
  return api;
}

KernelRequest first_case_of(Runtime& runtime, const std::string& name) {
  Operator& op = runtime.open(name);
  const PlaceholderCall call(op.module(), cases_of(op.module(), {}).front());
  return op.request(call.args(), {Target::parse("sm_90a")});
}

// The source alone, with its folders of headers. NVRTC has no stdint.h, so its users supply one.
CompileRequest without_kiln(const KernelRequest& request, const Compiler& compiler) {
  CompileRequest plain{request.variant.sources.read(request.variant.source).value_or(""),
                       {{"stdint.h", "typedef unsigned uint32_t;"}},
                       {"--gpu-architecture=sm_90a", "--std=c++20", "--device-as-default-execution-space"}};
  for (const std::string& folder : SearchPath{request.unit.folders, compiler.header_folders}.all())
    plain.flags.push_back("-I" + folder);
  // The one template among these kernels takes f16.
  if (const std::string& entry = request.variant.steps.front().entry; entry.find('<') != std::string::npos) {
    plain.source += "using T = __half;\n";
    plain.names = {entry};
  }
  return plain;
}

// The sides take turns, and the first round warms both.
void report(const kiln_runtime_options& options, const std::string& name) {
  Runtime runtime(options);
  const Compiler compiler = find_compiler(Backend::kCuda, runtime.settings());
  const rtc::NvrtcApi nvrtc = open_nvrtc(compiler);
  const CompileRequest plain = without_kiln(first_case_of(runtime, name), compiler);
  std::vector<double> theirs, ours, from_disk;
  for (int round = 0; round <= kRounds; ++round) {
    if (round == 1) theirs = ours = from_disk = {};
    theirs.push_back(bench::seconds_for([&] {
      if (const CompileReply reply = rtc::compile_program(nvrtc, plain); reply.status != KILN_OK)
        throw Error(reply.status, reply.log);
    }));
    for (const CacheFile& file : runtime.store().cache().list()) fs::remove(file.path);
    ours.push_back(bench::seconds_for([&] { runtime.store().precompile(first_case_of(runtime, name)); }));
    from_disk.push_back(bench::seconds_for([&] {
      Runtime fresh(options);
      fresh.store().precompile(first_case_of(fresh, name));
      if (fresh.store().stats().disk_hits != 1) fail(KILN_INTERNAL_ERROR, "{} was not in the cache", name);
    }));
  }
  fmt::print("{:12} NVRTC {:5.0f} ms   Kiln {:5.0f} ms   {:.2f}x   from disk {:.1f} ms\n", name,
             1e3 * median(theirs), 1e3 * median(ours), median(ours) / median(theirs),
             1e3 * median(from_disk));
}

void report(const char* folder) {
  const TemporaryFolder cache(fs::temp_directory_path(), "kiln-ported-");
  kiln_runtime_options options{};
  options.size = sizeof(options);
  options.cache_dir = cache.path().c_str();
  options.module_path = folder;
  Runtime runtime(options);
  for (const Module* module : runtime.modules().survey().modules) {
    if (module->sources.is_on_disk()) report(options, module->name);
  }
}

}  // namespace
}  // namespace kiln::core

int main(int count, char** words) try {
  if (count != 2) throw std::runtime_error("give a folder of modules, such as tests/data/ported");
  kiln::core::report(words[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "kiln-ported-time: %s\n", error.what());
  return 1;
}
