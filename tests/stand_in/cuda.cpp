#include "tests/stand_in/cuda.hpp"

#include <elf.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "runtime/device/capture.hpp"
#include "tests/stand_in/machine.hpp"

namespace kiln::core::cuda {

using namespace test::stand_in;

struct OpaqueContext {
  Ordinal ordinal;
  ContextId id;
  int multiprocessors = 132;
  int largest_cluster = number_in("STAND_IN_LARGEST_CLUSTER", 16);
  bool is_green = false;
  test::stand_in::Stream* default_stream = new_stream(ordinal, this);
};

struct OpaqueFunction {
  ContextId context;
  Twin twin;
  int most_dynamic_shared = (48 * 1024) - twin.static_shared;
  bool allows_large_clusters = false;
};

struct OpaqueModule {
  ContextId context;
  std::string image;
  std::map<std::string, OpaqueFunction> functions;
};

namespace {

constexpr Result kInvalidClusterSize = 912;

struct State {
  State() {
    for (const std::string& sm : list_in("STAND_IN_GPUS", "90")) {
      primaries.push_back(new OpaqueContext{static_cast<Ordinal>(gpus.size()), ++contexts});
      gpus.push_back(std::stoi(sm));
    }
  }

  std::vector<int> gpus;
  std::vector<Context> primaries;
  std::mutex mutex;
  std::list<OpaqueModule> modules;
  std::map<Address, Context> owners;
  std::atomic<ContextId> contexts = 0;
};

State& state() {
  static auto* const instance = new State;
  return *instance;
}

struct ThreadState {
  std::array<Context, 8> stack;  // the bottom is always null
  int depth;
  test::CudaLaunch last;
};
thread_local ThreadState thread;

Context current() { return thread.stack[thread.depth]; }

// Null for a default stream with no context.
test::stand_in::Stream* stream_of(StreamHandle handle) {
  if (!is_default_stream(handle)) return static_cast<test::stand_in::Stream*>(handle);
  return current() != nullptr ? current()->default_stream : nullptr;
}

Context context_of(StreamHandle handle) {
  const auto* stream = stream_of(handle);
  return stream != nullptr ? static_cast<Context>(stream->context) : nullptr;
}

Result push(Context context) { return give(&thread.stack[++thread.depth], context); }

Result device_attribute(int* value, int which, Ordinal ordinal) {
  const int sm = state().gpus.at(ordinal);
  switch (which) {
    case kDeviceMajor: return give(value, sm / 10);
    case kDeviceMinor: return give(value, sm % 10);
    case kDeviceMultiprocessors: return give(value, 132);
    case kDeviceSharedOptIn: return give(value, (sm == 90 ? 227 : 163) * 1024);
    default: return kErrorInvalidValue;
  }
}

Result load(Module* module, const void* image) {
  if (current() == nullptr) return kInvalidContext;
  const std::string_view bytes = accept_image(image);
  if (bytes.empty()) return kInvalidImage;
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof(header));
  const int sm = static_cast<int>(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff);
  const int own = state().gpus[current()->ordinal];
  if (sm > own || sm / 10 != own / 10) return kNoBinaryForGpu;
  const std::scoped_lock lock(state().mutex);
  state().modules.push_back({current()->id, std::string(bytes), {}});
  return give(module, &state().modules.back());
}

Result find_function(Function* function, Module module, const char* name) {
  if (module->image.find(std::string(".text.") + name + '\0') == std::string::npos) return kErrorNotFound;
  const OpaqueFunction found{module->context, find_twin != nullptr ? find_twin(module->image, name) : Twin()};
  return give(function, &module->functions.try_emplace(name, found).first->second);
}

Result context_id(Context context, ContextId* id) {
  if (context == nullptr) context = current();
  return context != nullptr ? give(id, context->id) : kInvalidContext;
}

Result launch(const LaunchConfig* config, Function function, void** parameters, void** /*extra*/) {
  Context context = context_of(config->stream);
  if (context == nullptr) return kInvalidContext;
  if (function->context != context->id) return kInvalidHandle;
  if (std::cmp_greater(config->shared, function->most_dynamic_shared)) return kErrorInvalidValue;
  test::CudaLaunch& last = thread.last;
  last = {*config, {}, context, context->ordinal, *static_cast<void**>(parameters[0]), last.launches + 1};
  for (const auto& [which, value] : std::span(config->attributes, config->attribute_count)) {
    if (which != kLaunchClusterDimension) continue;
    if (config->grid[0] % value[0] != 0) return kErrorInvalidValue;
    const auto most =
        function->allows_large_clusters ? context->largest_cluster : std::min(context->largest_cluster, 8);
    if (std::cmp_greater(value[0] * value[1] * value[2], most)) return kInvalidClusterSize;
    std::copy_n(value.begin(), 3, last.cluster.begin());
  }
  if (!function->twin.bind) return kSuccess;
  return submit(*stream_of(config->stream),
                function->twin.bind({config->grid, config->block, {}, config->shared}, parameters));
}

// By the rules in cuda.h, for maps that are not interleaved.
Result encode_tensor_map(void* map, int type, unsigned rank, void* data, const std::uint64_t* extents,
                         const std::uint64_t* strides, const unsigned* box, const unsigned* steps,
                         int interleave, int swizzle, int /*promotion*/, int /*fill*/) {
  if (current() == nullptr) return kInvalidContext;
  const unsigned row_bytes = box[0] * std::array{1U, 2U, 4U, 4U, 8U}.at(type);
  bool is_legal = reinterpret_cast<std::uintptr_t>(map) % 64 == 0 &&
                  reinterpret_cast<std::uintptr_t>(data) % 16 == 0 && rank >= 1 && rank <= 5 &&
                  interleave == 0 && row_bytes % 16 == 0 &&
                  (swizzle == 0 || (swizzle <= 3 && row_bytes <= 16U << swizzle));
  for (unsigned i = 0; is_legal && i < rank; ++i) {
    is_legal = extents[i] >= 1 && extents[i] <= 1ULL << 32 && box[i] >= 1 && box[i] <= 256 && steps[i] >= 1 &&
               steps[i] <= 8 && (i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < 1ULL << 40));
  }
  if (!is_legal) return kErrorInvalidValue;
  std::memset(map, 0xff, 128);
  return kSuccess;
}

