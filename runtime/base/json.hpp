// JSON from users' files, as a small tree whose every node can say where it is.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/error.hpp"

namespace kiln::core {

struct JsonLimits {
  std::size_t depth;
  std::size_t values;
};

// An Error whose message already begins with a JSON pointer.
class JsonError : public Error {
 public:
  using Error::Error;
};

class Json {
 public:
  enum class Kind : std::uint8_t { kNull, kBoolean, kNumber, kString, kArray, kObject };

  // Comments are allowed; a repeated key is not. Stops as soon as a limit is passed.
  // With a `file`, every message about a node begins with that.
  static Json parse(std::string_view text, JsonLimits limits,
                    std::shared_ptr<const std::string> file = nullptr);

  Kind kind() const { return kind_; }
  const std::string& key() const { return key_; }  // within its object

  const std::shared_ptr<const std::string>& file() const { return file_; }
  std::size_t count_values() const;

  // For joining trees. A node that moves to another still names the place where it was written.
  std::vector<Json>& children() { return children_; }
  Json* find(std::string_view key) { return const_cast<Json*>(std::as_const(*this).find(key)); }
  void erase(std::string_view key);
  void take_place_of(const Json& other) { file_ = other.file_, pointer_ = other.pointer_; }

  // Each throws if the node is of another kind.
  bool boolean() const;
  std::int64_t integer() const;
  const std::string& string() const;
  const std::string& scalar_text() const;  // a boolean, number or string; 2.0 becomes 2
  const std::vector<Json>& items() const;
  const std::vector<Json>& members() const;  // in the file's order

  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;
  void allow_keys(std::initializer_list<std::string_view> keys) const;

  // The items or members under `key`; none if it is absent.
  const std::vector<Json>& items_at(std::string_view key) const;
  const std::vector<Json>& members_at(std::string_view key) const;

  [[noreturn]] void refuse(const std::string& problem) const;

  // Runs `read`, and blames this node for whatever error it throws.
  template <class Read>
  decltype(auto) blame(const Read& read) const {
    try {
      return read();
    } catch (const JsonError&) {
      throw;
    } catch (const Error& error) {
      refuse(error.what());
    }
  }

 private:
  friend class JsonBuilder;

  void expect(Kind kind) const;

  Kind kind_ = Kind::kNull;
  std::string key_;
  std::shared_ptr<const std::string> file_;
  std::string pointer_;
  std::string text_;
  std::vector<Json> children_;
};

}  // namespace kiln::core
