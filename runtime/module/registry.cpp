#include "runtime/module/registry.hpp"

#include <functional>
#include <set>

#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/config.hpp"
#include "runtime/module/includes.hpp"

namespace kiln::core {
namespace {

std::vector<fs::path> configs_in(const fs::path& folder) {
  std::vector<fs::path> paths = list_folder(folder);
  std::erase_if(paths, [](const fs::path& path) {
    // Hidden files are editors' and archivers' leavings.
    const std::string file = path.filename();
    return !file.ends_with(".json") || file.ends_with(".schema.json") || file.starts_with('.');
  });
  return paths;
}

// Empty for a file that is no config. What is wrong with it is for a survey to say.
std::string name_declared_in(const fs::path& path) try {
  constexpr JsonLimits kLimits{.depth = 16, .values = 20000};
  const Json config = Json::parse(decode_text(read_file(path, kMaxConfigBytes).value_or("")), kLimits);
  return config.find("schema") != nullptr ? config.at("name").string() : "";
} catch (const Error&) {
  return {};
}

// The tree remembers what it reads, so the variants that are first needed later are of the config's version
// too.
void read_sources(const Module& module) {
  for (const Variant& variant : module.variants) try {
      if (variant.has_source()) resolve_includes(variant.sources, variant.source, {}, module.hooks);
    } catch (const Error&) {
      continue;  // It is reported when that variant is rendered, and must not stop the others.
    }
}

}  // namespace

Registry::Registry(std::string_view module_path) {
  for (const std::string& folder : split(module_path, ':')) folders_.push_back(fs::absolute(folder));
}

const Module& Registry::add(std::string config, const SourceTree& sources) {
  const std::scoped_lock lock(mutex_);
  const auto module = parse(std::move(config), std::string(kAddedFromStrings), sources);
  const auto [place, added] = modules_.emplace(module->name, module);
  if (!added) {
    fail(KILN_INVALID_ARGUMENT, "a module named '{}' is already in use, from {}; choose another name",
         module->name, place->second->origin);
  }
  return *module;
}

std::shared_ptr<const Module> Registry::parse(std::string config, const std::string& origin,
                                              const SourceTree& sources) {
  return parse_config(std::move(config), origin, sources, std::bind_front(&Registry::find_for, this));
}

std::shared_ptr<const Module> Registry::load(const fs::path& path) {
  std::optional<std::string> bytes = read_file(path, kMaxConfigBytes);
  return bytes ? parse(std::move(*bytes), path, SourceTree(path.parent_path())) : nullptr;
}

// It makes no survey for its message, since that would read the user again.
const Module& Registry::find_for(const std::string& name, const std::string& user) {
  waiting_.push_back(user);
  const std::shared_ptr<void> leaving(nullptr, [&](void*) { waiting_.pop_back(); });
  if (const auto first = std::ranges::find(waiting_, name); first != waiting_.end())
    fail(KILN_INVALID_CONFIG, "these modules call or extend each other in a circle: {} -> {}",
         join({first, waiting_.end()}, " -> "), name);
  if (std::ssize(waiting_) >= kMaxModuleDepth)
    fail(KILN_INVALID_CONFIG, "modules call or extend each other past the limit of {} levels",
         kMaxModuleDepth);
  const std::vector<Claims> claims = read_claims();
  if (const Module* module = look_up(name, claims)) return *module;
  std::set<std::string> known;
  for (const auto& entry : modules_) known.insert(entry.first);
  for (const EmbeddedFile& config : embedded_configs()) known.insert(fs::path(config.name).stem());
  for (const Claims& of_folder : claims) {
    for (const auto& claim : of_folder) known.insert(claim.first);
  }
  known.erase("");
  fail(KILN_NOT_FOUND, "unknown module '{}'; {}", name, suggest(name, {known.begin(), known.end()}));
}

std::vector<Registry::Claims> Registry::read_claims() const {
  std::vector<Claims> claims;
  for (const fs::path& folder : folders_) {
    Claims& of_folder = claims.emplace_back();
    for (const fs::path& path : configs_in(folder)) of_folder[name_declared_in(path)].push_back(path);
  }
  return claims;
}

const Module* Registry::keep(std::shared_ptr<const Module> module, const Claims& of_its_folder) {
  const std::string name = module->name;
  if (const auto claimed = of_its_folder.find(name); claimed != of_its_folder.end()) {
    for (const fs::path& other : claimed->second) {
      if (std::error_code ignored; fs::equivalent(other, module->origin, ignored)) continue;
      fail(KILN_INVALID_CONFIG, "both {} and {} are named '{}'; give one another name, or move it away",
           module->origin, other.native(), name);
    }
  }
  read_sources(*module);
  return modules_.emplace(name, std::move(module)).first->second.get();
}

const Module* Registry::look_up(const std::string& name, const std::vector<Claims>& claims) {
  if (const auto known = modules_.find(name); known != modules_.end()) return known->second.get();
  if (!is_identifier(name)) return nullptr;
  const std::string file = name + ".json";
  for (std::size_t i = 0; i < folders_.size(); ++i) {
    if (auto module = load(folders_[i] / file); module && module->name == name)
      return keep(std::move(module), claims[i]);
  }
  const auto all_built_in = embedded_configs();
  const EmbeddedFile* built_in = find_named(all_built_in, file);
  for (const Claims& of_folder : claims) {
    if (!of_folder.contains(name)) continue;
    const fs::path& path = of_folder.at(name).front();
    if (built_in != nullptr) {
      fail(KILN_INVALID_CONFIG,
           "{} is named '{}', and so is a built-in module; give it another name, or call the file {} to "
           "replace that one",
           path.native(), name, file);
    }
    if (auto module = load(path); module && module->name == name) return keep(std::move(module), of_folder);
  }
  if (built_in == nullptr) return nullptr;
  auto module = parse(std::string(built_in->text), std::string(kBuiltIn), SourceTree(embedded_kernels()));
  return modules_.emplace(name, std::move(module)).first->second.get();
}

const Module& Registry::generic_of(const Module& module) {
  if (!module.has_generic)
    fail(KILN_NOT_FOUND, "{} has no generic form; a config declares one with the key `generic`", module.name);
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const Module>& generic = generics_[&module];
  if (!generic) generic = parse_generic(module, std::bind_front(&Registry::find_for, this));
  return *generic;
}

const Module& Registry::find(const std::string& name) {
  if (const std::size_t dot = name.find('.'); dot != std::string::npos && name.substr(dot) == kGenericSuffix)
    return generic_of(find(name.substr(0, dot)));
  const std::scoped_lock lock(mutex_);
  if (const auto known = modules_.find(name); known != modules_.end()) return *known->second;
  if (const Module* module = look_up(name, read_claims())) return *module;
  const Survey all = survey_locked();
  std::vector<std::string> known;
  known.reserve(all.modules.size());
  for (const Module* module : all.modules) known.push_back(module->name);
  std::string message =
      fmt::format("unknown module '{}'; {}\nYour own modules are found in the folders of KILN_MODULE_PATH.",
                  name, suggest(name, known));
  for (const std::string& problem : all.problems) message += '\n' + problem;
  throw Error(KILN_NOT_FOUND, message);
}

void Registry::reload() {
  const std::scoped_lock lock(mutex_);
  const auto before = modules_;
  const auto is_from_a_folder = [](const auto& each) { return each.second->sources.is_on_disk(); };
  std::erase_if(modules_, is_from_a_folder);
  try {
    const std::vector<Claims> claims = read_claims();
    for (const auto& each : before) {
      if (look_up(each.first, claims) == nullptr)
        fail(KILN_NOT_FOUND, "{} is gone, or no longer has the module {}", each.second->origin, each.first);
    }
  } catch (const Error&) {
    modules_ = before;
    throw;
  }
  for (const auto& each : before) {
    if (is_from_a_folder(each)) replaced_.push_back(each.second);
  }
}

Registry::Survey Registry::survey() {
  const std::scoped_lock lock(mutex_);
  return survey_locked();
}

bool Registry::is_included(const fs::path& path) const {
  std::error_code ignored;
  const std::string identity = fs::canonical(path, ignored);
  return std::ranges::any_of(modules_, [&](const auto& entry) {
    return std::ranges::count(entry.second->config->included, identity) > 0;
  });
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
  const std::vector<Claims> claims = read_claims();
  for (const EmbeddedFile& config : embedded_configs()) {
    noting_problems([&] { look_up(fs::path(config.name).stem(), claims); });
  }
  for (const Claims& of_folder : claims) {
    for (const auto& claim : of_folder) noting_problems([&] { look_up(claim.first, claims); });
  }
  for (const fs::path& folder : folders_) {
    if (std::error_code ignored; !fs::is_directory(folder, ignored)) {
      problems.insert(fmt::format("{}, in KILN_MODULE_PATH, is not a folder", folder.native()));
    }
    for (const fs::path& path : configs_in(folder)) {
      // A file without a name is at fault only if no module includes it.
      if (is_included(path)) continue;
      noting_problems([&] {
        if (const auto module = load(path)) look_up(module->name, claims);
      });
    }
  }
  Survey survey{.modules = {}, .problems = {problems.begin(), problems.end()}};
  for (const auto& entry : modules_) survey.modules.push_back(entry.second.get());
  return survey;
}

}  // namespace kiln::core
