#include "runtime/store/kernel_request.hpp"

#include "cache/entry.hpp"
#include "runtime/base/error.hpp"
#include "runtime/compile/compiler.hpp"
#include "runtime/module/render.hpp"

namespace kiln::core {

Digest cache_key(const TranslationUnit& unit) {
  const std::vector<std::string> flags = compiler_flags(unit);
  FieldHasher hasher;
  hasher.add(std::to_string(kEntryFormatVersion))
      .add(unit.target.name)
      .add(unit.source)
      .add(std::to_string(flags.size()));
  for (const std::string& flag : flags) hasher.add(flag);
  for (const SourceFile& header : unit.headers) hasher.add(header.name).add(header.text);
  return hasher.digest();
}

KernelRequest::KernelRequest(const Module& module, const Variant& variant, const Frame& frame,
                             const Target& target, Debugging debugging)
    : module(module),
      variant(variant),
      frame(frame),
      unit(render(module, variant, target, frame, debugging)),
      key(cache_key(unit)) {}

std::vector<KernelRequest::CompatibleKey> KernelRequest::compatible_keys() const {
  std::vector<CompatibleKey> all{{unit.target, key}};
  for (const Target& other : unit.target.substitutes())
    all.push_back({other, KernelRequest(module, variant, frame, other, unit.options.debugging).key});
  return all;
}

std::string KernelRequest::describe() const {
  return fmt::format("{} (variant {}) for {}", variant.sources.describe(variant.source), variant.name,
                     unit.target.name);
}

}  // namespace kiln::core
