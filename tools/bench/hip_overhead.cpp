// kiln-hip-overhead: what libkiln.so adds to a bare launch through the HIP runtime.
//
// Run it with the stand-in driver on the library path to see Kiln's share alone.
#include "runtime/device/capture.hpp"
#include "runtime/device/hip/driver.hpp"
#include "tools/bench/warm_call.hpp"

namespace kiln::bench {
namespace {

namespace hip = core::hip;

class Bench {
 public:
  Bench() {
    driver_.check(driver_.create_stream(&stream_, core::kStreamNonBlocking), "create a stream");
    logits_.upload(std::vector<float>(kVocabulary));
  }

  void wait() const { device_.synchronize(stream_); }

  void report_add() {
    const Op op = open_add(runtime_);
    op.prepare({x_, 1});
    hip::Function function = bare_load(add_mark(1), "add");
    void* x = x_.data();
    std::int64_t n = x_.shape()[0];
    std::array<void*, 2> parameters{&x, &n};
    report_warm_call(
        "one-line kernel", *this, [&] { bare_launch(function, 128, parameters.data()); },
        [&] { op({x_, 1}, stream_); });
  }

  void report_sample() {
    const BoundCall bound = bound_sample(runtime_, logits_, tokens_);
    hip::Function function = bare_load(kSampleMark, "sample");
    SampleParameters parameters(logits_, tokens_);
    const auto bare = [&] { bare_launch(function, 512, parameters.data()); };
    report_warm_call("sample", *this, bare, [&] { call_sample(runtime_, logits_, tokens_, stream_); });
    report_warm_call("sample, bound", *this, bare, [&] { bound(stream_); });
  }

 private:
  hip::Function bare_load(std::string_view mark, const char* name) {
    hip::Module module = nullptr;
    hip::Function function = nullptr;
    binaries_.push_back(binary_marked(cache_.path(), mark));
    driver_.check(driver_.load_module(&module, binaries_.back().data()), "load a module");
    driver_.check(driver_.find_function(&function, module, name), "find a function");
    return function;
  }

  void bare_launch(hip::Function function, unsigned threads, void** parameters) const {
    driver_.check(driver_.launch(function, 1, 1, 1, threads, 1, 1, 0, stream_, parameters, nullptr),
                  "launch");
  }

  core::TemporaryFolder cache_{core::fs::temp_directory_path(), "kiln-overhead-"};
  Runtime runtime_{{.cache_dir = cache_.path()}};
  Device device_ = Device::find("hip");
  const hip::Driver& driver_ = hip::Driver::get();
  Stream stream_ = nullptr;
  Buffer x_{device_, f32, {128}};
  Buffer logits_{device_, f32, {1, kVocabulary}};
  Buffer tokens_{device_, i32, {1}};
  std::vector<std::string> binaries_;
};

}  // namespace
}  // namespace kiln::bench

int main() try {
  kiln::bench::Bench bench;
  fmt::print("{}\n", kiln::Device::hip().info().model);
  bench.report_add();
  bench.report_sample();
} catch (const std::exception& error) {
  std::fprintf(stderr, "kiln-hip-overhead: %s\n", error.what());
  return 1;
}
