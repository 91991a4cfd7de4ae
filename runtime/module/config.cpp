#include "runtime/module/config.hpp"

#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"

namespace kiln::core {
namespace {

constexpr std::int64_t kSchemaVersion = 1;
constexpr JsonLimits kLimits{.depth = 16, .values = 20000};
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
  for (const Json& name : config.items_at("tuned_for_any")) {
    if (const TypeVariable* type = find_named(module.types, name.string())) {
      module.any_slots.push_back(type->slot);
    } else if (const Argument* tensor = find_named(module.args, name.string());
               tensor != nullptr && tensor->is_tensor() && tensor->optional) {
      module.any_slots.push_back(tensor->slot);
    } else {
      std::erase(module.row_slots, dimension_named(name, module).slot);
    }
  }
}

void read_module(const Json& config, Module& module) {
  // The version comes first: a newer one may well have keys that this one lacks.
  if (const Json* schema = config.find("schema"); schema != nullptr && schema->integer() != kSchemaVersion) {
    schema->refuse(fmt::format("this Kiln reads schema {}, not {}", kSchemaVersion, schema->integer()));
  }
  config.allow_keys({"$schema", "schema", "name", "doc", "types", "args", "let", "specialize", "require",
                     "variants", "cases", "bucket", "tuned_for_any", "flops", "columns"});
  config.at("schema");
  module.name = read_name(config.at("name"));
  module.doc = read_doc(config);
  Scope scope;
  read_signature(config, module, scope);
  for (const Json& node : config.at("variants").items()) {
    Variant variant = read_variant(node, module, scope);
    if (find_named(module.variants, variant.name) != nullptr)
      node.at("name").refuse("another variant has this name");
    module.variants.push_back(std::move(variant));
  }
  if (module.variants.empty()) config.at("variants").refuse("list at least one variant");
  read_row_matching(config, module);
  const Json* flops = config.find("flops");
  module.flops = flops != nullptr ? read_formula(*flops, scope, ValueType::kInteger, kVariesWithCall)
                                  : Formula{"0", make_constant(0)};
  read_columns(config, module);
  for (const Json& node : config.items_at("cases")) read_cases(node, module);
}

}  // namespace

std::shared_ptr<const Module> parse_config(std::string bytes, const std::string& origin, SourceTree sources) {
  auto module = std::make_shared<Module>();
  module->origin = origin;
  module->sources = std::move(sources);
  try {
    if (bytes.size() > kMaxConfigBytes)
      fail(KILN_INVALID_CONFIG, "over the limit of {} bytes", kMaxConfigBytes);
    read_module(Json::parse(decode_text(std::move(bytes)), kLimits), *module);
  } catch (const Error& error) {
    fail(KILN_INVALID_CONFIG, "{}: {}", origin, error.what());
  }
  return module;
}

}  // namespace kiln::core
