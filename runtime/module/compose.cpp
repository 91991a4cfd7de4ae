#include "runtime/module/compose.hpp"

#include "runtime/base/text.hpp"
#include "runtime/module/config.hpp"
#include "runtime/module/config_reader.hpp"

namespace kiln::core {
namespace {

constexpr std::int64_t kSchemaVersion = 1;
constexpr JsonLimits kFileLimits{.depth = 16, .values = 20000};
constexpr std::size_t kMaxComposedValues = 100000;
constexpr std::size_t kMaxIncludes = 64;
constexpr std::size_t kMaxChain =
    8;  // of files that include each other, or of variants that extend each other
constexpr std::string_view kOwnIncludes = "kiln/";

// The key that tells the items of such a list apart. Empty for other lists.
std::string_view identity_in(std::string_view list) {
  if (list == "args" || list == "variants") return "name";
  return list == "steps" ? "entry" : "";
}

bool is_added_to(std::string_view list) {
  return list == "require" || list == "worth_tuning" || list == "specialize" || list == "unspecialize" ||
         list == "tuned_for_any";
}

const std::string* text_at(const Json& item, std::string_view key) {
  const Json* member = item.kind() == Json::Kind::kObject ? item.find(key) : nullptr;
  return member != nullptr && member->kind() == Json::Kind::kString ? &member->string() : nullptr;
}

Json* item_with(std::span<Json> items, std::string_view key, const std::string* text) {
  const auto found = std::ranges::find_if(items, [&](const Json& item) {
    const std::string* own = text_at(item, key);
    return own != nullptr && text != nullptr && *own == *text;
  });
  return found != items.end() ? &*found : nullptr;
}

void merge(Json& base, Json change);

// New variants go first, since the last of the old ones takes every call.
void merge_items(Json& base, Json change) {
  std::vector<Json>& items = base.children();
  const std::string_view key = identity_in(change.key());
  std::vector<Json> added;
  for (Json& item : change.children()) {
    Json* same = key.empty() ? nullptr : item_with(items, key, text_at(item, key));
    same != nullptr ? merge(*same, std::move(item)) : added.push_back(std::move(item));
  }
  items.insert(change.key() == "variants" ? items.begin() : items.end(), std::move_iterator(added.begin()),
               std::move_iterator(added.end()));
}

// As in a JSON merge patch, objects are merged key by key, and null removes one.
void merge(Json& base, Json change) {
  const bool is_merged_list = is_added_to(change.key()) || !identity_in(change.key()).empty();
  if (base.kind() == Json::Kind::kArray && change.kind() == Json::Kind::kArray && is_merged_list)
    return merge_items(base, std::move(change));
  if (base.kind() != Json::Kind::kObject || change.kind() != Json::Kind::kObject) {
    base = std::move(change);
    return;
  }
  base.take_place_of(change);
  for (Json& member : change.children()) {
    Json* old = base.find(member.key());
    if (member.kind() == Json::Kind::kNull) {
      base.erase(member.key());
    } else if (old == nullptr) {
      base.children().push_back(std::move(member));
    } else {
      merge(*old, std::move(member));
    }
  }
}

Json parse_file(std::string bytes, const std::shared_ptr<const std::string>& file) {
  if (bytes.size() > kMaxConfigBytes)
    fail(KILN_INVALID_CONFIG, "over the limit of {} bytes", kMaxConfigBytes);
  Json json = Json::parse(decode_text(std::move(bytes)), kFileLimits, file);
  // The version comes first: a newer one may well have keys that this one lacks.
  if (const Json* schema = json.find("schema"); schema != nullptr && schema->integer() != kSchemaVersion)
    schema->refuse(fmt::format("this Kiln reads schema {}, not {}", kSchemaVersion, schema->integer()));
  return json;
}

bool is_included_by(const Module* module, const std::string& identity) {
  return module != nullptr && (std::ranges::count(module->config->included, identity) > 0 ||
                               is_included_by(module->config->base, identity));
}

class Composer {
 public:
  explicit Composer(const ModuleFinder& find_module) : find_module_(find_module) {}

  ComposedConfig compose(std::string bytes, const std::string& origin, const SourceTree& sources) {
    const auto file = std::make_shared<std::string>(origin);
    Json config = parse_file(std::move(bytes), file);
    config.allow_keys({"$schema", "schema", "name",          "doc",   "include",    "extends", "functions",
                       "hooks",   "types",  "args",          "let",   "specialize", "require", "variants",
                       "cases",   "bucket", "tuned_for_any", "flops", "columns",    "generic"});
    config.at("schema");
    const std::string name = read_name(config.at("name"));
    if (origin == kBuiltIn) *file = "the built-in " + name;  // for those who extend it
    result_.folders[file] = {sources};
    if (const Json* base = config.find("extends")) inherit(*base, name, config);
    read_includes(config, sources, "");
    expand_lists(config);
    config.erase("extends");
    merge(result_.json, std::move(config));
    return std::move(result_);
  }

