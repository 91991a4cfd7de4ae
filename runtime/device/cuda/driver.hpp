// The part of the CUDA driver that Kiln calls, opened at run time. A test checks it against cuda.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "runtime/device/peer_memory.hpp"

namespace kiln::core::cuda {

using Result = int;
using Ordinal = int;
using Address = unsigned long long;
using Context = struct OpaqueContext*;
using GreenContext = struct OpaqueGreenContext*;
using ContextId = unsigned long long;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using Event = void*;
using Graph = void*;
using GraphExec = void*;
using StreamHandle = void*;

constexpr Result kSuccess = 0;
constexpr Result kErrorInvalidValue = 1;
constexpr Result kErrorOutOfMemory = 2;
constexpr Result kErrorNotFound = 500;
constexpr Result kErrorNotReady = 600;
constexpr Result kErrorPeerAccessAlreadyEnabled = 704;

constexpr int kDeviceMultiprocessors = 16;
constexpr int kDeviceMajor = 75;
constexpr int kDeviceMinor = 76;
constexpr int kDeviceSharedOptIn = 97;
constexpr int kFunctionStaticShared = 1;
constexpr int kFunctionMaxDynamicShared = 8;
constexpr int kFunctionAllowLargeClusters = 14;
constexpr int kLaunchCooperative = 2;
constexpr int kLaunchClusterDimension = 4;
constexpr int kLaunchMayOverlap = 6;
constexpr int kResourceMultiprocessors = 1;
constexpr int kPointerContext = 1;
constexpr unsigned kEnablePeerAccessAsNeeded = 1;
inline constexpr std::array kMappedTypes{0, 1, 2, 4};  // unsigned, of 1, 2, 4 and 8 bytes
constexpr unsigned long long kLegacyDefaultStreamSymbols = 1;

struct LaunchAttribute {
  int id;
  alignas(8) std::array<unsigned, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared;
  StreamHandle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct DeviceResource {
  int type;
  std::array<unsigned char, 92> reserved;
  unsigned multiprocessors;
  std::array<unsigned char, 44> more;
};

// X(member, symbol, version, signature). Signatures change under one name, so each is asked for at the
// version that introduced the one given here.
#define KILN_CUDA_FUNCTIONS(X)                                                                               \
  X(init, cuInit, 2000, Result(unsigned))                                                                    \
  X(driver_version, cuDriverGetVersion, 2020, Result(int*))                                                  \
  X(error_name, cuGetErrorName, 6000, Result(Result, const char**))                                          \
  X(error_string, cuGetErrorString, 6000, Result(Result, const char**))                                      \
  X(device_count, cuDeviceGetCount, 2000, Result(int*))                                                      \
  X(device_at, cuDeviceGet, 2000, Result(Ordinal*, int))                                                     \
  X(device_name, cuDeviceGetName, 2000, Result(char*, int, Ordinal))                                         \
  X(device_attribute, cuDeviceGetAttribute, 2000, Result(int*, int, Ordinal))                                \
  X(retain_primary, cuDevicePrimaryCtxRetain, 7000, Result(Context*, Ordinal))                               \
  X(current_context, cuCtxGetCurrent, 4000, Result(Context*))                                                \
  X(current_device, cuCtxGetDevice, 2000, Result(Ordinal*))                                                  \
  X(push_context, cuCtxPushCurrent, 4000, Result(Context))                                                   \
  X(pop_context, cuCtxPopCurrent, 4000, Result(Context*))                                                    \
  X(context_id, cuCtxGetId, 12000, Result(Context, ContextId*))                                              \
  X(load_module, cuModuleLoadData, 2000, Result(Module*, const void*))                                       \
  X(unload_module, cuModuleUnload, 2000, Result(Module))                                                     \
  X(find_function, cuModuleGetFunction, 2000, Result(Function*, Module, const char*))                        \
  X(function_attribute, cuFuncGetAttribute, 2020, Result(int*, int, Function))                               \
  X(set_function_attribute, cuFuncSetAttribute, 9000, Result(Function, int, int))                            \
  X(largest_cluster, cuOccupancyMaxPotentialClusterSize, 11070, Result(int*, Function, const LaunchConfig*)) \
  X(launch, cuLaunchKernelEx, 11060, Result(const LaunchConfig*, Function, void**, void**))                  \
  X(encode_tensor_map, cuTensorMapEncodeTiled, 12000,                                                        \
    Result(void*, int, unsigned, void*, const std::uint64_t*, const std::uint64_t*, const unsigned*,         \
           const unsigned*, int, int, int, int))                                                             \
  X(allocate, cuMemAlloc, 3020, Result(Address*, std::size_t))                                               \
  X(release, cuMemFree, 3020, Result(Address))                                                               \
  X(copy, cuMemcpyAsync, 4000, Result(Address, Address, std::size_t, StreamHandle))                          \
  X(device_uuid, cuDeviceGetUuid, 11040, Result(GpuId*, Ordinal))                                            \
  X(export_memory, cuIpcGetMemHandle, 4010, Result(IpcHandle*, Address))                                     \
  X(open_memory, cuIpcOpenMemHandle, 11000, Result(Address*, IpcHandle, unsigned))                           \
  X(close_memory, cuIpcCloseMemHandle, 4010, Result(Address))                                                \
  X(pointer_attribute, cuPointerGetAttribute, 4000, Result(void*, int, Address))                             \
  X(can_access_peer, cuDeviceCanAccessPeer, 4000, Result(int*, Ordinal, Ordinal))                            \
  X(enable_peer_access, cuCtxEnablePeerAccess, 4000, Result(Context, unsigned))                              \
  X(query_stream, cuStreamQuery, 2000, Result(StreamHandle))                                                 \
  X(create_stream, cuStreamCreate, 2000, Result(StreamHandle*, unsigned))                                    \
  X(destroy_stream, cuStreamDestroy, 4000, Result(StreamHandle))                                             \
  X(stream_context, cuStreamGetCtx, 9020, Result(StreamHandle, Context*))                                    \
  X(synchronize, cuStreamSynchronize, 2000, Result(StreamHandle))                                            \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010, Result(int*))                           \
  X(capture_status, cuStreamIsCapturing, 10000, Result(StreamHandle, int*))                                  \
  X(begin_capture, cuStreamBeginCapture, 10010, Result(StreamHandle, int))                                   \
  X(end_capture, cuStreamEndCapture, 10000, Result(StreamHandle, Graph*))                                    \
  X(instantiate, cuGraphInstantiateWithFlags, 11040, Result(GraphExec*, Graph, unsigned long long))          \
  X(launch_graph, cuGraphLaunch, 10000, Result(GraphExec, StreamHandle))                                     \
  X(destroy_graph, cuGraphDestroy, 10000, Result(Graph))                                                     \
  X(destroy_graph_exec, cuGraphExecDestroy, 10000, Result(GraphExec))                                        \
  X(create_event, cuEventCreate, 2000, Result(Event*, unsigned))                                             \
  X(destroy_event, cuEventDestroy, 4000, Result(Event))                                                      \
  X(record_event, cuEventRecord, 2000, Result(Event, StreamHandle))                                          \
  X(elapsed_milliseconds, cuEventElapsedTime, 2000, Result(float*, Event, Event))

// These came with green contexts, and are null in a driver from before their versions.
#define KILN_CUDA_NEWER_FUNCTIONS(X)                                                     \
  X(context_resource, cuCtxGetDevResource, 12040, Result(Context, DeviceResource*, int)) \
  X(context_of_green, cuCtxFromGreenCtx, 12040, Result(Context*, GreenContext))          \
  X(stream_contexts, cuStreamGetCtx, 12050, Result(StreamHandle, Context*, GreenContext*))

// Where the toolkit's libraries are looked for, as prefixes. The first is empty, for the library path.
std::vector<std::string> library_folders();

struct Driver {
  // Opened and initialised on first use. Throws, saying what to install, if there is none.
  static const Driver& get();

