#include "runtime/module/config.hpp"

#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"
#include "runtime/module/functions.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kMaxCases = 4096;

// A name may have a list of values; the cases are all the combinations.
void read_cases(const Json& node, Module& module) {
  std::vector<Assignments> cases(1);
  for (const Json& member : node.members()) {
    const std::span values =
        member.kind() == Json::Kind::kArray ? std::span(member.items()) : std::span(&member, 1);
    if (values.empty()) member.refuse("list at least one value");
    if (module.cases.size() + (cases.size() * values.size()) > kMaxCases) {
      member.refuse(fmt::format("the combinations pass the limit of {} cases", kMaxCases));
    }
    Frame scratch;
    for (const Json& value : values)
      value.blame([&] { module.assign(member.key(), value.scalar_text(), scratch); });
    std::vector<Assignments> extended;
    for (Assignments& partial : cases) {
      for (const Json& value : values) {
        extended.push_back(&value == &values.back() ? std::exchange(partial, {}) : partial);
        extended.back().emplace_back(member.key(), value.scalar_text());
      }
    }
    cases = std::move(extended);
  }
  std::ranges::move(cases, std::back_inserter(module.cases));
}

void read_columns(const Json& config, Module& module) {
  const std::vector<std::string> symbols = module.symbols();
  for (const Json& column : config.members_at("columns")) {
    if (std::ranges::count(symbols, column.string()) == 0)
      column.refuse("this is no type, dimension, scalar or optional tensor; " +
                    suggest(column.string(), symbols));
    module.columns.emplace_back(column.key(), column.string());
  }
}

const Dimension& dimension_named(const Json& node, const Module& module) {
  const Dimension* dimension = find_named(module.dimensions, node.string());
  if (dimension == nullptr)
    node.refuse("this is no dimension; " + suggest(node.string(), names_of(module.dimensions)));
  return *dimension;
}

void read_row_matching(const Json& config, Module& module) {
  if (const Json* bucket = config.find("bucket"))
    module.bucket_dimension =
        static_cast<std::size_t>(&dimension_named(*bucket, module) - module.dimensions.data());
  for (const Dimension& dimension : module.dimensions) module.row_slots.push_back(dimension.slot);
  const Json* lets = config.find("let");
  for (const Json& name : config.items_at("tuned_for_any")) {
    if (const TypeVariable* type = find_named(module.types, name.string())) {
      module.any_slots.push_back(type->slot);
    } else if (const Argument* tensor = find_named(module.args, name.string());
               tensor != nullptr && tensor->is_tensor() && tensor->optional) {
      module.any_slots.push_back(tensor->slot);
    } else if (lets != nullptr && lets->find(name.string()) != nullptr) {
      // Only a specialised let is part of a row's key, and a generic form may not specialise it.
      const Definition* let = find_named(module.constants, name.string());
      if (let != nullptr && let->value.text == let->name)
        module.any_slots.push_back(static_cast<Slot>(let->value.expr->value));
    } else {
      std::erase(module.row_slots, dimension_named(name, module).slot);
    }
  }
}

// A row was tuned on the base, and says nothing of what this module adds.
void inherit_rows(const Module& base, Module& module) {
  module.rows_from = &base;
  for (const Dimension& dimension : module.dimensions) {
    if (find_named(base.dimensions, dimension.name) == nullptr) std::erase(module.row_slots, dimension.slot);
  }
  for (const auto& [name, value] : module.constants) {
    const auto slot = static_cast<Slot>(value.expr->value);
    if (value.expr->opcode == Opcode::kSlot && value.text == name &&
        find_named(base.constants, name) == nullptr && std::ranges::count(module.any_slots, slot) == 0)
      module.any_slots.push_back(slot);
  }
}

