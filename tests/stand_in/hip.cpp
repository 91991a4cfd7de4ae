#include "tests/stand_in/hip.hpp"

#include <elf.h>

#include <cstring>
#include <list>
#include <map>
#include <mutex>

#include "runtime/device/capture.hpp"
#include "runtime/device/hip/driver.hpp"
#include "tests/stand_in/machine.hpp"

namespace kiln::core::hip {

using namespace test::stand_in;

struct OpaqueHipFunction {
  int ordinal;
  Twin twin;
};

struct OpaqueHipModule {
  int ordinal;
  std::string_view image;  // not copied, as HIP does not promise to
  std::list<OpaqueHipFunction> functions;
};

namespace {

constexpr unsigned kLdsBytes = 65536;

struct State {
  State() {
    for (std::size_t i = 0; i < gpus.size(); ++i) default_streams.push_back(new_stream(static_cast<int>(i)));
  }

  std::vector<std::string> gpus = list_in("STAND_IN_AMD_GPUS", "");
  std::vector<test::stand_in::Stream*> default_streams;
  std::mutex mutex;
  std::list<OpaqueHipModule> modules;
};

State& state() {
  static auto* const instance = new State;
  return *instance;
}

thread_local int current = 0;
thread_local test::HipLaunch last;

test::stand_in::Stream& stream_of(StreamHandle handle) {
  return is_default_stream(handle) ? *state().default_streams[current]
                                   : *static_cast<test::stand_in::Stream*>(handle);
}

Result describe(Properties* properties, int ordinal) {
  const std::string& id = state().gpus.at(ordinal);
  std::strcpy(properties->name.data(), "stand-in AMD GPU");
  id.copy(properties->target_id.data(), properties->target_id.size());
  properties->shared_per_block = kLdsBytes;
  properties->wave_size = id.starts_with("gfx9") ? 64 : 32;
  properties->compute_units = 304;
  return kSuccess;
}

// By the ELF header's flags, as LLVM's guide lays them out: the processor, then two bits for each feature.
bool can_run(const std::string& gpu, Elf64_Word flags) {
  const std::map<Elf64_Word, std::string> processors{
      {0x3f, "gfx90a"}, {0x41, "gfx1100"}, {0x4c, "gfx942"}, {0x4e, "gfx1201"}};
  const auto agrees = [&](const std::string& feature, Elf64_Word setting) {
    return setting < 2 || gpu.find(feature + (setting == 3 ? '+' : '-')) != std::string::npos;
  };
  return processors.contains(flags & 0xff) && processors.at(flags & 0xff) == gpu.substr(0, gpu.find(':')) &&
         agrees("xnack", flags >> 8 & 3) && agrees("sramecc", flags >> 10 & 3);
}

Result load(Module* module, const void* image) {
  const std::string_view bytes = accept_image(image);
  if (bytes.empty()) return kInvalidImage;
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof(header));
  if (header.e_machine != EM_AMDGPU || !can_run(state().gpus[current], header.e_flags))
    return kNoBinaryForGpu;
  const std::scoped_lock lock(state().mutex);
  return give(module, &state().modules.emplace_back(OpaqueHipModule{current, bytes, {}}));
}

Result find_function(Function* function, Module module, const char* name) {
  if (module->image.find('\0' + std::string(name) + ".kd") == std::string_view::npos) return kErrorNotFound;
  const OpaqueHipFunction found{module->ordinal,
                                find_twin != nullptr ? find_twin(module->image, name) : Twin()};
  return give(function, &module->functions.emplace_back(found));
}

// Like the real one, it does not count static shared memory against the limit.
Result launch(Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
              unsigned z, unsigned shared, StreamHandle handle, void** parameters, void** /*extra*/) {
  test::stand_in::Stream& stream = stream_of(handle);
  if (stream.ordinal != current || function->ordinal != current) return kInvalidHandle;
  if (shared > kLdsBytes) return kInvalidValue;
  last = {{{grid_x, grid_y, grid_z}, {x, y, z}, {}, shared},
          handle,
          current,
          *static_cast<void**>(parameters[0]),
          last.launches + 1};
  return function->twin.bind ? submit(stream, function->twin.bind(last.geometry, parameters)) : kSuccess;
}

Driver implement() {
  Driver driver;
#define KILN_REFUSE(member, symbol, signature) driver.member = Unsupported<signature>::call;
  KILN_HIP_FUNCTIONS(KILN_REFUSE)
#undef KILN_REFUSE
  driver.runtime_version = [](int* version) {
    return give(version, number_in("STAND_IN_HIP_VERSION", 60342134));
  };
  driver.device_count = [](int* count) {
    return state().gpus.empty() ? kNoDevice : give(count, static_cast<int>(state().gpus.size()));
  };
  driver.properties = describe;
  driver.current_device = [](int* ordinal) { return give(ordinal, current); };
  driver.set_device = [](int ordinal) { return give(&current, ordinal); };
  driver.load_module = load;
  driver.unload_module = [](Module) { return kSuccess; };
  driver.find_function = find_function;
  driver.function_attribute = [](int* value, int which, Function function) {
    return which == kFunctionStaticShared ? give(value, function->twin.static_shared) : kInvalidValue;
  };
  driver.launch = launch;
  driver.launch_cooperative = [](Function function, unsigned x, unsigned y, unsigned z, unsigned width,
                                 unsigned height, unsigned depth, unsigned shared, StreamHandle stream,
                                 void** parameters) {
    return launch(function, x, y, z, width, height, depth, shared, stream, parameters, nullptr);
  };
  driver.allocate = allocate;
  driver.release = release;
  driver.copy = [](void* to, const void* from, std::size_t bytes, int kind, StreamHandle stream) {
    return kind == kCopyByAddress ? copy(to, from, bytes, stream_of(stream)) : kInvalidValue;
  };
  driver.create_stream = [](StreamHandle* stream, unsigned) { return give(stream, new_stream(current)); };
  driver.stream_device = [](StreamHandle stream, int* ordinal) {
    return give(ordinal, stream_of(stream).ordinal);
  };
  driver.synchronize = [](StreamHandle stream) { return synchronize(stream_of(stream)); };
  driver.query_stream = [](StreamHandle stream) { return query(stream_of(stream)); };
  driver.device_attribute = [](int* value, int which, int) {
    return which == kDeviceWallClockRate ? give(value, 100'000) : kInvalidValue;
  };
  driver.bus_id = [](char* id, int size, int ordinal) {
    return std::snprintf(id, size, "0000:%02x:00.0", ordinal), kSuccess;
  };
  driver.allocate_with_flags = [](void** memory, std::size_t bytes, unsigned) {
    return allocate(memory, bytes);
  };
  driver.can_access_peer = can_access_peer;
  driver.enable_peer_access = [](int peer, unsigned) { return enable_peer_access(current, peer); };
  driver.take_last_error = [] { return kSuccess; };
  add_graph_calls(driver);
  return driver;
}

}  // namespace

KILN_HIP_FUNCTIONS(KILN_EXPORT_MEMBER)

}  // namespace kiln::core::hip

kiln::test::HipLaunch* kiln::test::last_hip_launch() { return &kiln::core::hip::last; }
