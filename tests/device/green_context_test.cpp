// Operators on a part of a real NVIDIA GPU.
#include <kiln/ops/gemm.hpp>
#include <kiln/ops/sample.hpp>
#include <kiln/ops/topk.hpp>

#include "runtime/base/host_floats.hpp"
#include "runtime/device/capture.hpp"
#include "runtime/device/cuda/context.hpp"
#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

namespace cuda = core::cuda;

class GreenContext : public OnDevice {
 protected:
  // The driver rounds the count up. With `is_fine` it ignores the groups in which clusters run, which makes
  // them small.
  static Stream stream_with(unsigned multiprocessors, bool is_fine) {
    cuda::DeviceResource whole{}, part{};
    unsigned groups = 1;
    void* description = nullptr;
    cuda::GreenContext green = nullptr;
    Stream stream = nullptr;
    constexpr unsigned kWithADefaultStream = 1;
    call("cuDeviceGetDevResource", 12040, 0, &whole, cuda::kResourceMultiprocessors);
    call("cuDevSmResourceSplitByCount", 12040, &part, &groups, &whole, nullptr, is_fine ? 1U : 0U,
         multiprocessors);
    call("cuDevResourceGenerateDesc", 12040, &description, &part, 1U);
    call("cuGreenCtxCreate", 12040, &green, description, 0, kWithADefaultStream);
    call("cuGreenCtxStreamCreate", 12050, &stream, green, core::kStreamNonBlocking, 0);
    return stream;
  }

  template <class... Parameters>
  static void call(const char* symbol, int version, Parameters... parameters) {
    const cuda::Driver& driver = cuda::Driver::get();
    driver.check(reinterpret_cast<int (*)(Parameters...)>(driver.resolve(symbol, version))(parameters...),
                 symbol);
  }

  // Small whole numbers, whose products add up exactly in any order.
  Buffer scrambled(DType dtype, const Dims& shape, std::int64_t range) const {
    std::vector<double> values(shape[0] * shape[1]);
    for (std::int64_t i = 0; double& value : values) value = static_cast<double>(i++ * 7919 % 131101 % range);
    Buffer buffer(device, dtype, shape);
    buffer.upload(core::encode_floats(values, core::dtype_with_id(core::DType::id_of(dtype))));
    return buffer;
  }
};

TEST_P(GreenContext, GivesWhatTheWholeGpuDoes) {
  if (cuda::Driver::get().stream_contexts == nullptr) GTEST_SKIP() << "the driver has no green streams";
  const Buffer x = scrambled(f32, {1, 131072}, 131101), logits = scrambled(f32, {2, 131072}, 11);
  const Buffer few = scrambled(bf16, {3, 8192}, 3), many = scrambled(bf16, {2100, 8192}, 3),
               w = scrambled(bf16, {256, 8192}, 2);
  const auto results = [&](Stream stream) {
    const Buffer values = poisoned(f32, {1, 50}), indices = poisoned(i32, {1, 50}),
                 again = poisoned(i32, {1, 50});
    const Buffer tokens = poisoned(i32, {2}), masked = poisoned(f32, {2, 131072});
    const Buffer small = poisoned(f32, {3, 256}), large = poisoned(f32, {2100, 2100});
    topk(runtime, x, 50, values, indices, {}, stream);
    runtime.op("topk").bind({x, 50, {}, again})(stream);
    sample(runtime, logits, tokens, {.top_p = 0.9F, .seed = 1}, stream);
    mask_logits(runtime, logits, masked, 50, stream);
    gemm(runtime, few, w, small, {}, stream);
    gemm(runtime, many, many, large, {}, stream);
    device.synchronize(stream);
    std::vector<std::size_t> digests;
    for (const Buffer* each : {&values, &indices, &again, &tokens, &masked, &small, &large})
      digests.push_back(std::hash<std::string>()(bytes_of(*each)));
    return digests;
  };
  const std::vector<std::size_t> wanted = results(nullptr);
  for (const bool is_fine : {false, true}) {
    for (const unsigned multiprocessors : {8, 16, 32, 64}) {
      if (std::cmp_less(multiprocessors, device.info().multiprocessors)) {
        EXPECT_EQ(results(stream_with(multiprocessors, is_fine)), wanted)
            << multiprocessors << ' ' << is_fine;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, GreenContext, ::testing::Values(Place{"cuda"}), name_of);

}  // namespace
}  // namespace kiln::test
