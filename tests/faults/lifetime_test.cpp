// Forks, exits and other libraries in the host program.
#include <dlfcn.h>
#include <sys/resource.h>

#include <kiln/ops/sample.hpp>
#include <thread>

#include "runtime/compile/compiler.hpp"
#include "tests/faults/faults.hpp"
#include "tests/support/compiling.hpp"

namespace kiln::test {
namespace {

using namespace std::chrono_literals;
using core::Process;

// Its kernel takes a second or more to compile.
int greedy_token(const Runtime& runtime) {
  std::array logits{0.0F, 1.0F, 5.0F};
  int token = -1;
  sample(runtime, Tensor(logits.data(), Device::cpu(), f32, {1, 3}), Tensor(&token, Device::cpu(), i32, {1}),
         {.temperature = 0});
  return token;
}

float scaled(const Op& op) {
  float x = 1, y = 0;
  op({Tensor(&x, Device::cpu(), f32, {1}), Tensor(&y, Device::cpu(), f32, {1})});
  return y;
}

class Lifetime : public core::Faults {
 protected:
  Lifetime() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  RuntimeOptions options() const {
    return {.cache_dir = folder / "cache", .module_path = folder.path(), .lock_timeout = "500"};
  }

  void wait_until_compiling() const {
    while (!fs::exists(folder / "cache/v1/locks")) std::this_thread::sleep_for(1ms);
    std::this_thread::sleep_for(50ms);
  }
};

TEST_F(Lifetime, AChildForkedDuringACompileNeitherHangsNorKeepsTheLock) {
  const Runtime runtime(options());
  std::jthread compiling([&] { EXPECT_EQ(greedy_token(runtime), 2); });
  wait_until_compiling();
  const pid_t idle = ::fork();
  if (idle == 0) ::_exit(::pause());
  const pid_t working = ::fork();
  if (working == 0) ::_exit(greedy_token(runtime) + static_cast<int>(scaled(runtime.op("scale"))));
  int status = 0;
  ::waitpid(working, &status, 0);
  EXPECT_EQ(status, W_EXITCODE(5, 0));
  compiling.join();
  report({"cache", "clear"});
  environment["KILN_LOCK_TIMEOUT"] = "1";
  // A slow machine also reports its progress there.
  EXPECT_THAT(run({"precompile", "sample", "--set", "T=f32", "--arch", "cpu"}).err,
              ::testing::MatchesRegex("(compiling: 1 of 1, 0s left\n)?"));
  ::kill(idle, SIGKILL);
}

TEST_F(Lifetime, ForksAmongBusyThreadsAlwaysLeaveAUsableChild) {
  const Runtime runtime(options());
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested())
      scaled(Runtime(options()).op("scale")), runtime.op("scale"), runtime.stats();
  });
  for (int i = 0; i < 30; ++i) {
    const pid_t child = ::fork();
    if (child == 0) ::_exit(static_cast<int>(scaled(runtime.op("scale"))));
    int status = 0;
    ::waitpid(child, &status, 0);
    ASSERT_EQ(status, W_EXITCODE(3, 0));
  }
}

TEST_F(Lifetime, ExitKeepsItsStatusWithAStaticRuntimeInAnyState) {
  const auto exit_after = [&](const std::function<void(const Runtime&)>& action) {
    static const Runtime runtime(options());
    action(runtime);
    std::exit(7);
  };
  const auto compile_on_a_thread = [&](const Runtime& runtime) {
    std::thread([&] { greedy_token(runtime); }).detach();
    wait_until_compiling();
  };
  const auto compile_in_background = [&](const Runtime& runtime) {
    std::array<float, 1> memory{};
    runtime.op("sample").prepare_in_background(
        {Tensor(memory.data(), Device::cpu(), f32, {1, 1}), Tensor(memory.data(), Device::cpu(), i32, {1})});
    wait_until_compiling();
  };
  const auto fault = [&](const Runtime& runtime) {
    folder.write("offset.h", "#define kOffset (__trap(), 0)");
    error_of([&] { scaled(runtime.op("scale")); });
  };
  EXPECT_EXIT(exit_after(compile_on_a_thread), ::testing::ExitedWithCode(7), "");
  EXPECT_EXIT(exit_after(compile_in_background), ::testing::ExitedWithCode(7), "");
  EXPECT_EXIT(exit_after(fault), ::testing::ExitedWithCode(7), "");
}

TEST_F(Lifetime, AThreadThatWaitsForAKernelDelaysNoOther) {
  Process& holder = start_stopped_holder();
  const Runtime runtime(options());
  std::atomic<bool> done = false;
  const std::jthread waiting([&] { done = scaled(runtime.op("scale")) == 3; });
  const Op other = runtime.op("scale", {.params = {{"THREADS", 64}}});
  for (int i = 0; i < 100; ++i) EXPECT_EQ(scaled(other), 3);
  EXPECT_FALSE(done);
  ::kill(holder.id(), SIGKILL);
}

TEST_F(Lifetime, ThousandsOfLoadsNeedFewDescriptors) {
  specialize_scale();
  constexpr int kKernels = 5000;
  {
    core::Runtime runtime(options().view());
    core::Operator& op = runtime.open("scale");
    const auto request = [&](int a) {
      return op.request(core::PlaceholderCall(op.module(), {{"a", std::to_string(a)}}).args(),
                        {core::Target::parse("cpu")});
    };
    core::Entry entry = runtime.store().precompile(request(0)).entry;
    for (int a = 1; a < kKernels; ++a) {
      entry.key = request(a).key;
      folder.write(runtime.store().cache().folder().entry_path(entry.key, entry.compiler),
                   encode_entry(entry));
    }
  }
  const rlimit few{64, 64};
  const auto load_all = [&] {
    ::setrlimit(RLIMIT_NOFILE, &few);
    const Runtime runtime(options());
    float value = 0;
    const Tensor tensor(&value, Device::cpu(), f32, {1});
    for (int a = 0; a < kKernels; ++a) runtime.op("scale").prepare({tensor, tensor, a});
    ::_exit(runtime.stats().disk_hits == kKernels && core::list_folder("/proc/self/fd").size() < 12 ? 0 : 1);
  };
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_EXIT(load_all(), ::testing::ExitedWithCode(0), "");
}

TEST_F(Lifetime, ItCompilesBesideTheProgramsOwnLlvmLoadedBeforeOrAfter) {
  KILN_NEEDS_HIPRTC();
  const std::string llvm = core::find_compiler(core::Backend::kCpu, core::Settings()).libraries.front();
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(Workbench().compile("gfx942"), HasSubstr("scale.kd"));
    EXPECT_EQ(
        scaled(
            Runtime({.cache_dir = folder / std::to_string(round), .module_path = folder.path()}).op("scale")),
        3);
    ASSERT_NE(::dlopen(llvm.c_str(), RTLD_NOW | RTLD_GLOBAL), nullptr);
  }
}

}  // namespace
}  // namespace kiln::test
