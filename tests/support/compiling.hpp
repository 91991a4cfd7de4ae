#pragma once

#include "runtime/dispatch/runtime.hpp"
#include "tests/support/support.hpp"
#include "tools/common/problem.hpp"

namespace kiln::test {

// A folder with the scale module, and a cache. Each use is as by a new process.
class Workbench {
 public:
  Workbench() { write_scale_module(folder); }

  // Runs `use` on a new runtime's operator, with a call's arguments.
  template <class Use>
  auto with_scale(const Use& use) {
    const std::string cache = folder / "cache";
    core::Runtime runtime(
        {sizeof(kiln_runtime_options), cache.c_str(), folder.path().c_str(), nullptr, nvrtc, timeout});
    core::Operator& op = runtime.open("scale");
    auto result = use(op, placeholder_call(op.module(), core::Problem(op.module(), {{"N", "8"}}))->args());
    stats = runtime.store().stats();
    return result;
  }

  core::TranslationUnit render(const std::string& target) {
    return with_scale(
        [&](core::Operator& op, auto args) { return op.render(args, core::Target::parse(target)); });
  }

  std::string compile(const std::string& target) {
    return with_scale(
        [&](core::Operator& op, auto args) { return op.compile(args, core::Target::parse(target)); });
  }

  std::string compile_error(const std::string& target) {
    return error_of([&] { compile(target); });
  }

  TempDir folder;
  const char* nvrtc = nullptr;
  const char* timeout = nullptr;
  kiln_stats stats{};  // of the last use
};

}  // namespace kiln::test
