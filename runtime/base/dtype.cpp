#include "runtime/base/dtype.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

constexpr auto kDTypes = std::to_array<DType>({
    {"f8_e4m3", {KILN_F8_E4M3, 8, 1}, "kiln::f8_e4m3"},
    {"f8_e5m2", {KILN_F8_E5M2, 8, 1}, "kiln::f8_e5m2"},
    {"f8_e4m3fnuz", {KILN_F8_E4M3FNUZ, 8, 1}, "kiln::f8_e4m3fnuz"},
    {"f8_e5m2fnuz", {KILN_F8_E5M2FNUZ, 8, 1}, "kiln::f8_e5m2fnuz"},
    {"f16", {KILN_FLOAT, 16, 1}, "kiln::f16"},
    {"bf16", {KILN_BFLOAT, 16, 1}, "kiln::bf16"},
    {"f32", {KILN_FLOAT, 32, 1}, "float"},
    {"f64", {KILN_FLOAT, 64, 1}, "double"},
    {"i8", {KILN_INT, 8, 1}, "signed char"},
    {"i16", {KILN_INT, 16, 1}, "short"},
    {"i32", {KILN_INT, 32, 1}, "int"},
    {"i64", {KILN_INT, 64, 1}, "long long"},
    {"u8", {KILN_UINT, 8, 1}, "unsigned char"},
    {"u16", {KILN_UINT, 16, 1}, "unsigned short"},
    {"u32", {KILN_UINT, 32, 1}, "unsigned"},
    {"u64", {KILN_UINT, 64, 1}, "unsigned long long"},
    {"bool", {KILN_BOOL, 8, 1}, "bool"},
});

}  // namespace

std::size_t Layout::bytes() const {
  std::int64_t elements = 1;
  std::int64_t at_most = dtype->bytes(1);
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(at_most, extent, &at_most))
      fail(KILN_INVALID_ARGUMENT, "the shape {} is negative or too large", shape);
    elements *= extent;
  }
  return static_cast<std::size_t>(dtype->bytes(elements));
}

std::span<const DType> all_dtypes() { return kDTypes; }

const DType& dtype_named(std::string_view name) {
  if (const DType* dtype = find_named(kDTypes, name)) return *dtype;
  fail(KILN_INVALID_ARGUMENT, "unknown type '{}'; {}", name, suggest(name, names_of(kDTypes)));
}

const DType& dtype_with_id(std::int64_t id) {
  const auto* dtype = std::ranges::find(kDTypes, id, &DType::id);
  if (dtype == kDTypes.end()) fail(KILN_INTERNAL_ERROR, "no type has the id {}", id);
  return *dtype;
}

const DType& dtype_of(kiln_dtype dtype) {
  const auto* known = std::ranges::find(kDTypes, DType::id_of(dtype), &DType::id);
  if (known == kDTypes.end())
    fail(KILN_INVALID_ARGUMENT, "the type {} is none of Kiln's", describe_dtype(dtype));
  return *known;
}

std::string describe_dtype(kiln_dtype dtype) {
  const auto* known = std::ranges::find(kDTypes, DType::id_of(dtype), &DType::id);
  if (known != kDTypes.end()) return std::string(known->name);
  return fmt::format("(DLPack code {}, {} bits, {} lanes)", dtype.code, dtype.bits, dtype.lanes);
}

}  // namespace kiln::core
