#pragma once

#include <string>

#include "runtime/compile/compiler.hpp"
#include "runtime/compile/protocol.hpp"
#include "runtime/module/module.hpp"

namespace kiln::core {

// One variant of a module, rendered for one target.
struct KernelRequest {
  const Module& module;
  const Variant& variant;
  const Frame& frame;
  TranslationUnit unit;
};

// The JSON stored beside a binary, for people and tools. Loading a kernel never reads it.
std::string entry_metadata(const KernelRequest& request, const Compiler& compiler, const CompileReply& reply,
                           double seconds);

}  // namespace kiln::core
