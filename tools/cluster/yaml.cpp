#include <yaml.h>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "tools/cluster/kubernetes.hpp"

namespace kiln::core {
namespace {

// For keys, which are letters, digits and a few marks.
bool is_plain(const std::string& key) {
  const Words others{"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
  return std::isalpha(key.front()) != 0 && std::ranges::count(others, lower_case(key)) == 0;
}

int add_scalar(yaml_document_t& document, std::string text, bool is_quoted) {
  const int node = yaml_document_add_scalar(
      &document, nullptr, reinterpret_cast<yaml_char_t*>(text.data()), static_cast<int>(text.size()),
      is_quoted ? YAML_DOUBLE_QUOTED_SCALAR_STYLE : YAML_PLAIN_SCALAR_STYLE);
  if (node == 0) fail(KILN_INVALID_ARGUMENT, "'{}' is not UTF-8, which a manifest must be", text);
  return node;
}

// Every string is quoted, since YAML would read no, 1e3 or 12:30 as something else.
int add_node(yaml_document_t& document, const Manifest& value) {
  if (value.is_string()) return add_scalar(document, value, true);
  if (value.is_primitive()) return add_scalar(document, value.dump(), false);
  if (value.is_array()) {
    const int sequence = yaml_document_add_sequence(&document, nullptr, YAML_BLOCK_SEQUENCE_STYLE);
    for (const Manifest& item : value)
      yaml_document_append_sequence_item(&document, sequence, add_node(document, item));
    return sequence;
  }
  const int mapping = yaml_document_add_mapping(&document, nullptr, YAML_BLOCK_MAPPING_STYLE);
  for (const auto& item : value.items()) {
    const int key = add_scalar(document, item.key(), !is_plain(item.key()));
    yaml_document_append_mapping_pair(&document, mapping, key, add_node(document, item.value()));
  }
  return mapping;
}

int append_to_string(void* text, unsigned char* bytes, std::size_t count) {
  static_cast<std::string*>(text)->append(reinterpret_cast<const char*>(bytes), count);
  return 1;
}

}  // namespace

std::string yaml_text(const Manifest& manifests) {
  std::string text;
  yaml_emitter_t emitter;
  yaml_emitter_initialize(&emitter);
  const std::unique_ptr<yaml_emitter_t, void (*)(yaml_emitter_t*)> owner(&emitter, yaml_emitter_delete);
  yaml_emitter_set_output(&emitter, append_to_string, &text);
  yaml_emitter_set_width(&emitter, -1);
  for (const Manifest& manifest : manifests) {
    yaml_document_t document;
    yaml_document_initialize(&document, nullptr, nullptr, nullptr, /*start_implicit=*/0, /*end_implicit=*/1);
    std::unique_ptr<yaml_document_t, void (*)(yaml_document_t*)> built(&document, yaml_document_delete);
    add_node(document, manifest);
    if (yaml_emitter_dump(&emitter, built.release()) == 0)
      fail(KILN_INTERNAL_ERROR, "cannot write YAML: {}", emitter.problem);
  }
  return text;
}

}  // namespace kiln::core