  ComposedConfig compose_generic(const Module& module) {
    result_.base = &module;
    result_.changes_variants = true;
    result_.folders = module.config->folders;
    result_.json = module.config->json;
    Json change = result_.json.at("generic");
    result_.json.erase("generic");
    variants_.items = result_.json.at("variants").items();
    if (const Json* list = change.find("include")) {
      const ComposedConfig::Folder folder = result_.folder_of(*list);
      read_includes(change, folder.sources, folder.prefix);
    }
    for (const Json& name : change.items_at("unspecialize")) {
      Json* list = result_.json.find("specialize");
      const auto is_named = [&](const Json& each) { return each.string() == name.string(); };
      if (list == nullptr || std::erase_if(list->children(), is_named) == 0)
        name.refuse("the module does not specialize this");
    }
    expand_lists(change);
    if (change.find("variants") != nullptr) result_.json.erase("variants");
    for (const std::string_view key : {"include", "when", "unspecialize"}) change.erase(key);
    merge(result_.json, std::move(change));
    return std::move(result_);
  }

 private:
  // A list of arguments or of variants that others may extend.
  struct Templates {
    std::string_view noun;
    std::vector<Json> items{};
    std::vector<Json> inherited{};  // of the module that is extended
  };

  Json copy_of(const Json& original, const Json& blamed) {
    count(original, blamed);
    return original;
  }

  void count(const Json& added, const Json& blamed) {
    values_ += added.count_values();
    if (values_ > kMaxComposedValues)
      blamed.refuse(
          fmt::format("with all that it includes and extends, the config passes the limit of {} values",
                      kMaxComposedValues));
  }

  void inherit(const Json& node, const std::string& name, const Json& config) {
    const Module& base = node.blame([&]() -> const Module& { return find_module_(node.string(), name); });
    result_.base = &base;
    result_.changes_variants = config.find("variants") != nullptr;
    result_.json = copy_of(base.config->json, node);
    result_.folders.insert(base.config->folders.begin(), base.config->folders.end());
    for (const Json& hook : config.members_at("hooks")) {
      if (find_named(base.hooks, hook.key()) == nullptr)
        hook.refuse(fmt::format("{} has no hook '{}'; {}", base.name, hook.key(),
                                suggest(hook.key(), names_of(base.hooks))));
    }
    // A vendor's library would run without the hooks, and know nothing of the further arguments.
    std::vector<Json>& variants = result_.json.find("variants")->children();
    if (config.find("hooks") != nullptr || config.find("args") != nullptr)
      std::erase_if(variants, [](const Json& variant) { return variant.find("library") != nullptr; });
    std::erase_if(variants, [&](const Json& variant) { return misses_a_hook(variant, base, config); });
    variants_.items = variants_.inherited = variants;
    arguments_.items = arguments_.inherited = result_.json.at("args").items();
  }

  // A module that a step calls keeps its own hooks, even where the config replaces one of the same name.
  static bool misses_a_hook(const Json& variant, const Module& base, const Json& config) {
    for (const Json& step : variant.items_at("steps")) {
      const Json* name = step.find("call");
      if (name == nullptr) continue;
      const Module& callee = **std::ranges::find(base.callees, name->string(), &Module::name);
      for (const Json& hook : config.members_at("hooks")) {
        if (find_named(callee.hooks, hook.key()) != nullptr) return true;
      }
    }
    return false;
  }

  void read_includes(Json& config, const SourceTree& sources, const std::string& folder) {
    for (const Json& node : config.items_at("include")) {
      const std::string& name = node.string();
      const bool is_own = name.starts_with(kOwnIncludes);
      if (is_own) {
        include(node, SourceTree(embedded_includes()), name.substr(kOwnIncludes.size()), name);
      } else {
        const std::string path = normal_path(name.starts_with('/') ? name : folder + name);
        include(node, sources, path, sources.describe(path));
      }
    }
    config.erase("include");
  }

