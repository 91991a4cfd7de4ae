// kiln-hiprtc-time: a small kernel's compile for gfx942, through a warm worker and by hipRTC with its
// built-in header.
#include "runtime/base/shared_library.hpp"
#include "runtime/compile/workers/rtc_program.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tools/bench/warm_call.hpp"

namespace kiln::core {
namespace {

constexpr int kRounds = 21;

rtc::HiprtcApi open_hiprtc(const Compiler& compiler) {
  const SharedLibrary library =
      SharedLibrary::open(compiler.libraries.front(), "hipRTC", "check KILN_HIPRTC");
  rtc::HiprtcApi api;
#define KILN_RESOLVE(member, symbol, signature) library.resolve(#symbol, api.member);
  KILN_HIPRTC_FUNCTIONS(KILN_RESOLVE)
#undef KILN_RESOLVE
  return api;
}

// The sides take turns, on a kernel that differs each round, so that no cache can answer. The first round
// warms both.
void report() {
  Runtime runtime;
  const Module& module =
      runtime.modules().add(bench::kAddConfig, SourceTree({SourceFile{"add.cu", bench::kAddSource}}));
  Operator& op = runtime.open(module.name);
  const Compiler compiler = find_compiler(Backend::kHip, runtime.settings());
  const rtc::HiprtcApi hiprtc = open_hiprtc(compiler);
  WorkerPool workers;
  std::vector<double> with_kiln;
  std::vector<double> with_header;
  CompileReply reply;
  const auto time = [&](const auto& compile) {
    const double seconds = bench::seconds_for([&] { reply = compile(); });
    if (reply.status != KILN_OK) throw Error(reply.status, reply.log);
    return seconds;
  };
  for (int amount = 0; amount <= kRounds; ++amount) {
    const std::string source = fmt::format("constexpr int amount = {};\n{}", amount, bench::kAddSource);
    const double theirs =
        time([&] { return rtc::compile_program(hiprtc, {source, {}, {"--offload-arch=gfx942"}}); });
    const double ours = time([&] {
      const PlaceholderCall call(module, {{"amount", std::to_string(amount)}});
      const TranslationUnit unit = op.request(call.args(), {Target::parse("gfx942")}).unit;
      return workers.compile(compiler, {unit.source, unit.headers, compiler_flags(unit)}, 60);
    });
    if (amount == 0) continue;
    with_header.push_back(theirs);
    with_kiln.push_back(ours);
  }
  fmt::print("hipRTC {}\nwith its built-in header {:.0f} ms   Kiln {:.0f} ms   {:.2f}x\n",
             reply.compiler_version, 1e3 * median(with_header), 1e3 * median(with_kiln),
             median(with_kiln) / median(with_header));
}

}  // namespace
}  // namespace kiln::core

int main() try { kiln::core::report(); } catch (const std::exception& error) {
  std::fprintf(stderr, "kiln-hiprtc-time: %s\n", error.what());
  return 1;
}
