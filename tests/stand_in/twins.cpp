// Puts the conformance suite on the stand-in drivers. They are given real cubins and code objects, and check
// them and every call. To give results, they run each binary's twin: its source, from the cache, compiled for
// the CPU.
#include <nlohmann/json.hpp>

#include "cache/disk_cache.hpp"
#include "runtime/base/text.hpp"
#include "runtime/compile/resources.hpp"
#include "runtime/compile/worker_pool.hpp"
#include "runtime/device/device.hpp"
#include "runtime/module/includes.hpp"
#include "tests/stand_in/machine.hpp"
#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

using nlohmann::json;

// The test's own files, and the shared cache.
std::vector<fs::path> files_at_hand() {
  std::vector<fs::path> files;
  // A folder may vanish meanwhile, if another thread is compiling.
  std::error_code vanished;
  for (fs::recursive_directory_iterator item(scratch_dir(), vanished), end; item != end;
       item.increment(vanished))
    files.emplace_back(*item);
  for (const core::CacheFile& file : core::DiskCache(shared_cache()).list()) files.emplace_back(file.path);
  return files;
}

core::Entry entry_with(std::string_view binary) {
  for (const fs::path& path : files_at_hand()) {
    if (path.extension() != ".kiln") continue;
    if (const auto entry = core::DiskCache::read(path); entry && entry->binary.starts_with(binary))
      return *entry;
  }
  throw std::runtime_error("the driver was given a binary that is in no cache");
}

// No test has two entries with C++ names in one source, so a mangled name is the first that is checked.
std::string in_cxx(const std::string& symbol, const std::string& source) {
  constexpr std::string_view kBefore = "decltype(&::";
  if (!symbol.starts_with("_Z")) return symbol;
  const std::size_t begin = source.find(kBefore) + kBefore.size();
  return source.substr(begin, source.find(")>::", begin) - begin);
}

std::string compile_twin(const json& metadata, const std::string& entry, const core::Target& cpu) {
  const std::string source = metadata["source"];
  std::vector<core::SourceFile> files{
      {"twin.cu",
       fmt::format("#define KILN_CPU 1\n#define KILN_WAVE_SIZE {0}\n#include \"kiln/cpu/builtins.cuh\"\n{1}"
                   "KILN_CPU_EXPORT({2}, {3})\n",
                   cpu.wave_size, source.substr(source.find("#include \"kiln/prelude.cuh\"")), entry,
                   in_cxx(entry, source))}};
  for (const fs::path& path : files_at_hand()) {
    if (metadata["headers"].contains(path.filename())) files.push_back({path.filename(), contents_of(path)});
  }
  const core::ResolvedSources twin = core::resolve_includes(core::SourceTree(files), "twin.cu", {});
  const core::CompileReply reply =
      core::WorkerPool().compile(core::find_compiler(cpu.backend, core::Settings()),
                                 {twin.text, twin.headers, core::compiler_flags({cpu, {}, {}, {}})}, 300);
  if (reply.status != KILN_OK) throw std::runtime_error(reply.log);
  return reply.binary;
}

// No test has a larger parameter, and a frame has room for this much after any of theirs.
stand_in::Work bound(const core::Kernel& kernel, core::Geometry<std::uint32_t> geometry,
                     std::span<void* const> parameters) {
  using Value = std::array<std::int64_t, 64>;
  std::vector<Value> values;
  for (const void* parameter : parameters) values.push_back(*static_cast<const Value*>(parameter));
  geometry.cluster = {1, 1, 1};  // a twin is compiled for the plain CPU
  return [&kernel, geometry, values]() mutable {
    std::vector<void*> pointers(values.size());
    std::ranges::transform(values, pointers.begin(), [](Value& value) { return value.data(); });
    kernel.launch(geometry, pointers.data(), nullptr);
  };
}

stand_in::Twin find_twin(std::string_view binary, const std::string& name) {
  const core::Entry entry = entry_with(binary);
  const json metadata = json::parse(entry.metadata);
  const core::Target target = core::Target::parse(metadata["target"].get<std::string>());
  core::Device& cpu = core::device_named(target.wave_size == 64 ? "cpu:wave64" : "cpu");
  const auto twin = std::make_shared<std::string>(compile_twin(metadata, name, cpu.facts().target));
  const core::Kernel& kernel = *cpu.load(entry.key, twin, {{name}}).front();

  const std::string source = metadata["source"];
  const std::string before_count = in_cxx(name, source) + " must take the ";
  const auto count = std::stoul(source.substr(source.find(before_count) + before_count.size()));
  const auto kernels = core::resources_of(target.backend, entry.binary, metadata["log"].get<std::string>());
  return {[&kernel, count](const auto& geometry, void* const* parameters) {
            return bound(kernel, geometry, {parameters, count});
          },
          static_cast<int>(core::find_named(kernels, name)->shared_bytes)};
}

// Tests that run on a Place are the conformance suite's; the others want launches that cost nothing.
class StandIns : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& test) override {
    ::setenv("STAND_IN_GPUS", "90,80,100", 1);
    ::setenv("STAND_IN_AMD_GPUS", "gfx942:sramecc+:xnack-,gfx1100", 1);
    stand_in::find_twin = test.value_param() != nullptr ? find_twin : nullptr;
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): GoogleTest registers its tests likewise
const bool registered = (::testing::UnitTest::GetInstance()->listeners().Append(new StandIns), true);

}  // namespace

std::vector<Place> gpus_under_test() { return {{"cuda:0"}, {"cuda:1"}, {"hip:0"}, {"hip:1"}}; }
std::vector<Place> devices_under_test() { return gpus_under_test(); }

}  // namespace kiln::test
