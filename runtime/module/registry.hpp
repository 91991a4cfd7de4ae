#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/base/files.hpp"
#include "runtime/base/mutex.hpp"
#include "runtime/module/module.hpp"

namespace kiln::core {

// Finds modules by name, and reads each once, with its sources. Thread-safe. The first of these wins: a
// module added from strings, <name>.json in a folder of the path, a built-in module, any other config in
// those folders. A name is refused if two configs in the winning folder have it, or if a built-in module
// hides one.
class Registry {
 public:
  struct Survey {
    std::vector<const Module*> modules;  // by name
    std::vector<std::string> problems;   // broken or clashing configs, and missing folders
  };

  explicit Registry(std::string_view module_path);

  const Module& add(std::string config, const SourceTree& sources);

  // The module lives as long as the registry. NAME.generic is the generic form of NAME.
  const Module& find(const std::string& name);

  Survey survey();

  // Reads again those that came from the folders. If one is broken or gone, it throws and nothing changes.
  void reload();

 private:
  // A folder's configs, under the names that they declare.
  using Claims = std::map<std::string, std::vector<fs::path>>;

  std::shared_ptr<const Module> parse(std::string config, const std::string& origin,
                                      const SourceTree& sources);
  std::shared_ptr<const Module> load(const fs::path& path);
  // For the config of `user`, which calls or extends it.
  const Module& find_for(const std::string& name, const std::string& user);
  const Module& generic_of(const Module& module);
  bool is_included(const fs::path& path) const;
  std::vector<Claims> read_claims() const;
  const Module* look_up(const std::string& name, const std::vector<Claims>& claims);
  const Module* keep(std::shared_ptr<const Module> module, const Claims& of_its_folder);
  Survey survey_locked();

  std::vector<fs::path> folders_;
  Mutex mutex_;
  std::vector<std::string> waiting_;  // the modules whose configs are being read, the outermost first
  std::map<std::string, std::shared_ptr<const Module>> modules_;
  std::map<const Module*, std::shared_ptr<const Module>> generics_;
  std::vector<std::shared_ptr<const Module>> replaced_;
};

}  // namespace kiln::core
