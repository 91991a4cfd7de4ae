// The device library, piece by piece.
#include <numeric>
#include <random>

#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

using Library = OnDevice;
using Words = std::vector<std::uint64_t>;

constexpr const char* kWordsInAndOut = R"({"name": "x", "in": "u64[N]"}, {"name": "y", "out": "u64[M]"})";
constexpr const char* kOneBlock =
    R"("entry": "test", "pass": ["x", "y", "N"], "launch": {"grid": [1], "block": [256]})";

// The vectors are Random123's published known answers.
TEST_P(Library, PhiloxGivesItsKnownAnswers) {
  const Op op = module(kWordsInAndOut, kOneBlock, R"(#include "kiln/random.cuh"
    extern "C" __global__ void test(const kiln::u64* x, kiln::u64* y, long long n) {
      const int i = threadIdx.x;
      if (3 * i >= n) return;
      const kiln::RandomBits bits = kiln::philox(x[3 * i], x[3 * i + 1], x[3 * i + 2]);
      y[2 * i] = bits.low();
      y[2 * i + 1] = bits.high();
    })");
  const Buffer y = poisoned(u64, {6});
  op({upload(u64,
             Words{0, 0, 0, ~0ULL, ~0ULL, ~0ULL, 0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e}),
      y});
  EXPECT_THAT(y.download<std::uint64_t>(),
              ElementsAre(0xe169c58d6627e8d5, 0x9b00dbd8bc57ac4c, 0x41c83b0e408f276d, 0x6d5451fda20bc7c6,
                          0x94fdccebd16cfe09, 0x24126ea15001e420));
}

TEST_P(Library, ExponentialsAreAccurateAndPositiveToBothEnds) {
  const Op op = module(R"({"name": "x", "in": "u32[N]"}, {"name": "y", "out": "f32[N]"})",
                       R"("entry": "test", "pass": ["x", "y"], "launch": {"grid": [1], "block": ["N"]})",
                       R"(#include "kiln/random.cuh"
    extern "C" __global__ void test(const unsigned* x, float* y) { y[threadIdx.x] = kiln::exponential(x[threadIdx.x]); })");
  const std::vector<std::uint32_t> bits{0,        1,          1000,      (1U << 27) - 9, (1U << 27) + 9,
                                        1U << 31, 0xff000000, 0xffffffff};
  const Buffer y = poisoned(f32, {std::ssize(bits)});
  op({upload(u32, bits), y});
  const std::vector<float> got = y.download<float>();
  for (std::size_t i = 0; i < bits.size(); ++i) {
    const double expected = -std::log1p(-std::min(std::ldexp(bits[i] + 0.5, -32), 1 - 0x1p-24));
    EXPECT_NEAR(got[i] / expected, 1, 1e-5) << bits[i];
  }
}

TEST_P(Library, BallotsAtTheWavesOwnWidth) {
  const Op op = module(kWordsInAndOut, kOneBlock, R"(#include "kiln/wave.cuh"
    extern "C" __global__ void test(const kiln::u64* x, kiln::u64* y, long long) {
      y[threadIdx.x] = kiln::ballot((*x >> kiln::lane_index() & 1) != 0);
    })");
  const Buffer y = poisoned(u64, {256});
  op({upload(u64, Words{0x8123456789abcdef}), y});
  EXPECT_THAT(y.download<std::uint64_t>(),
              Each(device.info().wave_size == 64 ? 0x8123456789abcdef : 0x89abcdef));
}

TEST_P(Library, ReducesAndScansABlock) {
  const Op op = module(kWordsInAndOut, kOneBlock, R"(#include "kiln/block.cuh"
    using namespace kiln;
    extern "C" __global__ void test(const u64* x, u64* y, long long) {
      const u64 mine = x[threadIdx.x];
      const Prefix<u64> prefix = block_prefix_sum<256>(mine);
      u64* out = y + 5 * threadIdx.x;
      out[0] = prefix.before;
      out[1] = prefix.total;
      out[2] = block_sum<256>(mine);
      out[3] = block_reduce<256>(mine, Max{}, 0ull);
      out[4] = block_reduce<256>(static_cast<u32>(mine), Min{}, ~0u);
    })");
  Words x(256);
  std::ranges::generate(x, std::mt19937_64(1));
  const auto low_half = [](std::uint64_t word) { return static_cast<std::uint32_t>(word); };
  const std::uint64_t total = std::reduce(x.begin(), x.end());
  Words expected;
  for (auto mine = x.begin(); mine != x.end(); ++mine) {
    expected.insert(expected.end(), {std::reduce(x.begin(), mine), total, total, std::ranges::max(x),
                                     low_half(std::ranges::min(x, {}, low_half))});
  }
  const Buffer y = poisoned(u64, {std::ssize(expected)});
  op({upload(u64, x), y});
  EXPECT_EQ(y.download<std::uint64_t>(), expected);
}

