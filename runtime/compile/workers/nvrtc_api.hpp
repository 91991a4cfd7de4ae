// The part of NVRTC that Kiln calls. A test checks it against nvrtc.h.
#pragma once

#include <cstddef>
#include <type_traits>

namespace kiln::core::nvrtc {

using Result = int;
using Program = struct OpaqueProgram*;

constexpr Result kSuccess = 0;

// X(member, symbol, signature)
#define KILN_NVRTC_FUNCTIONS(X)                                                              \
  X(version, nvrtcVersion, Result(int*, int*))                                               \
  X(error_string, nvrtcGetErrorString, const char*(Result))                                  \
  X(count_architectures, nvrtcGetNumSupportedArchs, Result(int*))                            \
  X(list_architectures, nvrtcGetSupportedArchs, Result(int*))                                \
  X(create, nvrtcCreateProgram,                                                              \
    Result(Program*, const char*, const char*, int, const char* const*, const char* const*)) \
  X(destroy, nvrtcDestroyProgram, Result(Program*))                                          \
  X(compile, nvrtcCompileProgram, Result(Program, int, const char* const*))                  \
  X(log_size, nvrtcGetProgramLogSize, Result(Program, std::size_t*))                         \
  X(log, nvrtcGetProgramLog, Result(Program, char*))                                         \
  X(cubin_size, nvrtcGetCUBINSize, Result(Program, std::size_t*))                            \
  X(cubin, nvrtcGetCUBIN, Result(Program, char*))

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a member
#define KILN_DECLARE(member, symbol, signature) std::add_pointer_t<signature> member = nullptr;
  KILN_NVRTC_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
};

}  // namespace kiln::core::nvrtc
