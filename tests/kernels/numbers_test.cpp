// The device library's narrow floats and mathematical functions, against the host's arithmetic in double.
#include <cmath>
#include <numeric>
#include <random>

#include "runtime/base/host_floats.hpp"
#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

bool same(double got, double expected) {
  return std::isnan(got) ? std::isnan(expected)
                         : got == expected && std::signbit(got) == std::signbit(expected);
}

std::string every_pattern_of(const core::DType& type) {
  std::string bytes;
  for (std::uint32_t word = 0; word < 1U << type.dlpack.bits; ++word)
    bytes.append(reinterpret_cast<char*>(&word), type.bytes(1));
  return bytes;
}

// The OCP 8-bit specification's and AMD's tables of limits.
TEST(HostFloats, HaveTheEightBitFormatsPublishedLimits) {
  const double nan = std::nan("");
  for (const auto& [name, expected] : {std::pair("f8_e4m3", std::array{0x1p-9, 384.0, 448.0, nan, -0.0}),
                                       {"f8_e5m2", {0x1p-16, HUGE_VAL, nan, nan, -0.0}},
                                       {"f8_e4m3fnuz", {0x1p-10, 192.0, 224.0, 240.0, nan}},
                                       {"f8_e5m2fnuz", {0x1p-17, 32768.0, 49152.0, 57344.0, nan}}}) {
    EXPECT_TRUE(std::ranges::equal(core::decode_floats("\x01\x7c\x7e\x7f\x80", core::dtype_named(name)),
                                   expected, same))
        << name;
  }
}