void add_peer_calls(Driver& driver) {
  driver.query_stream = [](StreamHandle stream) {
    return current() != nullptr ? query(*stream_of(stream)) : kInvalidContext;
  };
  driver.device_uuid = [](GpuId* id, Ordinal ordinal) { return give(id, GpuId{static_cast<char>(ordinal)}); };
  driver.can_access_peer = can_access_peer;
  driver.pointer_attribute = [](void* value, int which, Address address) {
    const std::scoped_lock lock(state().mutex);
    return which == kPointerContext ? give(static_cast<Context*>(value), state().owners.at(address))
                                    : kErrorInvalidValue;
  };
  driver.enable_peer_access = [](Context peer, unsigned) {
    return current() != nullptr ? enable_peer_access(current()->ordinal, peer->ordinal) : kInvalidContext;
  };
}

void add_green_calls(Driver& driver) {
  driver.stream_contexts = [](StreamHandle stream, Context* context, GreenContext* green) {
    Context own = context_of(stream);
    *green = own->is_green ? reinterpret_cast<GreenContext>(own) : nullptr;
    return give(context, own->is_green ? state().primaries[own->ordinal] : own);
  };
  driver.context_of_green = [](Context* context, GreenContext green) {
    return give(context, reinterpret_cast<Context>(green));
  };
  driver.context_resource = [](Context context, DeviceResource* resource, int type) {
    return type == kResourceMultiprocessors
               ? give(&resource->multiprocessors, static_cast<unsigned>(context->multiprocessors))
               : kErrorInvalidValue;
  };
  driver.largest_cluster = [](int* blocks, Function function, const LaunchConfig*) {
    return give(blocks, std::min(current()->largest_cluster, function->allows_large_clusters ? 16 : 8));
  };
}

