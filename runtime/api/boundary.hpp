// What the C entry points share. No exception crosses them.
#pragma once

#include <cstring>

#include "runtime/base/error.hpp"
#include "runtime/dispatch/runtime.hpp"

namespace kiln::core {

inline std::string& last_error() {
  thread_local std::string message;
  return message;
}

inline kiln_status report(kiln_status status, const char* message) noexcept {
  try {
    last_error() = message;
  } catch (const std::bad_alloc&) {
    last_error().clear();
  }
  return status;
}

template <class Action>
kiln_status guarded(const Action& action) noexcept {
  try {
    action();
    return KILN_OK;
  } catch (const Error& error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return report(KILN_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(KILN_INTERNAL_ERROR, error.what());
  }
}

template <class Pointee>
Pointee* non_null(Pointee* pointer, const char* name) {
  if (pointer == nullptr) [[unlikely]]
    fail(KILN_INVALID_ARGUMENT, "'{}' is null", name);
  return pointer;
}

template <class Element>
std::span<const Element> array_of(const Element* elements, std::size_t count, const char* name) {
  return {count > 0 ? non_null(elements, name) : nullptr, count};
}

template <class Struct>
std::size_t known_size(const Struct& given) {
  if (given.size < sizeof(given.size))
    fail(KILN_INVALID_ARGUMENT, "a struct's `size` is not set; give it the struct's sizeof");
  return std::min(given.size, sizeof(Struct));
}

// Fields that an older caller's struct lacks are zero. So must those be that a newer caller's adds.
template <class Struct>
Struct read_sized(const Struct* given) {
  if (given == nullptr) return {};
  if (given->size == sizeof(Struct)) [[likely]]
    return *given;
  constexpr std::size_t kLargest = 4096;
  if (given->size > kLargest)
    fail(KILN_INVALID_ARGUMENT, "a struct's `size` is {}; give it the struct's sizeof", given->size);
  const std::string_view bytes(reinterpret_cast<const char*>(given), given->size);
  if (bytes.find_first_not_of('\0', known_size(*given)) != std::string_view::npos)
    fail(KILN_INVALID_ARGUMENT, "a struct sets a field from a later release than this library, {}",
         kiln_version());
  Struct whole{};
  std::memcpy(&whole, given, known_size(*given));
  return whole;
}

template <class Struct>
void write_sized(Struct* out, Struct value) {
  value.size = known_size(*non_null(out, "the result"));
  std::memcpy(out, &value, value.size);
}

inline Overrides overrides_in(const kiln_op_options* options) {
  const kiln_op_options given = read_sized(options);
  Overrides overrides{given.variant != nullptr ? given.variant : "", {}};
  for (const kiln_param& param : array_of(given.params, given.param_count, "params")) {
    if (!overrides.params.emplace(non_null(param.name, "a parameter's name"), param.value).second)
      fail(KILN_INVALID_ARGUMENT, "the parameter '{}' is given twice", param.name);
  }
  return overrides;
}

inline Runtime& unwrap(kiln_runtime* runtime) {
  return *reinterpret_cast<Runtime*>(non_null(runtime, "runtime"));
}

inline const Module& module_of(const kiln_op* op) {
  return reinterpret_cast<const Operator*>(non_null(op, "op"))->module();
}

}  // namespace kiln::core
