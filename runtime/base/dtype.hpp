#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/kiln.h"

namespace kiln::core {

// Every size in bytes comes from here, since an element may be less than one.
constexpr std::int64_t bytes_of(std::int64_t elements, kiln_dtype dtype) {
  // A tensor's reach may wrap round before the binder has refused it.
  const auto count = static_cast<std::uint64_t>(elements);
  return static_cast<std::int64_t>(dtype.bits >= 8 ? count * (dtype.bits / 8U)
                                                   : ((count * dtype.bits) + 7) / 8);
}

struct DType {
  std::string_view name;
  kiln_dtype dlpack;
  std::string_view in_kernels;  // the C++ type

  // One integer for the whole of a kiln_dtype: how types are compared, and held in expressions.
  static constexpr std::int64_t id_of(kiln_dtype dtype) { return std::bit_cast<std::uint32_t>(dtype); }
  static constexpr kiln_dtype with_id(std::int64_t id) {
    return std::bit_cast<kiln_dtype>(static_cast<std::uint32_t>(id));
  }

  constexpr std::int64_t id() const { return id_of(dlpack); }
  constexpr int bits() const { return dlpack.bits; }
  constexpr std::int64_t bytes(std::integral auto elements) const {
    return bytes_of(static_cast<std::int64_t>(elements), dlpack);
  }
  // How many whole elements fit in so many bytes.
  constexpr std::int64_t elements_in(std::integral auto size) const {
    const auto room = static_cast<std::int64_t>(size);
    return bits() >= 8 ? room / bytes(1) : room * (8 / bits());
  }
  constexpr bool is_float() const {
    return dlpack.code != KILN_INT && dlpack.code != KILN_UINT && dlpack.code != KILN_BOOL;
  }
};

// A packed tensor's type and shape.
struct Layout {
  const DType* dtype = nullptr;
  std::vector<std::int64_t> shape;

  // Throws if an extent is negative or the size overflows.
  std::size_t bytes() const;
};

struct HostTensor {
  Layout layout;
  std::string bytes;
};

std::span<const DType> all_dtypes();

// Throws for a name or an id that is none of them.
const DType& dtype_named(std::string_view name);
const DType& dtype_with_id(std::int64_t id);

// For a caller's, which may be anything.
const DType& dtype_of(kiln_dtype dtype);

// The name, or DLPack's numbers for a type that Kiln does not know.
std::string describe_dtype(kiln_dtype dtype);

}  // namespace kiln::core
