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
  ContextId id;
};

struct OpaqueFunction {
  ContextId context;
  int most_dynamic_shared = 48 * 1024;
};

struct OpaqueModule {
  ContextId context;
  std::string section_names;
  std::map<std::string, OpaqueFunction> functions;
};

namespace {

constexpr Result kNoDevice = 100;
constexpr Result kInvalidImage = 200;
constexpr Result kInvalidContext = 201;
constexpr Result kNoBinaryForGpu = 209;
constexpr Result kInvalidHandle = 400;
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
      primaries.push_back({static_cast<Ordinal>(gpus.size()), ++contexts});
      gpus.push_back(std::stoi(sm));
    }
  }

  std::vector<int> gpus;
  std::vector<OpaqueContext> primaries;
  std::atomic<int> refusals = setting("STAND_IN_REFUSALS", 0);
  std::mutex mutex;
  std::list<OpaqueModule> modules;
  std::atomic<ContextId> contexts = 0;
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
    default: return kErrorInvalidValue;
  }
}

Result load(Module* module, const void* image) {
  if (current() == nullptr) return kInvalidContext;
  const auto* bytes = static_cast<const char*>(image);
  if (std::memcmp(bytes, ELFMAG, SELFMAG) != 0 || state().refusals-- > 0) return kInvalidImage;
  Elf64_Ehdr header;
  std::memcpy(&header, bytes, sizeof(header));
  Elf64_Shdr names;
  std::memcpy(&names, bytes + header.e_shoff + (header.e_shstrndx * sizeof(names)), sizeof(names));
  const int sm = static_cast<int>(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff);
  if (sm != state().gpus[current()->ordinal]) return kNoBinaryForGpu;
  const std::scoped_lock lock(state().mutex);
  state().modules.push_back({current()->id, {bytes + names.sh_offset, names.sh_size}, {}});
  return give(module, &state().modules.back());
}

Result find_function(Function* function, Module module, const char* name) {
  if (module->section_names.find(std::string(".text.") + name + '\0') == std::string::npos)
    return kErrorNotFound;
  return give(function, &module->functions.try_emplace(name, OpaqueFunction{module->context}).first->second);
}

Result context_id(Context context, ContextId* id) {
  if (context == nullptr) context = current();
  return context != nullptr ? give(id, context->id) : kInvalidContext;
}

Result launch(const LaunchConfig* config, Function function, void** parameters, void** /*extra*/) {
  Context context = context_of(config->stream);
  if (context == nullptr) return kInvalidContext;
  if (function->context != context->id) return kInvalidHandle;
  if (static_cast<int>(config->shared) > function->most_dynamic_shared) return kErrorInvalidValue;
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
#define KILN_REFUSE(member, symbol, version, signature) \
  driver.member = Answer<kNotSupported, signature>::call;
  KILN_CUDA_FUNCTIONS(KILN_REFUSE)
#undef KILN_REFUSE
  driver.init = [](unsigned) { return state().gpus.empty() ? kNoDevice : kSuccess; };
  driver.driver_version = [](int* version) { return give(version, setting("STAND_IN_VERSION", 13000)); };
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
    return give(context, &state().primaries.at(ordinal));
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
  driver.function_attribute = [](int* value, int, Function) { return give(value, 0); };
  driver.set_function_attribute = [](Function function, int which, int value) {
    return which == kFunctionMaxDynamicShared ? give(&function->most_dynamic_shared, value) : kSuccess;
  };
  driver.launch = launch;
  driver.allocate = [](Address* address, std::size_t bytes) {
    if (current() == nullptr) return kInvalidContext;
    return give(address, reinterpret_cast<Address>(std::aligned_alloc(256, (bytes + 255) / 256 * 256)));
  };
  driver.release = [](Address address) { return std::free(std::bit_cast<void*>(address)), kSuccess; };
  driver.copy = [](Address to, Address from, std::size_t bytes, StreamHandle) {
    return std::memcpy(std::bit_cast<void*>(to), std::bit_cast<void*>(from), bytes), kSuccess;
  };
  driver.create_stream = [](StreamHandle* stream, unsigned) { return give(stream, current()); };
  driver.stream_context = [](StreamHandle stream, Context* context) {
    return give(context, context_of(stream));
  };
  succeed(driver.unload_module);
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
  if (version > setting("STAND_IN_VERSION", 13000)) return kErrorInvalidValue;
  const auto found = std::ranges::find_if(
      *exports, [&](const Export& each) { return each.symbol == symbol && each.version == version; });
  return give(function, found != exports->end() ? found->function : nullptr);
}

kiln::test::StandInLaunch* kiln::test::stand_in_last_launch() { return &kiln::core::cuda::thread.last; }
