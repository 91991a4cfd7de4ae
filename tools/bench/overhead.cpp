// kiln-overhead: what libkiln.so adds to the CUDA driver's own time and memory.
//
// Each measurement runs in a new process, and is set against the same cubins loaded and launched by bare
// driver calls. Run it with the stand-in driver on the library path to see Kiln's share alone.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <kiln/monitor.hpp>
#include <kiln/ops/gemm.hpp>
#include <thread>

#include "runtime/device/capture.hpp"
#include "runtime/device/cuda/context.hpp"
#include "tools/bench/warm_call.hpp"

namespace {

namespace core = kiln::core;
namespace cuda = core::cuda;
namespace fs = std::filesystem;
using namespace kiln::bench;

constexpr int kSpecializations = 20;
constexpr int kProcesses = 15;

double resident_bytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(::sysconf(_SC_PAGESIZE));
}

using Figures = std::array<double, 5>;

// This process never starts the driver, so its children can.
template <class Measure>
Figures in_new_process(const Measure& measure) {
  const core::FileDescriptor result = core::memory_file();
  std::fflush(stdout);
  const pid_t child = ::fork();
  if (child == 0) {
    try {
      const Figures figures = measure();
      std::fflush(stdout);
      ::_exit(::write(result.get(), &figures, sizeof(figures)) > 0 ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      ::_exit(1);
    }
  }
  ::waitpid(child, nullptr, 0);
  Figures figures{};
  if (::pread(result.get(), &figures, sizeof(figures), 0) <= 0)
    throw std::runtime_error("a measurement failed");
  return figures;
}

// A context, a stream and tensors: all that is not under measurement.
class Bench {
 public:
  explicit Bench(fs::path cache) : cache_(std::move(cache)) {
    driver_.check(driver_.create_stream(&stream_, core::kStreamNonBlocking), "create a stream");
    std::vector<float> values(kVocabulary);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * 7919 % 100003) / 5000;
    logits_.upload(values);
  }

  kiln::Runtime runtime(const std::string& tuned = "") const {
    return kiln::Runtime({.cache_dir = cache_, .tuned = tuned});
  }
  void wait() const { device_.synchronize(stream_); }

  void add(const kiln::Op& op, int amount) const { op({x_, amount}, stream_); }

  void prepare_add(const kiln::Op& op, int amount) const { op.prepare({x_, amount}); }

  void sample(const kiln::Runtime& runtime) const { call_sample(runtime, logits_, tokens_, stream_); }
  kiln::BoundCall bind_sample(const kiln::Runtime& runtime) const {
    return bound_sample(runtime, logits_, tokens_);
  }

  kiln::Stream stream() const { return stream_; }

  std::string cubin(std::string_view mark) const { return binary_marked(cache_, mark); }
  std::string add_cubin(int amount) const { return cubin(add_mark(amount)); }

  cuda::Function bare_load(const std::string& cubin, const char* name) const {
    cuda::Module module = nullptr;
    cuda::Function function = nullptr;
    driver_.check(driver_.load_module(&module, cubin.data()), "load a module");
    driver_.check(driver_.find_function(&function, module, name), "find a function");
    return function;
  }

  // What any launcher must ask the driver, if it is to follow the caller's context.
  void identify_context() const {
    cuda::Context context = nullptr;
    cuda::ContextId id = 0;
    driver_.stream_context(stream_, &context);
    driver_.context_id(context, &id);
  }

  void bare_add(cuda::Function function) {
    void* x = x_.data();
    std::int64_t n = x_.shape()[0];
    std::array<void*, 2> parameters{&x, &n};
    const cuda::LaunchConfig config{{1, 1, 1}, {128, 1, 1}, 0, stream_, nullptr, 0};
    driver_.check(driver_.launch(&config, function, parameters.data(), nullptr), "launch");
  }

  // The launch that the hopper variant makes for one row, with parameters laid out beforehand.
  void bare_sample(cuda::Function function) {
    std::array<cuda::LaunchAttribute, 2> attributes{
        {{cuda::kLaunchClusterDimension, {8, 1, 1}}, {cuda::kLaunchMayOverlap, {1}}}};
    const cuda::LaunchConfig config{{8, 1, 1}, {512, 1, 1}, 0, stream_, attributes.data(), attributes.size()};
    driver_.check(driver_.launch(&config, function, sample_parameters_.data(), nullptr), "launch");
  }

 private:
  fs::path cache_;
  const cuda::Driver& driver_ = cuda::Driver::get();
  cuda::ContextScope context_{driver_, cuda::Gpu(driver_, 0).primary()};
  kiln::Stream stream_ = nullptr;
  kiln::Device device_ = kiln::Device::cuda();
  kiln::Buffer x_{device_, kiln::f32, {128}};
  kiln::Buffer logits_{device_, kiln::f32, {1, kVocabulary}};
  kiln::Buffer tokens_{device_, kiln::i32, {1}};
  SampleParameters sample_parameters_{logits_, tokens_};
};

