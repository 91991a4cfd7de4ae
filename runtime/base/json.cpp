#include "runtime/base/json.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

// Pointers are stored whole in every node, so a long key would multiply.
constexpr std::size_t kMaxPointerBytes = 1024;

std::string_view describe(Json::Kind kind) {
  constexpr std::array<std::string_view, 6> kNames{"null",     "true or false", "a number",
                                                   "a string", "an array",      "an object"};
  return kNames[static_cast<std::size_t>(kind)];
}

// RFC 6901.
std::string escape_for_pointer(std::string_view key) {
  std::string escaped;
  for (const char c : key) {
    if (c == '~' || c == '/') {
      escaped += c == '~' ? "~0" : "~1";
    } else {
      escaped += c;
    }
  }
  return escaped;
}

const std::vector<Json>& nothing() {
  static const auto* const none = new std::vector<Json>;
  return *none;
}

}  // namespace

// Takes nlohmann's SAX events.
class JsonBuilder {
 public:
  JsonBuilder(JsonLimits limits, std::shared_ptr<const std::string> file) : limits_(limits) {
    root_.file_ = std::move(file);
  }

  Json take() { return std::move(root_); }

  bool null() { return leaf(Json::Kind::kNull, ""); }
  bool boolean(bool value) { return leaf(Json::Kind::kBoolean, value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return leaf(Json::Kind::kNumber, std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) { return leaf(Json::Kind::kNumber, std::to_string(value)); }
  bool number_float(double value, const std::string& /*in_the_locale*/) {
    return leaf(Json::Kind::kNumber, fmt::format("{}", value));
  }
  bool string(std::string& value) { return leaf(Json::Kind::kString, std::move(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_array(std::size_t /*size*/) { return open(Json::Kind::kArray); }
  bool start_object(std::size_t /*size*/) { return open(Json::Kind::kObject); }

  bool key(std::string& key) {
    key_ = std::move(key);
    return true;
  }

  bool end_array() {
    open_.pop_back();
    return true;
  }

  bool end_object() {
    std::vector<std::string_view> keys;
    for (const Json& member : open_.back()->children_) keys.emplace_back(member.key_);
    std::ranges::sort(keys);
    if (const auto twice = std::ranges::adjacent_find(keys); twice != keys.end()) {
      open_.back()->refuse(fmt::format("the key '{}' appears twice; keep one", *twice));
    }
    return end_array();
  }

  static bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                          const std::exception& error) {
    constexpr std::size_t kLongestMessage = 300;
    const std::string_view message = error.what();
    fail(KILN_INVALID_ARGUMENT, "not JSON: {}", message.substr(message.find("] ") + 2, kLongestMessage));
  }

 private:
  Json& add(Json::Kind kind) {
    if (++values_ > limits_.values)
      fail(KILN_INVALID_ARGUMENT, "over the limit of {} JSON values", limits_.values);
    Json* node = &root_;
    if (!open_.empty()) {
      Json& parent = *open_.back();
      const bool named = parent.kind_ == Json::Kind::kObject;
      const std::string step = named ? escape_for_pointer(key_) : std::to_string(parent.children_.size());
      if (parent.pointer_.size() + step.size() >= kMaxPointerBytes) {
        parent.refuse(
            fmt::format("the keys down to a value here pass the limit of {} bytes", kMaxPointerBytes));
      }
      node = &parent.children_.emplace_back();
      node->pointer_ = parent.pointer_ + '/' + step;
      node->file_ = parent.file_;
      if (named) node->key_ = key_;
    }
    node->kind_ = kind;
    return *node;
  }

  bool leaf(Json::Kind kind, std::string text) {
    add(kind).text_ = std::move(text);
    return true;
  }

  bool open(Json::Kind kind) {
    Json& node = add(kind);
    if (open_.size() == limits_.depth)
      node.refuse(fmt::format("nested past the limit of {} levels", limits_.depth));
    open_.push_back(&node);
    return true;
  }

  JsonLimits limits_;
  std::size_t values_ = 0;
  Json root_;
  std::vector<Json*> open_;
  std::string key_;
};

Json Json::parse(std::string_view text, JsonLimits limits, std::shared_ptr<const std::string> file) {
  JsonBuilder builder(limits, std::move(file));
  nlohmann::json::sax_parse(text, &builder, nlohmann::json::input_format_t::json, /*strict=*/true,
                            /*ignore_comments=*/true);
  return builder.take();
}

void Json::refuse(const std::string& problem) const {
  // The message quotes the file, whose control characters must not reach a terminal or end a C string.
  std::string message = file_ ? *file_ + ": " : "";
  for (const char c : (pointer_.empty() ? "top level" : pointer_) + ": " + problem) {
    const auto code = static_cast<unsigned char>(c);
    message += code < ' ' ? fmt::format("\\x{:02x}", code) : std::string(1, c);
  }
  throw JsonError(KILN_INVALID_ARGUMENT, message);
}

std::size_t Json::count_values() const {
  std::size_t count = 1;
  for (const Json& child : children_) count += child.count_values();
  return count;
}

void Json::erase(std::string_view key) {
  std::erase_if(children_, [&](const Json& member) { return member.key_ == key; });
}

void Json::expect(Kind kind) const {
  if (kind_ != kind) refuse(fmt::format("expected {}, found {}", describe(kind), describe(kind_)));
}

bool Json::boolean() const {
  expect(Kind::kBoolean);
  return text_ == "true";
}

std::int64_t Json::integer() const {
  expect(Kind::kNumber);
  if (const auto value = parse_number<std::int64_t>(text_)) return *value;
  refuse(fmt::format("expected a 64-bit integer, found {}", text_));
}

const std::string& Json::string() const {
  expect(Kind::kString);
  return text_;
}

const std::string& Json::scalar_text() const {
  if (kind_ != Kind::kBoolean && kind_ != Kind::kNumber && kind_ != Kind::kString) {
    refuse(fmt::format("expected a number, a string, true or false, found {}", describe(kind_)));
  }
  return text_;
}

const std::vector<Json>& Json::items() const {
  expect(Kind::kArray);
  return children_;
}

const std::vector<Json>& Json::members() const {
  expect(Kind::kObject);
  return children_;
}

const Json* Json::find(std::string_view key) const {
  const auto member = std::ranges::find(members(), key, &Json::key_);
  return member != children_.end() ? &*member : nullptr;
}

const Json& Json::at(std::string_view key) const {
  if (const Json* member = find(key)) return *member;
  refuse(fmt::format("the key '{}' is missing", key));
}

void Json::allow_keys(std::initializer_list<std::string_view> keys) const {
  for (const Json& member : members()) {
    if (std::ranges::find(keys, member.key_) == keys.end()) {
      member.refuse(
          fmt::format("unknown key '{}'; {}", member.key_, suggest(member.key_, {keys.begin(), keys.end()})));
    }
  }
}

const std::vector<Json>& Json::items_at(std::string_view key) const {
  const Json* member = find(key);
  return member != nullptr ? member->items() : nothing();
}

const std::vector<Json>& Json::members_at(std::string_view key) const {
  const Json* member = find(key);
  return member != nullptr ? member->members() : nothing();
}

}  // namespace kiln::core
