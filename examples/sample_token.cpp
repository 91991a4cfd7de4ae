// Draws a token from four logits, on the first GPU or else on the CPU.
#include <cstdio>
#include <kiln/ops/sample.hpp>

int main() try {
  const kiln::Runtime runtime;
  const kiln::Device device = kiln::Device::find();

  kiln::Buffer logits(device, kiln::f32, {1, 4});
  const kiln::Buffer tokens(device, kiln::i32, {1});
  logits.upload(std::array{0.5F, 3.0F, 2.5F, -1.0F});

  kiln::sample(runtime, logits, tokens, {.temperature = 0.8F, .top_k = 2, .top_p = 0.9F, .seed = 42});
  std::printf("token %d\n", tokens.download<int>()[0]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