  void include(const Json& node, const SourceTree& tree, const std::string& path, const std::string& label) {
    std::optional<std::string> text = node.blame([&] { return tree.read(path); });
    if (!text) node.refuse(fmt::format("there is no file {}", label));
    const bool is_own = tree.is_same_as(SourceTree(embedded_includes()));
    const std::string identity = is_own ? label : tree.identity(path);
    if (const auto first = std::ranges::find(including_, identity); first != including_.end())
      node.refuse(fmt::format("these files include each other: {} -> {}",
                              join({first, including_.end()}, " -> "), identity));
    if (std::ranges::count(result_.included, identity) > 0) return;
    if (including_.size() == kMaxChain)
      node.refuse(fmt::format("includes are nested past the limit of {}", kMaxChain));
    if (result_.included.size() == kMaxIncludes)
      node.refuse(fmt::format("over the limit of {} included files", kMaxIncludes));
    result_.included.push_back(identity);

    const auto file = std::make_shared<const std::string>(label);
    const std::string folder = path.substr(0, path.rfind('/') + 1);
    result_.folders[file] = {is_own ? SourceTree(embedded_kernels()) : tree, folder};
    Json shared = node.blame([&] {
      try {
        return parse_file(std::move(*text), file);
      } catch (const Error& error) {
        if (std::string_view(error.what()).starts_with(label)) throw;
        fail_in(label, error);
      }
    });
    shared.allow_keys({"$schema", "schema", "doc", "include", "functions", "types", "args", "let",
                       "specialize", "require", "variants", "bucket", "tuned_for_any", "flops", "columns",
                       "generic"});
    shared.at("schema");
    count(shared, node);
    including_.push_back(identity);
    read_includes(shared, tree, folder);
    including_.pop_back();
    expand_lists(shared);
    keep_as_templates(shared, "args", arguments_);
    keep_as_templates(shared, "variants", variants_);
    shared.erase("doc");
    // A base that has included the file has the rest of it already, and may have changed that.
    if (!is_included_by(result_.base, identity)) merge(result_.json, std::move(shared));
  }

  // The latest of a name is found first.
  static void keep_as_templates(Json& shared, std::string_view key, Templates& templates) {
    if (Json* list = shared.find(key)) {
      for (const Json& item : list->items()) read_name(item.at("name"));
      templates.items.insert(templates.items.begin(), std::move_iterator(list->children().begin()),
                             std::move_iterator(list->children().end()));
    }
    shared.erase(key);
  }

  void expand_lists(Json& config) {
    for (const auto& [key, templates] : {std::pair("args", &arguments_), {"variants", &variants_}}) {
      Json* list = config.find(key);
      if (list == nullptr || list->items().empty()) continue;
      std::vector<const Json*> chain;
      for (Json& item : list->children()) expand(item, list->children(), *templates, chain);
    }
  }

  // A name alone stands for the template as it is.
  void expand(Json& item, std::span<Json> siblings, Templates& templates, std::vector<const Json*>& chain) {
    if (item.kind() == Json::Kind::kString) {
      item = original_of(item, item, {}, templates, chain);
      return;
    }
    const Json* parents = item.find("extends");
    if (parents == nullptr) return;
    if (std::ranges::count(chain, &item) > 0)
      parents->refuse(fmt::format("this {} extends itself, through others", templates.noun));
    if (chain.size() == kMaxChain)
      parents->refuse(fmt::format("`extends` is nested past the limit of {}", kMaxChain));
    if (parents->kind() == Json::Kind::kArray && parents->items().empty())
      parents->refuse("list at least one name");
    chain.push_back(&item);
    Json whole;
    for (const Json& parent :
         parents->kind() == Json::Kind::kArray ? std::span(parents->items()) : std::span(parents, 1)) {
      Json original = original_of(parent, item, siblings, templates, chain);
      if (whole.kind() != Json::Kind::kNull) original.erase("name");
      merge(whole, std::move(original));
    }
    chain.pop_back();
    item.erase("extends");
    merge(whole, std::move(item));
    item = std::move(whole);
  }

  // Another item of the same list, or else a template.
  Json original_of(const Json& name, const Json& user, std::span<Json> siblings, Templates& templates,
                   std::vector<const Json*>& chain) {
    Json* original = item_with(siblings, "name", &name.string());
    if (original != nullptr && original != &user) {
      expand(*original, siblings, templates, chain);
      // It may be no more than a change to the base's.
      if (const Json* inherited = item_with(templates.inherited, "name", &name.string())) {
        Json whole = copy_of(*inherited, name);
        merge(whole, copy_of(*original, name));
        return whole;
      }
    } else {
      original = item_with(templates.items, "name", &name.string());
    }
    if (original == nullptr) {
      std::vector<std::string> known;
      for (const std::span<Json> items : {siblings, std::span(templates.items)}) {
        for (const Json& item : items) {
          if (const std::string* own = text_at(item, "name"); own != nullptr && &item != &user)
            known.push_back(*own);
        }
      }
      name.refuse(fmt::format("there is no other {} '{}'; {}", templates.noun, name.string(),
                              suggest(name.string(), known)));
    }
    return copy_of(*original, name);
  }

  const ModuleFinder& find_module_;
  ComposedConfig result_;
  Templates arguments_{"argument"};
  Templates variants_{"variant"};
  std::vector<std::string> including_;
  std::size_t values_ = 0;
};

}  // namespace

ComposedConfig compose_config(std::string bytes, const std::string& origin, const SourceTree& sources,
                              const ModuleFinder& find_module) {
  return Composer(find_module).compose(std::move(bytes), origin, sources);
}

ComposedConfig compose_generic(const Module& module, const ModuleFinder& find_module) {
  return Composer(find_module).compose_generic(module);
}

}  // namespace kiln::core
