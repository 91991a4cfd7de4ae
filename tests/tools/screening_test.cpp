// What the tuner drops from NVRTC's report, with no GPU.
#include "runtime/tune/screening.hpp"

#include <kiln/kiln.hpp>

#include "runtime/measure/packed_call.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

constexpr const char* kConfig =
    R"json({"schema": 1, "name": "wide", "args": [{"name": "x", "inout": "f32[200]"}],
  "variants": [{"name": "only", "source": "wide.cu", "entry": "wide", "pass": ["x"],
    "tune": {"FLAW": {"values": [0, 1, 2, 3]}}, "options": {"max_registers": "FLAW == 1 ? 24 : 255"},
    "launch": {"grid": [1], "block": ["FLAW == 2 ? 1024 : 1"], "shared": "FLAW == 3 ? 200000 : 0"}}]})json";

constexpr const char* kSource = R"(extern "C" __global__ void wide(float* x) {
  volatile __shared__ float pad[10000];
  volatile float* in_order = x;
  float held[200];
  pad[threadIdx.x] = 0;
#pragma unroll
  for (int i = 0; i < 200; ++i) held[i] = in_order[i];
#pragma unroll
  for (int i = 0; i < 200; ++i) in_order[i] = held[199 - i] + pad[threadIdx.x];
})";

TEST(Screening, DropsWhatSpillsOrCannotFit) {
  KILN_NEEDS_NVRTC();
  Runtime runtime(RuntimeOptions{.cache_dir = shared_cache()}.view());
  const Module& module =
      runtime.modules().add(kConfig, SourceTree(std::vector<SourceFile>{{"wide.cu", kSource}}));
  DeviceFacts hopper;
  hopper.target = Target::parse("sm_90a");
  hopper.multiprocessors = 132;
  const auto fate_of = [&](int flaw, std::int64_t defaults_spill_bytes = 0) {
    Screened screened =
        screen(runtime.store(), module, {"only", {{"FLAW", flaw}}}, hopper, PackedCall(module, {}).frame);
    screened.drop_if_it_spills(defaults_spill_bytes);
    return fmt::format("{}: {}", screened.trial.outcome_name(), screened.trial.detail);
  };
  EXPECT_EQ(fate_of(0), "timed: ");
  EXPECT_THAT(fate_of(1), mentions("spills: ", "the limit is 512"));
  EXPECT_EQ(fate_of(1, 100'000), "timed: ");
  EXPECT_THAT(fate_of(2), mentions("unfit", "1024 threads", "65536"));
  EXPECT_THAT(fate_of(3), mentions("unfit", "shared memory"));
}

}  // namespace
}  // namespace kiln::core
