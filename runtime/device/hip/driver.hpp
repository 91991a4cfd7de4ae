// The part of the HIP runtime that Kiln calls, opened at run time. A test checks it against
// hip_runtime_api.h.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "runtime/device/peer_memory.hpp"

namespace kiln::core::hip {

using Result = int;
using Module = struct OpaqueHipModule*;
using Function = struct OpaqueHipFunction*;
using Event = void*;
using Graph = void*;
using GraphExec = void*;
using StreamHandle = void*;

constexpr Result kSuccess = 0;
constexpr Result kErrorOutOfMemory = 2;
constexpr Result kErrorNotFound = 500;
constexpr Result kErrorNotReady = 600;
constexpr Result kErrorPeerAccessAlreadyEnabled = 704;

constexpr int kFunctionStaticShared = 1;
constexpr int kCopyByAddress = 4;
constexpr int kNotCapturing = 0;
constexpr int kDeviceWallClockRate = 10017;
constexpr unsigned kFineGrained = 1;
constexpr unsigned kEnablePeerAccessAsNeeded = 1;

// hipDeviceProp_t in revision R0600, which ROCm 6 and 7 share. The function that fills it bears the revision
// in its name, so a later layout cannot arrive unnoticed.
struct Properties {
  std::array<char, 256> name;
  std::array<std::byte, 40> unused_identifiers;
  std::size_t shared_per_block;
  int registers_per_block;
  int wave_size;
  std::array<std::byte, 76> unused_limits;
  int compute_units;
  std::array<std::byte, 768> unused_capabilities;
  std::array<char, 256> target_id;
  std::array<std::byte, 56> unused_amd_details;
};

// X(member, symbol, signature)
#define KILN_HIP_FUNCTIONS(X)                                                                            \
  X(properties, hipGetDevicePropertiesR0600, Result(Properties*, int))                                   \
  X(runtime_version, hipRuntimeGetVersion, Result(int*))                                                 \
  X(error_name, hipGetErrorName, const char*(Result))                                                    \
  X(error_string, hipGetErrorString, const char*(Result))                                                \
  X(device_count, hipGetDeviceCount, Result(int*))                                                       \
  X(current_device, hipGetDevice, Result(int*))                                                          \
  X(set_device, hipSetDevice, Result(int))                                                               \
  X(load_module, hipModuleLoadData, Result(Module*, const void*))                                        \
  X(unload_module, hipModuleUnload, Result(Module))                                                      \
  X(find_function, hipModuleGetFunction, Result(Function*, Module, const char*))                         \
  X(function_attribute, hipFuncGetAttribute, Result(int*, int, Function))                                \
  X(launch, hipModuleLaunchKernel,                                                                       \
    Result(Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, StreamHandle, \
           void**, void**))                                                                              \
  X(launch_cooperative, hipModuleLaunchCooperativeKernel,                                                \
    Result(Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, StreamHandle, \
           void**))                                                                                      \
  X(allocate, hipMalloc, Result(void**, std::size_t))                                                    \
  X(release, hipFree, Result(void*))                                                                     \
  X(copy, hipMemcpyAsync, Result(void*, const void*, std::size_t, int, StreamHandle))                    \
  X(device_attribute, hipDeviceGetAttribute, Result(int*, int, int))                                     \
  X(bus_id, hipDeviceGetPCIBusId, Result(char*, int, int))                                               \
  X(allocate_with_flags, hipExtMallocWithFlags, Result(void**, std::size_t, unsigned))                   \
  X(export_memory, hipIpcGetMemHandle, Result(IpcHandle*, void*))                                        \
  X(open_memory, hipIpcOpenMemHandle, Result(void**, IpcHandle, unsigned))                               \
  X(close_memory, hipIpcCloseMemHandle, Result(void*))                                                   \
  X(can_access_peer, hipDeviceCanAccessPeer, Result(int*, int, int))                                     \
  X(enable_peer_access, hipDeviceEnablePeerAccess, Result(int, unsigned))                                \
  X(take_last_error, hipGetLastError, Result())                                                          \
  X(query_stream, hipStreamQuery, Result(StreamHandle))                                                  \
  X(create_stream, hipStreamCreateWithFlags, Result(StreamHandle*, unsigned))                            \
  X(destroy_stream, hipStreamDestroy, Result(StreamHandle))                                              \
  X(stream_device, hipStreamGetDevice, Result(StreamHandle, int*))                                       \
  X(synchronize, hipStreamSynchronize, Result(StreamHandle))                                             \
  X(exchange_capture_mode, hipThreadExchangeStreamCaptureMode, Result(int*))                             \
  X(capture_status, hipStreamIsCapturing, Result(StreamHandle, int*))                                    \
  X(begin_capture, hipStreamBeginCapture, Result(StreamHandle, int))                                     \
  X(end_capture, hipStreamEndCapture, Result(StreamHandle, Graph*))                                      \
  X(instantiate, hipGraphInstantiateWithFlags, Result(GraphExec*, Graph, unsigned long long))            \
  X(launch_graph, hipGraphLaunch, Result(GraphExec, StreamHandle))                                       \
  X(destroy_graph, hipGraphDestroy, Result(Graph))                                                       \
  X(destroy_graph_exec, hipGraphExecDestroy, Result(GraphExec))                                          \
  X(create_event, hipEventCreateWithFlags, Result(Event*, unsigned))                                     \
  X(destroy_event, hipEventDestroy, Result(Event))                                                       \
  X(record_event, hipEventRecord, Result(Event, StreamHandle))                                           \
  X(elapsed_milliseconds, hipEventElapsedTime, Result(float*, Event, Event))

// Where ROCm's libraries are looked for, as prefixes. The first is empty, for the library path.
std::vector<std::string> library_folders();

struct Driver {
  // Opened on first use. Throws, saying what to install, if there is none.
  static const Driver& get();

  void check(Result result, std::string_view action) const {
    if (result != kSuccess) [[unlikely]]
      raise(result, action);
  }
  [[noreturn]] void raise(Result result, std::string_view action) const;
  std::string describe(Result result) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a member
#define KILN_DECLARE(member, symbol, signature) std::add_pointer_t<signature> member = nullptr;
  KILN_HIP_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
};

}  // namespace kiln::core::hip