class Arithmetic : public OnDevice {
 protected:
  Op converter(std::string_view from, std::string_view to) {
    return module(
        fmt::format(R"({{"name": "x", "in": "{}[N]"}}, {{"name": "y", "out": "{}[N]"}})", from, to),
        R"("entry": "test", "pass": ["x", "y", "N"], "launch": {"grid": [16], "block": [64]})",
        fmt::format(R"(extern "C" __global__ void test(const kiln::{0}* x, kiln::{1}* y, long long n) {{
                    for (int i = blockIdx.x * 64 + threadIdx.x; i < n; i += 1024) y[i] = kiln::{1}(x[i]);
                  }})",
                    from, to));
  }

  void expect_conversion(const std::string& bytes, const core::DType& from, const core::DType& to) {
    const std::vector<double> values = core::decode_floats(bytes, from);
    Buffer x(device, from.dlpack, {std::ssize(values)});
    x.upload(bytes);
    const Buffer y = poisoned(to.dlpack, {std::ssize(values)});
    converter(from.name, to.name)({x, y});
    const std::vector<double> got = core::decode_floats(bytes_of(y), to);
    const std::vector<double> expected = core::decode_floats(core::encode_floats(values, to), to);
    for (std::size_t i = 0; i < values.size(); ++i)
      ASSERT_TRUE(same(got[i], expected[i]))
          << from.name << ' ' << values[i] << " became " << to.name << ' ' << got[i];
  }

  // Each value, each midpoint between two, and the floats on either side of that.
  void expect_exact_conversions(const char* name) {
    const core::DType& narrow = core::dtype_named(name);
    const core::DType& wide = core::dtype_named("f32");
    expect_conversion(every_pattern_of(narrow), narrow, wide);
    const std::vector<double> exact = core::decode_floats(every_pattern_of(narrow), narrow);
    std::vector<double> x{65519.996, 65520, 3.4e38, 1e-45,  -1e-30,   -0.0,
                          248,       464,   465,    -61440, HUGE_VAL, -HUGE_VAL};
    for (std::size_t i = 0; i + 1 < exact.size(); ++i) {
      const auto tie = static_cast<float>((exact[i] + exact[i + 1]) / 2);
      x.insert(x.end(), {exact[i], tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
    }
    expect_conversion(core::encode_floats(x, wide), wide, narrow);
  }
};

TEST_P(Arithmetic, ConvertEverySixteenBitFloatAndRoundEveryTie) {
  for (const char* name : {"f16", "bf16"}) expect_exact_conversions(name);
}

TEST_P(Arithmetic, ConvertEveryEightBitFloatOfBothEncodingsAndSaturate) {
  for (const char* name : {"f8_e4m3", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz"})
    expect_exact_conversions(name);
}

TEST_P(Arithmetic, FunctionsAgreeWithTheHosts) {
  using Reference = double (*)(double, double);
  using namespace std;
  // Each expression is both the kernel's, in float, and the reference's, in double.
#define KILN_BOTH(expression) \
  {#expression, []([[maybe_unused]] double x, [[maybe_unused]] double y) -> double { return expression; }}
  // clang-format off
  const std::vector<std::pair<const char*, Reference>> functions{
      KILN_BOTH(exp(x)), KILN_BOTH(exp2(x)), KILN_BOTH(exp10(x)), KILN_BOTH(expm1(x)), KILN_BOTH(log(x)), KILN_BOTH(log2(x)),
      KILN_BOTH(log10(x)), KILN_BOTH(log1p(x)), KILN_BOTH(sqrt(x)), KILN_BOTH(cbrt(x)), KILN_BOTH(erf(x)), KILN_BOTH(erfc(x)),
      KILN_BOTH(sin(y)), KILN_BOTH(cos(y)), KILN_BOTH(tan(x)), KILN_BOTH(asin(x)), KILN_BOTH(acos(x)), KILN_BOTH(atan(y)),
      KILN_BOTH(sinh(y)), KILN_BOTH(cosh(y)), KILN_BOTH(tanh(y)), KILN_BOTH(fabs(y)), KILN_BOTH(floor(y)), KILN_BOTH(ceil(y)),
      KILN_BOTH(trunc(y)), KILN_BOTH(round(y)), KILN_BOTH(rint(y)), KILN_BOTH(nearbyint(y)), KILN_BOTH(hypot(x, y)),
      KILN_BOTH(pow(x, y)), KILN_BOTH(atan2(x, y)), KILN_BOTH(fmod(y, x)), KILN_BOTH(copysign(x, y)), KILN_BOTH(ldexp(x, 3)),
      KILN_BOTH(fma(x, y, x)), KILN_BOTH(max(x, y)), KILN_BOTH(min(x, y)),
      {"rsqrtf(x)", [](double x, double) { return 1 / sqrt(x); }}, {"__expf(y)", [](double, double y) { return exp(y); }},
      {"__logf(x)", [](double x, double) { return log(x); }}, {"__fdividef(y, x)", [](double x, double y) { return y / x; }},
      {"__log2f(x * 0x1p-100f * 0x1p-28f)", [](double x, double) { return log2(x) - 128; }},
      {"kiln::fast_exp2(y)", [](double, double y) { return exp2(y); }}, {"kiln::fast_log2(x)", [](double x, double) { return log2(x); }}};
  // clang-format on
#undef KILN_BOTH
  std::string body;
  for (const auto& function : functions) body += fmt::format("*z++ = {};\n", function.first);
  const Op op =
      module(R"({"name": "pairs", "in": "f32[N]"}, {"name": "z", "out": "f32[64, F]"})",
             R"("entry": "test", "pass": ["pairs", "z", "F"], "launch": {"grid": [1], "block": [64]})",
             R"(#include "kiln/math.cuh"
    extern "C" __global__ void test(const float* pairs, float* z, long long f) {
      const float x = pairs[2 * threadIdx.x], y = pairs[2 * threadIdx.x + 1];
      z += f * threadIdx.x;)" +
                 body + "}");
  std::mt19937 random(3);
  std::vector<float> pairs;
  for (int i = 0; i < 64; ++i) {
    pairs.push_back(std::uniform_real_distribution(0.01F, 0.99F)(random));
    pairs.push_back(std::uniform_real_distribution(-5.0F, 5.0F)(random));
  }
  const Buffer z = poisoned(f32, {64, std::ssize(functions)});
  op({upload(f32, pairs), z});
  const std::vector<float> got = z.download<float>();
  for (std::size_t i = 0; i < got.size(); ++i) {
    const auto& [text, reference] = functions[i % functions.size()];
    const std::size_t thread = i / functions.size();
    const double expected = reference(pairs[2 * thread], pairs[(2 * thread) + 1]);
    EXPECT_NEAR(got[i], expected, 1e-6 * std::max(std::abs(expected), 0.5)) << text;
  }
}

INSTANTIATE_TEST_SUITE_P(On, Arithmetic, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
