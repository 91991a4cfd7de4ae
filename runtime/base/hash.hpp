#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace kiln::core {

// XXH3-128, in its canonical big-endian form.
struct Digest {
  std::array<std::uint8_t, 16> bytes{};

  static Digest of(std::string_view data);

  std::string hex() const;
  std::string_view raw() const { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
  auto operator<=>(const Digest&) const = default;
};

// The digest of a sequence of fields. Moving a character from one field to the next changes it.
class FieldHasher {
 public:
  FieldHasher() { digests_.reserve(32 * sizeof(Digest)); }

  FieldHasher& add(std::string_view field) {
    digests_ += Digest::of(field).raw();
    return *this;
  }
  Digest digest() const { return Digest::of(digests_); }

 private:
  std::string digests_;
};

}  // namespace kiln::core