  // Null if there is none. Any other question would be an error then, which debugging tools report.
  Context current() const {
    Context context = nullptr;
    current_context(&context);
    return context;
  }

  // Of a stream that is no default one. Until CUDA 13, the first cuStreamGetCtx refused a green context's.
  Context context_of(StreamHandle stream) const {
    Context context = nullptr;
    GreenContext green = nullptr;
    check(stream_contexts != nullptr ? stream_contexts(stream, &context, &green)
                                     : stream_context(stream, &context),
          "find the stream's context");
    if (green != nullptr) check(context_of_green(&context, green), "find the stream's green context");
    return context;
  }

  // For a function that is not in the table.
  void* resolve(const char* symbol, int version) const;

  void check(Result result, std::string_view action) const {
    if (result != kSuccess) [[unlikely]]
      raise(result, action);
  }
  [[noreturn]] void raise(Result result, std::string_view action) const;
  std::string describe(Result result) const;

  int version = 0;  // 1000 x major + 10 x minor
  Result (*get_proc_address)(const char*, void**, int, unsigned long long, int*) = nullptr;

// NOLINTNEXTLINE(bugprone-macro-parentheses): declares a member
#define KILN_DECLARE(member, symbol, version, signature) std::add_pointer_t<signature> member = nullptr;
  KILN_CUDA_FUNCTIONS(KILN_DECLARE)
  KILN_CUDA_NEWER_FUNCTIONS(KILN_DECLARE)
#undef KILN_DECLARE
};

}  // namespace kiln::core::cuda
