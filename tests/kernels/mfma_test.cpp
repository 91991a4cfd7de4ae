// The MFMA wrapper: the instructions on an AMD GPU, and their emulation on the CPU.
#include <random>

#include "runtime/base/host_floats.hpp"
#include "runtime/base/target.hpp"
#include "tests/support/compiling.hpp"
#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

// A tile of y = a b^T, and the same sums again as the lanes' registers hold them.
constexpr const char* kSource = R"(#include "kiln/mfma.cuh"
  using Mfma = kiln::Mfma<kiln::ELEMENT, TILE>;
  extern "C" __global__ void test(const kiln::ELEMENT* a, const kiln::ELEMENT* b, float* y, float* registers, long long depth) {
    Mfma::Sums sums{};
    for (int k = 0; k < depth; k += Mfma::kDepth) sums = Mfma::multiply_add(Mfma::load(a + k, depth), Mfma::load(b + k, depth), sums);
    for (int i = 0; i < Mfma::kSums; ++i) y[Mfma::sum_row(i) * TILE + Mfma::sum_column()] = registers[threadIdx.x * Mfma::kSums + i] = sums[i];
  })";

std::vector<const char*> elements_on(const std::string& processor) {
  if (processor == "gfx90a") return {"f32", "f16", "bf16"};
  if (processor == "gfx942") return {"f32", "f16", "bf16", "f8_e4m3fnuz", "f8_e5m2fnuz"};
  if (processor == "gfx950") return {"f32", "f16", "bf16", "f8_e4m3", "f8_e5m2"};
  if (processor == "cpu:wave64")
    return {"f32", "f16", "bf16", "f8_e4m3", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz"};
  return {};
}

class Mfma : public OnDevice {
 protected:
  static constexpr int kDepth = 64;

  std::pair<Buffer, std::vector<double>> random_operand(const core::DType& type, int size) {
    std::vector<double> values(static_cast<std::size_t>(size) * kDepth);
    std::ranges::generate(values, [&] { return std::normal_distribution()(random); });
    const std::string bytes = core::encode_floats(values, type);
    Buffer buffer(device, type.dlpack, {size, kDepth});
    buffer.upload(bytes);
    return {std::move(buffer), core::decode_floats(bytes, type)};
  }

  void check(const core::DType& type, int size) {
    SCOPED_TRACE(fmt::format("{} {}", type.name, size));
    const Op op = module(
        fmt::format(R"({{"name": "a", "in": "{0}[S, K]"}}, {{"name": "b", "in": "{0}[S, K]"}},
                                        {{"name": "y", "out": "f32[S, S]"}}, {{"name": "r", "out": "f32[S, S]"}})",
                    type.name),
        R"("entry": "test", "pass": ["a", "b", "y", "r", "K"], "launch": {"grid": [1], "block": [64]})",
        fmt::format("#define ELEMENT {}\n#define TILE {}\n{}", type.name, size, kSource));
    const auto [a, exact_a] = random_operand(type, size);
    const auto [b, exact_b] = random_operand(type, size);
    const Buffer y = poisoned(f32, {size, size});
    const Buffer registers = poisoned(f32, {size, size});
    op({a, b, y, registers});
    const std::vector<float> got = y.download<float>();
    const std::vector<float> held = registers.download<float>();
    const int each = size * size / 64;
    for (int i = 0; i < size * size; ++i) {
      // The layout in AMD's instruction set guides.
      const int lane = i / each;
      const int r = i % each;
      const int row = size == 16 ? (4 * (lane / 16)) + r : (8 * (r / 4)) + (4 * (lane / 32)) + (r % 4);
      const int column = lane % size;
      double expected = 0;
      for (int k = 0; k < kDepth; ++k)
        expected += exact_a[(row * kDepth) + k] * exact_b[(column * kDepth) + k];
      ASSERT_NEAR(held[i], expected, 1e-3) << "lane " << lane << ", register " << r;
      ASSERT_EQ(got[(row * size) + column], held[i]);
    }
  }

  std::mt19937 random{4};
};

TEST_P(Mfma, MultipliesEveryTypeAndShapeInTheDocumentedLayout) {
  const std::vector<const char*> elements = elements_on(core::Target::parse(device.info().target).processor);
  if (elements.empty()) GTEST_SKIP() << "this GPU has no MFMA";
  for (const char* element : elements) {
    for (const int size : {16, 32}) check(core::dtype_named(element), size);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Mfma, ::testing::Values(Place{"cpu:wave64"}, Place{"hip"}), name_of);

TEST(MfmaSource, CompilesWhereThereAreInstructionsAndSaysWhereNot) {
  KILN_NEEDS_HIPRTC();
  Workbench bench;
  const auto use = [&](const std::string& element, int size) {
    bench.folder.write("offset.h", fmt::format("#define ELEMENT {}\n#define TILE {}\n{}\n{}", element, size,
                                               kSource, "constexpr float kOffset = 1;"));
  };
  for (const char* processor : {"gfx90a", "gfx942"}) {
    for (const char* element : elements_on(processor)) {
      for (const int size : {16, 32}) {
        use(element, size);
        EXPECT_THAT(bench.compile(processor), HasSubstr("test.kd"));
      }
    }
  }
  use("f8_e4m3", 16);
  EXPECT_THAT(bench.compile_error("gfx942"), mentions("8-bit MFMA takes FNUZ on gfx942"));
  use("f16", 16);
  EXPECT_THAT(bench.compile_error("gfx1100"), mentions("MFMA needs gfx90a"));
}

}  // namespace
}  // namespace kiln::test
