// The part of NVRTC, hipRTC and Comgr that Kiln calls. A test checks it against the vendors' headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace kiln::core::rtc {

using Result = int;
using Program = struct OpaqueProgram*;

constexpr Result kSuccess = 0;

struct ComgrNode {
  std::uint64_t handle;
};

// X(member, symbol, signature). hipRTC mirrors these calls of NVRTC's.
#define KILN_RTC_FUNCTIONS(X, prefix, Binary)                                                \
  X(error_string, prefix##GetErrorString, const char*(Result))                               \
  X(create, prefix##CreateProgram,                                                           \
    Result(Program*, const char*, const char*, int, const char* const*, const char* const*)) \
  X(destroy, prefix##DestroyProgram, Result(Program*))                                       \
  X(compile, prefix##CompileProgram, Result(Program, int, const char* const*))               \
  X(add_name, prefix##AddNameExpression, Result(Program, const char*))                       \
  X(symbol_of, prefix##GetLoweredName, Result(Program, const char*, const char**))           \
  X(log_size, prefix##GetProgramLogSize, Result(Program, std::size_t*))                      \
  X(log, prefix##GetProgramLog, Result(Program, char*))                                      \
  X(binary_size, prefix##Get##Binary##Size, Result(Program, std::size_t*))                   \
  X(binary, prefix##Get##Binary, Result(Program, char*))

#define KILN_NVRTC_FUNCTIONS(X)                                   \
  X(version, nvrtcVersion, Result(int*, int*))                    \
  X(count_architectures, nvrtcGetNumSupportedArchs, Result(int*)) \
  X(list_architectures, nvrtcGetSupportedArchs, Result(int*))     \
  KILN_RTC_FUNCTIONS(X, nvrtc, CUBIN)

#define KILN_HIPRTC_FUNCTIONS(X) KILN_RTC_FUNCTIONS(X, hiprtc, Code)

#define KILN_COMGR_FUNCTIONS(X)                                                   \
  X(version, amd_comgr_get_version, void(std::size_t*, std::size_t*))             \
  X(count_targets, amd_comgr_get_isa_count, Result(std::size_t*))                 \
  X(target_at, amd_comgr_get_isa_name, Result(std::size_t, const char**))         \
  X(describe_target, amd_comgr_get_isa_metadata, Result(const char*, ComgrNode*)) \
  X(destroy_description, amd_comgr_destroy_metadata, Result(ComgrNode))

// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a member
#define KILN_DECLARE(member, symbol, signature) std::add_pointer_t<signature> member = nullptr;
struct NvrtcApi {
  KILN_NVRTC_FUNCTIONS(KILN_DECLARE)
};

struct HiprtcApi {
  KILN_HIPRTC_FUNCTIONS(KILN_DECLARE)
};

struct ComgrApi {
  KILN_COMGR_FUNCTIONS(KILN_DECLARE)
};
#undef KILN_DECLARE

}  // namespace kiln::core::rtc