Figures fill_cache(const fs::path& cache) {
  const Bench bench(cache);
  const double cold = seconds_for([&] {
    bench.sample(bench.runtime());
    bench.wait();
  });
  fmt::print("{}\nfirst sample call, empty cache    {:.2f} s\n", kiln::Device::cuda().info().model, cold);
  kiln::Runtime runtime = bench.runtime();
  const kiln::Op op = open_add(runtime);
  for (int amount = 0; amount <= kSpecializations; ++amount) bench.add(op, amount);
  return {};
}

// A thousand rows, of which one is for the benchmark's call.
std::string write_table(const fs::path& folder) {
  std::ofstream table(folder / "tuned.csv");
  table << "module,target,amount,N,variant,params\n";
  for (int n = 1; n <= 1000; ++n)
    table << fmt::format("add,{},1,{},portable,\n", kiln::Device::cuda().info().target, n);
  return folder / "tuned.csv";
}

Figures warm_calls(const fs::path& cache) {
  Bench bench(cache);
  kiln::Runtime runtime = bench.runtime();
  const kiln::Op op = open_add(runtime);
  cuda::Function add = bench.bare_load(bench.add_cubin(1), "add");
  cuda::Function sample = bench.bare_load(bench.cubin(kSampleMark), "sample");
  report_warm_call("one-line kernel", bench, [&] { bench.bare_add(add); }, [&] { bench.add(op, 1); });
  kiln::set_event_callback(runtime, [](const kiln_event&) {});
  kiln::set_log_callback([](kiln_log_level, std::string_view) {});
  report_warm_call("that, with callbacks", bench, [&] { bench.bare_add(add); }, [&] { bench.add(op, 1); });
  kiln::Runtime with_rows = bench.runtime(write_table(cache));
  const kiln::Op tuned = open_add(with_rows);
  report_warm_call("that, by a tuned row", bench, [&] { bench.bare_add(add); }, [&] { bench.add(tuned, 1); });
  report_warm_call(
      "context look-up alone", bench, [&] { bench.bare_add(add); },
      [&] { bench.identify_context(), bench.bare_add(add); });
  report_warm_call("sample", bench, [&] { bench.bare_sample(sample); }, [&] { bench.sample(runtime); });
  const kiln::BoundCall bound = bench.bind_sample(runtime);
  report_warm_call(
      "sample, bound", bench, [&] { bench.bare_sample(sample); }, [&] { bound(bench.stream()); });
  const auto resident_after_calls = [&] {
    for (int i = 0; i < 200000; ++i) bench.add(op, 1);
    bench.wait();
    return resident_bytes();
  };
  resident_bytes();
  const double before = resident_after_calls();  // the driver's queues have reached their full size
  fmt::print("memory after 200,000 more calls   {:+.0f} bytes\n", resident_after_calls() - before);
  return {};
}

// A bound call stands for the bare side, since that would have to encode tensor maps too.
Figures gemm_calls(const fs::path& cache) {
  const Bench bench(cache);
  const kiln::Runtime runtime = bench.runtime();
  const kiln::Buffer x(kiln::Device::cuda(), kiln::bf16, {64, 64});
  const kiln::Buffer y(kiln::Device::cuda(), kiln::bf16, {64, 64});
  fmt::print("opening gemm, with its tuned rows {:.1f} ms\n",
             1e3 * seconds_for([&] { runtime.op("gemm").query({x, x, y}); }));
  const kiln::BoundCall bound = runtime.op("gemm").bind({x, x, y});
  report_warm_call(
      "gemm, over a bound one", bench, [&] { bound(bench.stream()); },
      [&] { kiln::gemm(runtime, x, x, y, {}, bench.stream()); });
  return {};
}