Driver implement() {
  Driver driver;
#define KILN_REFUSE(member, symbol, version, signature) driver.member = Unsupported<signature>::call;
  KILN_CUDA_FUNCTIONS(KILN_REFUSE)
#undef KILN_REFUSE
  driver.init = [](unsigned) { return state().gpus.empty() ? kNoDevice : kSuccess; };
  driver.driver_version = [](int* version) { return give(version, number_in("STAND_IN_VERSION", 13000)); };
  driver.error_name = driver.error_string = [](Result result, const char** text) {
    return give(text, result == kNoDevice ? "no device" : "the stand-in refused");
  };
  driver.device_count = [](int* count) { return give(count, static_cast<int>(state().gpus.size())); };
  driver.device_at = give<Ordinal, int>;
  driver.device_name = [](char* name, int size, Ordinal) {
    return std::strncpy(name, "stand-in GPU", size), kSuccess;
  };
  driver.device_attribute = device_attribute;
  driver.retain_primary = [](Context* context, Ordinal ordinal) {
    return give(context, state().primaries.at(ordinal));
  };
  driver.current_device = [](Ordinal* ordinal) {
    return current() != nullptr ? give(ordinal, current()->ordinal) : kInvalidContext;
  };
  driver.current_context = [](Context* context) { return give(context, current()); };
  driver.push_context = push;
  driver.pop_context = [](Context* context) { return give(context, thread.stack[thread.depth--]); };
  driver.context_id = context_id;
  driver.load_module = load;
  driver.find_function = find_function;
  driver.function_attribute = [](int* value, int, Function function) {
    return give(value, function->twin.static_shared);
  };
  driver.set_function_attribute = [](Function function, int which, int value) {
    if (which == kFunctionAllowLargeClusters) function->allows_large_clusters = value != 0;
    return which == kFunctionMaxDynamicShared ? give(&function->most_dynamic_shared, value) : kSuccess;
  };
  driver.launch = launch;
  driver.encode_tensor_map = encode_tensor_map;
  driver.allocate = [](Address* address, std::size_t bytes) {
    if (current() == nullptr) return kInvalidContext;
    const Result result = allocate(reinterpret_cast<void**>(address), bytes);
    const std::scoped_lock lock(state().mutex);
    if (result == kSuccess) state().owners[*address] = current();
    return result;
  };
  driver.release = [](Address address) { return release(std::bit_cast<void*>(address)); };
  driver.copy = [](Address to, Address from, std::size_t bytes, StreamHandle stream) {
    if (current() == nullptr) return kInvalidContext;
    return copy(std::bit_cast<void*>(to), std::bit_cast<void*>(from), bytes, *stream_of(stream));
  };
  driver.synchronize = [](StreamHandle stream) {
    return current() != nullptr ? synchronize(*stream_of(stream)) : kInvalidContext;
  };
  driver.create_stream = [](StreamHandle* stream, unsigned) {
    return current() != nullptr ? give(stream, new_stream(current()->ordinal, current())) : kInvalidContext;
  };
  driver.stream_context = [](StreamHandle stream, Context* context) {
    // As cuda.h 12.6 and 12.8 say.
    return context_of(stream)->is_green ? kNotSupported : give(context, context_of(stream));
  };
  add_green_calls(driver);
  driver.unload_module = [](Module) { return kSuccess; };
  add_peer_calls(driver);
  add_graph_calls(driver);
  return driver;
}

struct Export {
  std::string_view symbol;
  int version;
  void* function;
};

template <class Function>
Export exported(std::string_view symbol, int version, Function* function) {
  return {symbol, version, reinterpret_cast<void*>(function)};
}

std::vector<Export> list_exports() {
  const Driver driver = implement();
  return {
#define KILN_EXPORT(member, symbol, version, signature) exported(#symbol, version, driver.member),
      KILN_CUDA_FUNCTIONS(KILN_EXPORT) KILN_CUDA_NEWER_FUNCTIONS(KILN_EXPORT)
#undef KILN_EXPORT
      // What tests call besides.

      exported(
          "cuCtxCreate", 3020,
          +[](Context* context, unsigned, Ordinal ordinal) {
            return push(*context = new OpaqueContext{ordinal, ++state().contexts});
          }),
      exported(
          "cuCtxDestroy", 4000, +[](Context context) { return delete context, --thread.depth, kSuccess; }),
  };
}

}  // namespace
}  // namespace kiln::core::cuda

// A symbol is known only at the version of its signature, so asking at any other fails.
// NOLINTNEXTLINE(readability-identifier-naming): the driver's name
extern "C" int cuGetProcAddress_v2(const char* symbol, void** function, int version,
                                   unsigned long long /*flags*/, int* /*status*/) {
  using namespace kiln::core::cuda;
  static const auto* const exports = new std::vector(list_exports());
  if (version > number_in("STAND_IN_VERSION", 13000)) return kErrorInvalidValue;
  const auto found = std::ranges::find_if(
      *exports, [&](const Export& each) { return each.symbol == symbol && each.version == version; });
  return give(function, found != exports->end() ? found->function : nullptr);
}

kiln::core::cuda::StreamHandle kiln::test::new_green_stream(int multiprocessors, int largest_cluster) {
  using namespace core::cuda;
  const auto* context = new OpaqueContext{0, ++state().contexts, multiprocessors, largest_cluster, true};
  return context->default_stream;
}

kiln::test::CudaLaunch* kiln::test::last_cuda_launch() { return &kiln::core::cuda::thread.last; }
