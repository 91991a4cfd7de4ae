#pragma once

#include <fmt/format.h>

#include <kiln/kiln.hpp>

namespace llm {

using Size = std::int64_t;
using kiln::Buffer;
using kiln::Tensor;

template <class... Values>
void require(bool condition, fmt::format_string<Values...> complaint, Values&&... values) {
  if (!condition) throw std::runtime_error(fmt::format(complaint, std::forward<Values>(values)...));
}

// Another shape for a tensor's memory, from its element `first` on.
inline Tensor view(const Tensor& of, const kiln::Dims& shape, Size first = 0,
                   const kiln::Dims& strides = {}) {
  return {static_cast<std::byte*>(of.data()) + (first * of.dtype().bits / 8), of.device(), of.dtype(), shape,
          strides};
}

inline const Tensor* if_any(const std::optional<Buffer>& buffer) { return buffer ? &*buffer : nullptr; }

inline const Tensor& needed(const std::optional<Buffer>& buffer) {
  if (!buffer) throw std::logic_error("the model lacks a tensor that its config calls for");
  return *buffer;
}

// Fills the start of a tensor, after earlier work on the stream.
template <class Element>
void upload(const std::vector<Element>& values, const Tensor& to, kiln::Stream stream = nullptr) {
  const auto status =
      kiln_device_copy(to.device(), to.data(), values.data(), values.size() * sizeof(Element), stream);
  require(status == KILN_OK, "{}", kiln_last_error());
}

}  // namespace llm