// Quiet spells alternate with ones in which another thread has the same runtime compile new kernels.
Figures calls_beside_compiles(const fs::path& cache) {
  const Bench bench(cache);
  kiln::Runtime runtime = bench.runtime();
  const kiln::Op op = open_add(runtime);
  std::array<std::vector<double>, 2> times;
  for (int spell = 0, amount = 1000; spell < 20; ++spell) {
    const std::jthread compiling([&](const std::stop_token& stop) {
      while (spell % 2 == 1 && !stop.stop_requested()) bench.prepare_add(op, ++amount);
    });
    for (double seconds = 0; seconds < 0.1; bench.wait()) {
      for (int i = 0; i < 100; ++i)
        seconds += times[spell % 2].emplace_back(seconds_for([&] { bench.add(op, 1); }));
    }
  }
  std::array<double, 2> p99{};
  for (std::size_t side = 0; side < 2; ++side) {
    std::ranges::sort(times[side]);
    p99[side] = 1e9 * times[side][times[side].size() * 99 / 100];
  }
  fmt::print("warm call, p99, beside {} compiles: quiet {:.0f} ns, busy {:.0f} ns   {:.2f}x\n",
             runtime.stats().compiles, p99[0], p99[1], p99[1] / p99[0]);
  return {};
}

enum Figure : std::uint8_t { kSetUp, kSample, kBareOneLine, kOneLine, kMemory };

// Both sides first load and launch another kernel by bare calls, which takes the driver's own start out of
// it.
Figures first_launches(const fs::path& cache, bool with_kiln) {
  Bench bench(cache);
  std::vector<std::string> cubins;
  for (int amount = 0; amount <= kSpecializations; ++amount) cubins.push_back(bench.add_cubin(amount));
  const std::string sample_cubin = bench.cubin(kSampleMark);
  bench.bare_add(bench.bare_load(cubins[0], "add"));
  bench.wait();

  Figures figures{};
  figures[kMemory] = -resident_bytes();
  std::optional<kiln::Runtime> runtime;
  if (with_kiln) figures[kSetUp] = seconds_for([&] { runtime.emplace(bench.runtime()).op("sample"); });
  figures[kSample] = seconds_for(
      [&] { runtime ? bench.sample(*runtime) : bench.bare_sample(bench.bare_load(sample_cubin, "sample")); });
  figures[kMemory] += resident_bytes();

  // The driver's speed varies from process to process, so here the two sides take turns within one.
  const kiln::Op op = open_add(runtime ? *runtime : runtime.emplace(bench.runtime()));
  std::array<std::vector<double>, 2> each;
  for (int amount = 1; amount <= kSpecializations; ++amount) {
    const bool kilns_turn = (amount % 2 == 0) == with_kiln;
    bench.wait();
    each[kilns_turn ? 1 : 0].push_back(seconds_for([&] {
      kilns_turn ? bench.add(op, amount) : bench.bare_add(bench.bare_load(cubins[amount], "add"));
    }));
  }
  figures[kBareOneLine] = median(each[0]);
  figures[kOneLine] = median(each[1]);
  if (runtime->stats().compiles != 0) throw std::runtime_error("a kernel was not found on disk");
  return figures;
}

void report_first_launches(const fs::path& cache) {
  std::array<std::array<std::vector<double>, 5>, 2> runs;
  for (int process = 0; process < 2 * kProcesses; ++process) {
    const Figures figures = in_new_process([&] { return first_launches(cache, process % 2 == 1); });
    for (std::size_t i = 0; i < figures.size(); ++i) runs[process % 2][i].push_back(figures[i]);
  }
  const auto& [bare, with_kiln] = runs;
  fmt::print("making a runtime, opening sample  {:.0f} us\n", 1e6 * median(with_kiln[kSetUp]));
  const auto compare = [](const char* name, double bare_time, double kiln_time) {
    fmt::print("from disk, {:<22} bare {:7.0f} us   Kiln {:5.0f} us   {:.2f}x\n", name, 1e6 * bare_time,
               1e6 * kiln_time, kiln_time / bare_time);
  };
  compare("sample, first kernel", median(bare[kSample]), median(with_kiln[kSample]));
  compare("one-line kernel", median(with_kiln[kBareOneLine]), median(with_kiln[kOneLine]));
  // The library is mapped on both sides, so all of its file is added.
  Dl_info library{};
  ::dladdr(::dlsym(RTLD_DEFAULT, "kiln_op_call"), &library);
  const auto file_bytes = static_cast<double>(fs::file_size(library.dli_fname));
  fmt::print("memory added, at most             {:.1f} MB\n",
             (median(with_kiln[kMemory]) - median(bare[kMemory]) + file_bytes) / 1e6);
}

}  // namespace

int main() try {
  const core::TemporaryFolder cache(fs::temp_directory_path(), "kiln-overhead-");
  in_new_process([&] { return fill_cache(cache.path()); });
  in_new_process([&] { return warm_calls(cache.path()); });
  in_new_process([&] { return gemm_calls(cache.path()); });
  report_first_launches(cache.path());
  in_new_process([&] { return calls_beside_compiles(cache.path()); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "kiln-overhead: %s\n", error.what());
  return 1;
}
