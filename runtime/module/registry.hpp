#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runtime/base/files.hpp"
#include "runtime/base/mutex.hpp"
#include "runtime/module/module.hpp"

namespace kiln::core {

// Finds modules by name, and reads each config once. Thread-safe. The first of these wins: a module added
// from strings, <name>.json in a folder of the path, a built-in module, any other config in those folders.
class Registry {
 public:
  struct Survey {
    std::vector<const Module*> modules;  // by name
    std::vector<std::string> problems;   // broken configs and missing folders
  };

  explicit Registry(std::string_view module_path);

  const Module& add(std::string config, SourceTree sources);

  // The module lives as long as the registry.
  const Module& find(const std::string& name);

  Survey survey();

 private:
  const Module* find_by_file_name(const std::string& name);
  Survey survey_locked();

  std::vector<fs::path> folders_;
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<const Module>> modules_;
};

}  // namespace kiln::core
