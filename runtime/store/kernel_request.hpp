#pragma once

#include "runtime/base/hash.hpp"
#include "runtime/module/module.hpp"
#include "runtime/store/monitor.hpp"

namespace kiln::core {

// Covers all that a compiler is given, and nothing else: no path, no time, and not which compiler it is.
Digest cache_key(const TranslationUnit& unit);

// One variant of a module, rendered for one target.
struct KernelRequest {
  KernelRequest(const Module& module, const Variant& variant, const Frame& frame, const Target& target,
                Debugging debugging = {});

  struct CompatibleKey {
    Target target;
    Digest key;
  };

  // The binaries that could serve it, the best first: its own, and then the same kernel as each of its
  // target's substitutes would have it compiled. Each of those takes rendering.
  std::vector<CompatibleKey> compatible_keys() const;

  // "scale.cu (variant portable) for sm_90a"
  std::string describe() const;

  KernelFacts facts() const { return {module.name, variant.name, unit.target.name, shape, key.hex()}; }

  const Module& module;
  const Variant& variant;
  Frame frame;
  TranslationUnit unit;
  Digest key;
  std::string shape;  // of the call that needs it, if anyone is to hear of that
};

}  // namespace kiln::core
