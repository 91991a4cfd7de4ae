#pragma once

#include <kiln/kiln.hpp>

#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tests/support/support.hpp"

namespace kiln::test {

// A folder with the scale module, and a cache. Each use is as by a new process.
class Workbench {
 public:
  Workbench() { write_scale_module(folder); }

  // Runs `use` on a new runtime's store, with the request for the kernel on that target.
  template <class Use>
  auto with_scale(const std::string& target, const Use& use) {
    core::Runtime runtime(options.view());
    core::Operator& op = runtime.open("scale");
    const core::PlaceholderCall call(op.module(), {{"N", "8"}});
    auto result = use(runtime.store(), op.request(call.args(), {core::Target::parse(target)}));
    stats = runtime.store().stats();
    return result;
  }

  core::TranslationUnit render(const std::string& target) {
    return with_scale(target, [](auto&, const core::KernelRequest& request) { return request.unit; });
  }

  core::Entry entry(const std::string& target) {
    return with_scale(target, [](core::KernelStore& store, const auto& request) {
      return store.precompile(request).entry;
    });
  }

  std::string compile(const std::string& target) { return entry(target).binary; }

  std::string compile_error(const std::string& target) {
    return error_of([&] { compile(target); });
  }

  TempDir folder;
  RuntimeOptions options{.cache_dir = folder / "cache", .module_path = folder.path()};
  kiln_stats stats{};  // of the last use
};

}  // namespace kiln::test
