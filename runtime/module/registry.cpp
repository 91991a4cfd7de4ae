#include "runtime/module/registry.hpp"

#include <set>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/config.hpp"

namespace kiln::core {
namespace {

std::shared_ptr<const Module> load(const fs::path& path) {
  std::optional<std::string> bytes = read_file(path, kMaxConfigBytes);
  return bytes ? parse_config(std::move(*bytes), path, SourceTree(path.parent_path())) : nullptr;
}

}  // namespace

Registry::Registry(std::string_view module_path) {
  for (const std::string& folder : split(module_path, ':')) folders_.push_back(fs::absolute(folder));
}

const Module& Registry::add(std::string config, SourceTree sources) {
  const auto module = parse_config(std::move(config), "the config given as a string", std::move(sources));
  const std::scoped_lock lock(mutex_);
  const auto [place, added] = modules_.emplace(module->name, module);
  if (!added) {
    fail(KILN_INVALID_ARGUMENT, "a module named '{}' is already in use, from {}; choose another name",
         module->name, place->second->origin);
  }
  return *module;
}

const Module* Registry::find_by_file_name(const std::string& name) {
  if (const auto known = modules_.find(name); known != modules_.end()) return known->second.get();
  if (!is_identifier(name)) return nullptr;
  const auto keep = [&](auto module) {
    return modules_.emplace(name, std::move(module)).first->second.get();
  };
  const std::string file = name + ".json";
  for (const fs::path& folder : folders_) {
    if (auto module = load(folder / file); module && module->name == name) return keep(std::move(module));
  }
  const auto built_in = embedded_configs();
  const EmbeddedFile* config = find_named(built_in, file);
  if (config == nullptr) return nullptr;
  return keep(parse_config(std::string(config->text), std::string(kBuiltIn), SourceTree(embedded_kernels())));
}

const Module& Registry::find(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (const Module* module = find_by_file_name(name)) return *module;
  const Survey all = survey_locked();
  std::vector<std::string> known;
  for (const Module* module : all.modules) {
    if (module->name == name) return *module;
    known.push_back(module->name);
  }
  std::string message =
      fmt::format("unknown module '{}'; {}\nYour own modules are found in the folders of KILN_MODULE_PATH.",
                  name, suggest(name, known));
  for (const std::string& problem : all.problems) message += '\n' + problem;
  throw Error(KILN_NOT_FOUND, message);
}

Registry::Survey Registry::survey() {
  const std::scoped_lock lock(mutex_);
  return survey_locked();
}

Registry::Survey Registry::survey_locked() {
  std::set<std::string> problems;
  const auto noting_problems = [&](const auto& action) {
    try {
      action();
    } catch (const Error& error) {
      problems.insert(error.what());
    }
  };
  for (const EmbeddedFile& config : embedded_configs()) {
    noting_problems([&] { find_by_file_name(fs::path(config.name).stem()); });
  }
  for (const fs::path& folder : folders_) {
    if (std::error_code ignored; !fs::is_directory(folder, ignored)) {
      problems.insert(fmt::format("{}, in KILN_MODULE_PATH, is not a folder", folder.native()));
    }
    for (const fs::path& path : list_folder(folder)) {
      // Hidden files are editors' and archivers' leavings.
      const std::string file = path.filename();
      if (!file.ends_with(".json") || file.ends_with(".schema.json") || file.starts_with('.')) continue;
      noting_problems([&] {
        const auto module = load(path);
        if (module && find_by_file_name(module->name) == nullptr) modules_.emplace(module->name, module);
      });
    }
  }
  Survey survey{.modules = {}, .problems = {problems.begin(), problems.end()}};
  for (const auto& entry : modules_) survey.modules.push_back(entry.second.get());
  return survey;
}

}  // namespace kiln::core
