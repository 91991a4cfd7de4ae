#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/base/error.hpp"

namespace kiln::core::collectives {

// Text of a fixed size, to be sent. What does not fit is cut off.
template <std::size_t Size>
struct Text {
  Text() = default;
  explicit Text(std::string_view text) { text.copy(letters.data(), Size); }

  std::string_view view() const { return {letters.data(), ::strnlen(letters.data(), Size)}; }

  std::array<char, Size> letters{};
};

// The ranks' talk on the host, while they set up or close. Every rank makes each call.
class Rendezvous {
 public:
  using AllGather = std::function<void(const void* mine, void* all, std::size_t bytes)>;

  // Throws on every rank, unless all have the same release and agree on who is who.
  Rendezvous(int rank, int world, AllGather all_gather);

  template <class Message>
  std::vector<Message> gather(const Message& mine) const {
    static_assert(std::has_unique_object_representations_v<Message>, "its every byte is sent");
    std::vector<Message> all(world);
    all_gather_(&mine, all.data(), sizeof(Message));
    return all;
  }

  // Each takes that step, and all learn the first rank's error, if any: so none is left waiting for one that
  // has given up.
  std::optional<Error> attempt(const std::function<void()>& step) const;

  void together(const std::function<void()>& step) const {
    if (const std::optional<Error> error = attempt(step)) throw Error(*error);
  }

  const int rank;
  const int world;

 private:
  AllGather all_gather_;
};

}  // namespace kiln::core::collectives
