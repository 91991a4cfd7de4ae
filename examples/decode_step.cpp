// One step of decoding: normalise, route to experts, project onto the vocabulary and sample. On an NVIDIA GPU
// it is captured in a graph. docs/deployment.md shows how to serve it from a bundle, with no compiler.
#include <cstdio>
#include <functional>
#include <kiln/ops/gemm.hpp>
#include <kiln/ops/moe.hpp>
#include <kiln/ops/rmsnorm.hpp>
#include <kiln/ops/sample.hpp>
#include <random>
#include <vector>

#ifdef HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace {

constexpr int kBatch = 2, kWidth = 128, kExperts = 16, kChosen = 2, kVocabulary = 1000;

using Step = std::function<void(kiln::Stream)>;

kiln::Buffer random_tensor(kiln::Device device, const kiln::Dims& shape, std::mt19937& random) {
  std::size_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution(0.0F, 0.5F)(random);
  kiln::Buffer buffer(device, kiln::f32, shape);
  buffer.upload(values);
  return buffer;
}

// What runs the step from now on, on the default stream.
std::function<void()> captured(const Step& step, [[maybe_unused]] kiln::Device device) {
#ifdef HAS_CUDA
  if (device.type == KILN_DEVICE_CUDA) {
    const auto check = [](cudaError_t error) {
      if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
    };
    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    check(cudaStreamCreate(&stream));
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    step(stream);
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&executable, graph, 0));
    std::puts("captured in a graph");
    return [=] { check(cudaGraphLaunch(executable, nullptr)); };
  }
#endif
  return [step] { step(nullptr); };
}

}  // namespace

int main() try {
  const kiln::Runtime runtime;
  const kiln::Device device = kiln::Device::find();

  std::mt19937 random(1);
  const kiln::Buffer hidden = random_tensor(device, {kBatch, kWidth}, random),
                     gain = random_tensor(device, {kWidth}, random),
                     router = random_tensor(device, {kExperts, kWidth}, random),
                     head = random_tensor(device, {kVocabulary, kWidth}, random);
  const kiln::Buffer normalised(device, kiln::f32, {kBatch, kWidth}),
      scores(device, kiln::f32, {kBatch, kExperts}), weights(device, kiln::f32, {kBatch, kChosen}),
      experts(device, kiln::i32, {kBatch, kChosen}), logits(device, kiln::f32, {kBatch, kVocabulary}),
      tokens(device, kiln::i32, {kBatch});
  // A graph keeps its scalars, so what changes from step to step is a tensor.
  kiln::Buffer offset(device, kiln::u64, {});

  const auto decode = captured(
      [&](kiln::Stream stream) {
        kiln::rmsnorm(runtime, hidden, gain, normalised, {}, stream);
        kiln::gemm(runtime, normalised, router, scores, {}, stream);
        kiln::moe_route(runtime, scores, kChosen, weights, experts, {}, stream);
        kiln::gemm(runtime, normalised, head, logits, {}, stream);
        kiln::sample(runtime, logits, tokens, {.temperature = 2.0F, .top_k = 50, .seed = 7, .offset = offset},
                     stream);
      },
      device);

  for (std::uint64_t step = 0; step < 4; ++step) {
    offset.upload(std::array{step});
    decode();
    const std::vector<int> chosen = experts.download<int>();
    std::printf("experts %d and %d, token %d\n", chosen[0], chosen[1], tokens.download<int>()[0]);
  }
  const kiln_stats stats = runtime.stats();
  std::printf("%d compiled, %d from bundles\n", static_cast<int>(stats.compiles),
              static_cast<int>(stats.bundle_hits));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