TEST_P(Library, SelectsTheKeyWhereAWeightIsReached) {
  // x is a target, and then pairs of key and weight.
  const Op op = module(kWordsInAndOut, kOneBlock, R"(#include "kiln/select.cuh"
    using namespace kiln;
    extern "C" __global__ void test(const u64* x, u64* y, long long n) {
      __shared__ Histogram<u64> histogram;
      const Cut<u64> cut = select_cut<256>(histogram, KeyRange{0, ~0u}, x[0], 0ull, [&](u32, auto visit) {
        for (long long i = 1 + 2 * threadIdx.x; i < n; i += 512) visit(static_cast<u32>(x[i]), x[i + 1]);
      });
      if (threadIdx.x == 0) y[0] = cut.key, y[1] = cut.weight;
    })");
  std::mt19937_64 random(2);
  for (const std::uint64_t spread : {1ULL, 700ULL, 1ULL << 21, 1ULL << 32}) {
    Words x{0};
    std::map<std::uint64_t, std::uint64_t, std::greater<>> weights;
    for (int i = 0; i < 1000; ++i) {
      x.insert(x.end(), {0xffffffff - (random() % spread), 1 + (random() >> 20)});
      weights[x[x.size() - 2]] += x.back();
    }
    std::uint64_t through = 0;
    for (const auto& [key, weight] : weights) {
      through += weight;
      if (weights.size() > 1 && random() % 100 != 0) continue;
      for (const std::uint64_t target : {through - weight + 1, through}) {
        x[0] = target;
        const Buffer y = poisoned(u64, {2});
        op({upload(u64, x), y});
        EXPECT_THAT(y.download<std::uint64_t>(), ElementsAre(key, through));
      }
    }
  }
}

TEST_P(Library, ScattersValuesOfAnySizeToNearOrFarPlaces) {
  const Op op = module(
      R"({"name": "x", "in": "f32[N]"}, {"name": "places", "in": "u32[N]"}, {"name": "y", "inout": "f32[M]"})",
      R"("entry": "test", "pass": ["x", "places", "y"], "launch": {"grid": [1], "block": [64]})",
      R"(#include "kiln/scatter.cuh"
    extern "C" __global__ void test(const float* x, const unsigned* places, float* y) {
      __shared__ kiln::ScatterWindow windows[2];
      for (int i = threadIdx.x; i < 512; i += 64) windows[i / 256].slots[i % 256] = 0;
      __syncthreads();
      for (int first = 2 * threadIdx.x; first < 512; first += 128) {
        const float values[2] = {x[first], x[first + 1]};
        const unsigned* own = places + first;
        kiln::WaveScatter<2>(values, windows[kiln::wave_index()])
            .add_to(y, min(own[0], own[1]), max(own[0], own[1]), [&](int i) { return own[i]; });
      }
    })");
  std::mt19937_64 random(3);
  for (const int exponent : {-112, -100, 0, 115}) {
    for (const std::uint32_t spread : {1, 64, 65, 128, 129, 256, 257, 900}) {
      std::vector<float> x(512);
      std::vector<std::uint32_t> places(512);
      std::vector<double> wanted(1000);
      for (std::size_t i = 0; i < x.size(); ++i) {
        x[i] = std::ldexp(std::uniform_real_distribution<float>(-1, 2)(random), exponent);
        places[i] = 50 + static_cast<std::uint32_t>(i < 2 ? i * (spread - 1) : random() % spread);
        wanted[places[i]] += std::ldexp(double{x[i]}, -exponent);
      }
      const Buffer y = upload(f32, std::vector<float>(wanted.size()));
      op({upload(f32, x), upload(u32, places), y});
      const std::vector<float> got = y.download<float>();
      for (std::size_t i = 0; i < got.size(); ++i)
        ASSERT_NEAR(std::ldexp(got[i], -exponent), wanted[i], 1e-4) << exponent << ' ' << spread << ' ' << i;
    }
  }
}

TEST_P(Library, AWaveThatSleepsLetsAnotherRun) {
  const Op op = module(kWordsInAndOut, kOneBlock, R"(
    extern "C" __global__ void test(const kiln::u64* x, kiln::u64* y, long long) {
      __shared__ volatile kiln::u64 message;
      if (threadIdx.x == 0) message = 0;
      __syncthreads();
      if (threadIdx.x == 255) message = *x;
      if (threadIdx.x > 0) return;
      while (message == 0) __nanosleep(20);
      *y = message;
    })");
  const Buffer y = poisoned(u64, {1});
  op({upload(u64, Words{42}), y});
  EXPECT_THAT(y.download<std::uint64_t>(), ElementsAre(42));
}

INSTANTIATE_TEST_SUITE_P(On, Library, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
