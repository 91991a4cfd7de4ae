// Works `include` and `extends` into a config, so that the readers see one that stands alone.
#pragma once

#include <functional>
#include <map>

#include "runtime/base/json.hpp"
#include "runtime/module/module.hpp"

namespace kiln::core {

struct ComposedConfig {
  // Where the paths in one of its files start from.
  struct Folder {
    SourceTree sources;
    std::string prefix{};
  };

  const Folder& folder_of(const Json& node) const { return folders.at(node.file()); }

  Json json;
  std::map<std::shared_ptr<const std::string>, Folder> folders;  // by the files' names
  std::vector<std::string> included;                             // the identities of the user's files
  const Module* base = nullptr;
  bool changes_variants = false;  // of the base
};

// Throws if there is no module of that name, or if it is in turn waiting for the `user`.
using ModuleFinder = std::function<const Module&(const std::string& name, const std::string& user)>;

ComposedConfig compose_config(std::string bytes, const std::string& origin, const SourceTree& sources,
                              const ModuleFinder& find_module);

// The module's config, changed as its `generic` says.
ComposedConfig compose_generic(const Module& module, const ModuleFinder& find_module);

}  // namespace kiln::core
