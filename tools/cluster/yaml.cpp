#include <yaml-cpp/emitter.h>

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

// U+FDD0 to U+FDEF, and the last two of each plane: the library would replace them.
bool has_noncharacter(std::string_view text) {
  for (std::size_t i = 0; i + 2 < text.size(); ++i) {
    const std::string_view three = text.substr(i, 3), two = three.substr(1);
    const bool ends_a_plane = three[0] == '\xef' || (three[0] & 0xcf) == 0x8f;
    if ((three >= "\ufdd0" && three <= "\ufdef") ||
        (ends_a_plane && (two == "\xbf\xbe" || two == "\xbf\xbf")))
      return true;
  }
  return false;
}

// Every string is quoted, since YAML would read no, 1e3 or 12:30 as something else.
void emit(YAML::Emitter& out, const Manifest& value) {
  if (value.is_string()) {
    if (has_noncharacter(value.get<std::string>()))
      fail(KILN_INVALID_ARGUMENT, "{} has a Unicode noncharacter, so it takes --json or --submit",
           value.dump());
    out << YAML::DoubleQuoted << value.get<std::string>();
  } else if (value.is_boolean()) {
    out << value.get<bool>();
  } else if (value.is_number()) {
    out << value.get<std::int64_t>();
  } else {
    if (value.empty()) out << YAML::Flow;
    out << (value.is_object() ? YAML::BeginMap : YAML::BeginSeq);
    for (const auto& item : value.items()) {
      if (value.is_object())
        out << YAML::Key << (is_plain(item.key()) ? YAML::Auto : YAML::DoubleQuoted) << item.key()
            << YAML::Value;
      emit(out, item.value());
    }
    out << (value.is_object() ? YAML::EndMap : YAML::EndSeq);
  }
}

}  // namespace

std::string yaml_text(const Manifest& manifests) {
  std::string text;
  for (const Manifest& manifest : manifests) {
    YAML::Emitter out;
    out.SetOutputCharset(YAML::EscapeNonAscii);
    emit(out, manifest);
    if (!out.good()) fail(KILN_INTERNAL_ERROR, "cannot write YAML: {}", out.GetLastError());
    text += fmt::format("---\n{}\n", out.c_str());
  }
  return text;
}

}  // namespace kiln::core
