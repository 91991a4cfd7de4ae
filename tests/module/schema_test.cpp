// The published schema against the configs, and against the parser.
#include <nlohmann/json.hpp>
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include "runtime/base/text.hpp"
#include "runtime/module/config.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;
using nlohmann::json;

constexpr const char* kEveryKey = R"json({
  "$schema": "module.schema.json", "schema": 1, "name": "all", "doc": "", "types": {"T": ["f32"]},
  "args": [
    {"name": "x", "doc": "", "in": "T[M, N]", "strides": ["ld"], "random": {"mean": 1, "deviation": 2}},
    {"name": "y", "out": "T[M + 1]", "optional": true, "tolerance": 0.1}, {"name": "z", "inout": "T[]"},
    {"name": "a", "scalar": "f32", "per": "M", "default": 1, "min": 0, "max": 2, "allow_nan": true},
    {"name": "mode", "choice": ["on", "off"]},
    {"name": "ends", "in": "i32[M]", "optional": true, "with": "y", "contents": {"offsets": "N", "longest": 2}}],
  "let": {"BIG": "N > 8"}, "specialize": ["BIG"], "require": ["N > 0"],
  "flops": "M * N", "columns": {"rows": "M"},
  "variants": [
    {"name": "one", "doc": "", "targets": ["sm_80+"], "when": "M > 1", "source": "a.cu", "entry": "a", "pass": ["x"],
     "tune": {"B": {"values": [1], "default": 1}}, "let": {"C": 2}, "require": ["B < C"],
     "options": {"max_registers": 64, "fast_math": true}, "workspace": {"w": "f32[M]"},
     "launch": {"grid": [1], "block": [1], "cluster": [1], "shared": 0}},
    {"name": "two", "source": "a.cu", "steps": [{"entry": "a", "pass": [], "launch": {"grid": [1], "block": [1]}}]}],
  "cases": [{"M": [1, 2], "N": 3}]})json";

json published_schema() { return json::parse(contents_of(source_dir() / "configs/module.schema.json")); }

bool is_valid(const json& config) {
  const json document = published_schema();
  valijson::Schema schema;
  valijson::SchemaParser().populateSchema(valijson::adapters::NlohmannJsonAdapter(document), schema);
  return valijson::Validator().validate(schema, valijson::adapters::NlohmannJsonAdapter(config), nullptr);
}

TEST(Schema, AcceptsEveryConfigInTheProject) {
  for (const char* folder : {"configs/modules", "configs/lib", "examples", "runtime/measure/probes"}) {
    for (const fs::path& path : fs::recursive_directory_iterator(source_dir() / folder)) {
      if (path.extension() != ".json") continue;
      EXPECT_TRUE(is_valid(json::parse(contents_of(path), nullptr, true, /*ignore_comments=*/true))) << path;
    }
  }
  for (const char* needed : {"/args/0/in", "/variants/0/entry", "/variants/0/launch/grid"})
    EXPECT_FALSE(is_valid(json::parse(kEveryKey).patch({{{"op", "remove"}, {"path", needed}}}))) << needed;
  EXPECT_TRUE(is_valid(json::parse(kEveryKey)));
  EXPECT_EQ(parse_config(kEveryKey, "", {})->variants.size(), 2);
}

// Faced with a key like none that it knows, the parser lists those it does.
TEST(Schema, HasExactlyTheParsersKeys) {
  const json schema = published_schema();
  const std::map<std::string, std::string> places{
      {"", ""},
      {"/args/0", "/definitions/argument"},
      {"/args/0/random", "/definitions/argument/properties/random"},
      {"/args/5/contents", "/definitions/argument/properties/contents"},
      {"/variants/0", "/definitions/variant"},
      {"/variants/0/tune/B", "/definitions/variant/properties/tune/additionalProperties"},
      {"/variants/0/options", "/definitions/variant/properties/options"},
      {"/variants/0/launch", "/definitions/launch"},
      {"/variants/1/steps/0", "/definitions/step"}};
  for (const auto& [in_config, in_schema] : places) {
    json config = json::parse(kEveryKey);
    config[json::json_pointer(in_config + "/zzzzzz")] = 1;
    EXPECT_FALSE(is_valid(config)) << in_config;
    const std::string message = error_of([&] { parse_config(config.dump(), "", {}); });
    std::vector<std::string> keys;
    for (const auto& property : schema.at(json::json_pointer(in_schema + "/properties")).items())
      keys.push_back(' ' + property.key());
    EXPECT_THAT(split(message.substr(message.find("choices are") + 11), ','),
                ::testing::UnorderedElementsAreArray(keys));
  }
  EXPECT_EQ(schema["definitions"]["element_type"]["enum"], json(names_of(all_dtypes())));
}

}  // namespace
}  // namespace kiln::core
