#include "tests/stand_in/stand_in.hpp"

#include <elf.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <sstream>
#include <vector>

namespace kiln::core::cuda {

struct OpaqueContext {
  Ordinal ordinal;
};

struct OpaqueKernel {
  int sm;
  int most_dynamic_shared = 48 * 1024;
};

struct OpaqueLibrary {
  int sm;
  std::string section_names;
  std::map<std::string, OpaqueKernel> kernels;
};

namespace {

constexpr Result kInvalidValue = 1;
constexpr Result kNoDevice = 100;
constexpr Result kInvalidImage = 200;
constexpr Result kNoBinaryForGpu = 209;
constexpr Result kNotSupported = 801;

int setting(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : fallback;
}

struct State {
  State() {
    const char* listed = std::getenv("STAND_IN_GPUS");
    std::istringstream text(listed != nullptr ? listed : "90");
    for (std::string sm; std::getline(text, sm, ',');) {
      primaries.push_back({static_cast<Ordinal>(gpus.size())});
      gpus.push_back(std::stoi(sm));
    }
  }

  std::vector<int> gpus;
  std::vector<OpaqueContext> primaries;
  std::atomic<int> refusals = setting("STAND_IN_REFUSALS", 0);
  std::mutex mutex;
  std::list<OpaqueLibrary> libraries;
};

State& state() {
  static auto* const instance = new State;
  return *instance;
}

struct ThreadState {
  std::array<Context, 8> stack;  // the bottom is always null
  int depth;
  test::StandInLaunch last;
};
thread_local ThreadState thread;

Context current() { return thread.stack[thread.depth]; }

// A stream is its context.
Context context_of(StreamHandle stream) {
  return reinterpret_cast<Address>(stream) <= kLastDefaultStream ? current() : static_cast<Context>(stream);
}

template <class Out, class Value>
Result give(Out* out, Value value) {
  *out = value;
  return kSuccess;
}

Result push(Context context) { return give(&thread.stack[++thread.depth], context); }

Result device_attribute(int* value, int which, Ordinal ordinal) {
  const int sm = state().gpus.at(ordinal);
  switch (which) {
    case kDeviceMajor: return give(value, sm / 10);
    case kDeviceMinor: return give(value, sm % 10);
    case kDeviceMultiprocessors: return give(value, 132);
    case kDeviceSharedOptIn: return give(value, (sm == 90 ? 227 : 163) * 1024);
    default: return kInvalidValue;
  }
}

Result load(Library* library, const void* image) {
  const auto* bytes = static_cast<const char*>(image);
  if (std::memcmp(bytes, ELFMAG, SELFMAG) != 0 || state().refusals-- > 0) return kInvalidImage;
  Elf64_Ehdr header;
  std::memcpy(&header, bytes, sizeof(header));
  Elf64_Shdr names;
  std::memcpy(&names, bytes + header.e_shoff + (header.e_shstrndx * sizeof(names)), sizeof(names));
  const int sm = static_cast<int>(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff);
  const std::scoped_lock lock(state().mutex);
  state().libraries.push_back({sm, {bytes + names.sh_offset, names.sh_size}, {}});
  return give(library, &state().libraries.back());
}

Result find_kernel(KernelHandle* kernel, Library library, const char* name) {
  if (library->section_names.find(std::string(".text.") + name + '\0') == std::string::npos) return kErrorNotFound;
  return give(kernel, &library->kernels.try_emplace(name, OpaqueKernel{library->sm}).first->second);
}

Result launch(const LaunchConfig* config, Function function, void** parameters, void** /*extra*/) {
  const auto& kernel = *reinterpret_cast<KernelHandle>(function);
  Context context = context_of(config->stream);
  if (context == nullptr) return kErrorInvalidContext;
  if (kernel.sm != state().gpus[context->ordinal]) return kNoBinaryForGpu;
  if (static_cast<int>(config->shared) > kernel.most_dynamic_shared) return kInvalidValue;
  test::StandInLaunch& last = thread.last;
  last = {*config, {}, context, context->ordinal, *static_cast<void**>(parameters[0]), last.launches + 1};
  if (config->attribute_count > 0) std::copy_n(config->attributes->value.begin(), 3, last.cluster.begin());
  return kSuccess;
}

// Functions with nothing to do succeed if they may, and the rest say that they are not supported.
template <Result Outcome, class Signature>
struct Answer;
template <Result Outcome, class... Parameters>
struct Answer<Outcome, Result(Parameters...)> {
  static Result call(Parameters... /*unused*/) { return Outcome; }
};

template <class... Parameters>
void succeed(Result (*&function)(Parameters...)) {
  function = Answer<kSuccess, Result(Parameters...)>::call;
}

Driver implement() {
  Driver driver;
#define KILN_REFUSE(member, symbol, version, signature) driver.member = Answer<kNotSupported, signature>::call;
  KILN_CUDA_FUNCTIONS(KILN_REFUSE)
#undef KILN_REFUSE
  driver.init = [](unsigned) { return state().gpus.empty() ? kNoDevice : kSuccess; };
  driver.driver_version = [](int* version) { return give(version, setting("STAND_IN_VERSION", 13000)); };
  driver.error_name = driver.error_string = [](Result result, const char** text) {
    return give(text, result == kNoDevice ? "no device" : "the stand-in refused");
  };
  driver.device_count = [](int* count) { return give(count, static_cast<int>(state().gpus.size())); };
  driver.device_at = give<Ordinal, int>;
  driver.device_name = [](char* name, int size, Ordinal) { return std::strncpy(name, "stand-in GPU", size), kSuccess; };
  driver.device_attribute = device_attribute;
  driver.retain_primary = [](Context* context, Ordinal ordinal) { return give(context, &state().primaries.at(ordinal)); };
  driver.current_device = [](Ordinal* ordinal) { return current() != nullptr ? give(ordinal, current()->ordinal) : kErrorInvalidContext; };
  driver.push_context = push;
  driver.pop_context = [](Context* context) { return give(context, thread.stack[thread.depth--]); };
  driver.load_library = [](Library* library, const void* image, auto... /*options*/) { return load(library, image); };
  driver.find_kernel = find_kernel;
  driver.kernel_function = [](Function* function, KernelHandle kernel) { return give(function, reinterpret_cast<Function>(kernel)); };
  driver.kernel_attribute = [](int* value, int, KernelHandle, Ordinal) { return give(value, 0); };
  driver.set_kernel_attribute = [](int which, int value, KernelHandle kernel, Ordinal) {
    return which == kFunctionMaxDynamicShared ? give(&kernel->most_dynamic_shared, value) : kSuccess;
  };
  driver.launch = launch;
  driver.allocate = [](Address* address, std::size_t bytes) {
    if (current() == nullptr) return kErrorInvalidContext;
    return give(address, reinterpret_cast<Address>(std::aligned_alloc(256, (bytes + 255) / 256 * 256)));
  };
  driver.release = [](Address address) { return std::free(std::bit_cast<void*>(address)), kSuccess; };
  driver.copy = [](Address to, Address from, std::size_t bytes, StreamHandle) {
    return std::memcpy(std::bit_cast<void*>(to), std::bit_cast<void*>(from), bytes), kSuccess;
  };
  driver.create_stream = [](StreamHandle* stream, unsigned) { return give(stream, current()); };
  driver.stream_context = [](StreamHandle stream, Context* context) { return give(context, context_of(stream)); };
  succeed(driver.unload_library);
  succeed(driver.destroy_stream);
  succeed(driver.synchronize);
  succeed(driver.exchange_capture_mode);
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
      KILN_CUDA_FUNCTIONS(KILN_EXPORT)
#undef KILN_EXPORT
      // What tests and benchmarks call besides.
      exported("cuModuleLoadData", 2000, load),
      exported("cuModuleGetFunction", 2000, find_kernel),
      exported("cuCtxGetCurrent", 4000, +[](Context* context) { return give(context, current()); }),
      exported("cuCtxCreate", 3020, +[](Context* context, unsigned, Ordinal ordinal) { return push(*context = new OpaqueContext{ordinal}); }),
      exported("cuCtxDestroy", 4000, +[](Context context) { return delete context, --thread.depth, kSuccess; }),
  };
}

}  // namespace
}  // namespace kiln::core::cuda

// A symbol is known only at the version of its signature, so asking at any other fails.
// NOLINTNEXTLINE(readability-identifier-naming): the driver's name
extern "C" int cuGetProcAddress_v2(const char* symbol, void** function, int version, unsigned long long /*flags*/, int* /*status*/) {
  using namespace kiln::core::cuda;
  static const auto* const exports = new std::vector(list_exports());
  if (version > setting("STAND_IN_VERSION", 13000)) return kInvalidValue;
  const auto found = std::ranges::find_if(*exports, [&](const Export& each) { return each.symbol == symbol && each.version == version; });
  return give(function, found != exports->end() ? found->function : nullptr);
}

kiln::test::StandInLaunch* kiln::test::stand_in_last_launch() { return &kiln::core::cuda::thread.last; }