void read_hooks(const ComposedConfig& config, Module& module) {
  for (const Json& node : config.json.members_at("hooks")) {
    const Hook& hook = module.hooks.emplace_back(
        Hook{checked_name(node, node.key()), normal_path(read_path(node)), config.folder_of(node).sources});
    if (hook.path.starts_with('/') || hook.path.starts_with("../"))
      node.refuse("give a path within the config's folder");
    if (!node.blame([&] { return hook.sources.read(hook.path); }))
      node.refuse(fmt::format("there is no file {}", hook.sources.describe(hook.path)));
  }
}

// The rest of it is read when the generic form is first needed.
void read_generic(const Json& config, const Scope& scope, Module& module) {
  module.takes_stand_ins = {"true", make_constant(1, ValueType::kBoolean)};
  const Json* generic = config.find("generic");
  if (generic == nullptr) return;
  generic->allow_keys(
      {"doc", "when", "include", "unspecialize", "specialize", "let", "require", "variants", "cases"});
  module.has_generic = std::ranges::any_of(
      generic->members(), [](const Json& member) { return member.key() != "when" && member.key() != "doc"; });
  if (const Json* when = generic->find("when"))
    module.takes_stand_ins = read_formula(*when, scope, ValueType::kBoolean, kVariesWithCall);
}

void read_module(const ComposedConfig& composed, const ModuleFinder& find_module, Module& module) {
  const Json& config = composed.json;
  module.name = read_name(config.at("name"));
  module.doc = read_doc(config);
  read_hooks(composed, module);
  Functions functions(config);
  Scope scope(functions);
  read_signature(config, module, scope);
  for (const Json& node : config.at("variants").items()) {
    Variant variant = read_variant(node, module, scope, find_module);
    if (find_named(module.variants, variant.name) != nullptr)
      node.at("name").refuse("another variant has this name");
    module.variants.push_back(std::move(variant));
  }
  if (module.variants.empty()) config.at("variants").refuse("list at least one variant");
  read_row_matching(config, module);
  if (composed.base != nullptr) {
    module.depth = std::max(module.depth, composed.base->depth + 1);
    if (!composed.changes_variants) inherit_rows(*composed.base, module);
  }
  if (module.depth > kMaxModuleDepth)
    config.refuse(
        fmt::format("modules call or extend each other past the limit of {} levels", kMaxModuleDepth));
  const Json* flops = config.find("flops");
  module.flops = flops != nullptr ? read_formula(*flops, scope, ValueType::kInteger, kVariesWithCall)
                                  : Formula{"0", make_constant(0)};
  read_columns(config, module);
  read_generic(config, scope, module);
  for (const Json& node : config.items_at("cases")) read_cases(node, module);
}

[[noreturn]] void fail_in_config(const std::string& origin, const Error& error) {
  const std::string_view message = error.what();
  fail(KILN_INVALID_CONFIG, "{}{}", message.starts_with(origin + ": ") ? "" : origin + ": ", message);
}

}  // namespace

std::shared_ptr<const Module> parse_config(std::string bytes, const std::string& origin,
                                           const SourceTree& sources, const ModuleFinder& find_module) try {
  const ModuleFinder finder =
      find_module ? find_module : [](const std::string& name, const std::string&) -> const Module& {
    fail(KILN_NOT_FOUND, "unknown module '{}'", name);
  };
  auto module = std::make_shared<Module>();
  module->origin = origin;
  module->sources = sources;
  module->config =
      std::make_shared<ComposedConfig>(compose_config(std::move(bytes), origin, sources, finder));
  read_module(*module->config, finder, *module);
  return module;
} catch (const Error& error) {
  fail_in_config(origin, error);
}

std::shared_ptr<const Module> parse_generic(const Module& module, const ModuleFinder& find_module) try {
  auto generic = std::make_shared<Module>();
  generic->origin = module.origin;
  generic->sources = module.sources;
  generic->config = std::make_shared<ComposedConfig>(compose_generic(module, find_module));
  read_module(*generic->config, find_module, *generic);
  generic->name += kGenericSuffix;
  return generic;
} catch (const Error& error) {
  fail_in_config(module.origin, error);
}

}  // namespace kiln::core
