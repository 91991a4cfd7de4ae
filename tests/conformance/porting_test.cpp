// What a kernel that was written for plain CUDA takes for granted, on every back end.
#include <cmath>

#include "tests/support/on_device.hpp"

namespace kiln::test {
namespace {

class Ported : public OnDevice {
 protected:
  // One thread of `entry`, whose first argument is y, of f32[N].
  Op one_thread(const std::string& entry, const std::string& pass, const std::string& source,
                const std::string& more_keys = "") {
    return module(R"({"name": "y", "out": "f32[N]"})",
                  fmt::format(R"("entry": "{}", "pass": [{}], "launch": {{"grid": [1], "block": [1]}}{})",
                              entry, pass, more_keys),
                  source);
  }

  std::vector<float> results(const Op& op, std::int64_t count) const {
    const Buffer y = poisoned(f32, {count});
    op({y});
    return y.download<float>();
  }
};

TEST_P(Ported, TheUsualNamesNeedNoInclude) {
  const Op op = one_thread("k", R"("y")", R"(extern "C" __global__ void k(float* y) {
    assert(y != nullptr);
    const size_t one = 1;
    y[0] = sizeof(uint32_t) + sizeof(int64_t) + one, y[1] = -INFINITY, y[2] = NAN, y[3] = FLT_MAX;
    y[4] = INT16_MIN, y[5] = std::numeric_limits<float>::epsilon();
    constexpr double kEndless = std::numeric_limits<double>::infinity();
    static_assert(kEndless > DBL_MAX);
  })");
  using Limits = std::numeric_limits<float>;
  EXPECT_THAT(results(op, 6), ElementsAre(13, -Limits::infinity(), ::testing::IsNan(), Limits::max(), -32768,
                                          Limits::epsilon()));
}

TEST_P(Ported, ThoseNamesMayStandInTheConfigOrAfterAComment) {
  const Op op = one_thread("k<int16_t>", R"("y")", R"(/* It starts from float INFINITY. */
    struct Pair { char first; WIDE second; };
    template <class Narrow> __global__ void k(float* y) {
      y[0] = sizeof(Narrow), y[1] = offsetof(Pair, second), y[2] = std::size_t{1} * INFINITY, y[3] = (THIRD - 1.0f / 3) * 1e9;
    })",
                           R"x(, "defines": {"WIDE": "uint64_t"}, "let": {"THIRD": "double(1.0 / 3)"})x");
  EXPECT_THAT(results(op, 4), ElementsAre(2, 8, std::numeric_limits<float>::infinity(),
                                          ::testing::FloatNear(-9.934F, 0.001F)));
}

TEST_P(Ported, AKernelThatDeclaresThoseNamesItselfStillCompiles) {
  const Op op = one_thread("k", R"("y")", R"(typedef unsigned long long uint64_t;
    constexpr float INFINITY = 3;
    extern "C" __global__ void k(float* y) { y[0] = sizeof(uint64_t) + INFINITY; })");
  EXPECT_THAT(results(op, 1), ElementsAre(11));
}

TEST_P(Ported, AKernelMayDeclareSomeOfThoseNamesAndUseOthers) {
  const Op op = one_thread("k", R"("y")", R"(typedef unsigned long uint64_t;
    constexpr float INFINITY = 3;
    #ifndef FLT_MAX
    #define FLT_MAX 100
    #endif
    extern "C" __global__ void k(float* y) {
    #define REAL float
      assert(y != NULL); y[0] = sizeof(uint64_t) + INFINITY + FLT_MAX; })");
  EXPECT_THAT(results(op, 1), ElementsAre(111));
}

TEST_P(Ported, TheStandardHeadersResolve) {
  const Op op = one_thread("k", R"("y")", R"(#include <stdint.h>
    #include <algorithm>
    #include <cfloat>
    #include <cmath>
    #include <cstdint>
    #include <limits>
    #include <type_traits>
    static_assert(std::is_same_v<std::conditional_t<std::is_signed_v<std::int8_t>, int, void>, int>);
    static_assert(std::numeric_limits<uint16_t>::max() == 65535 && DBL_EPSILON < FLT_EPSILON);
    extern "C" __global__ void k(float* y) { y[0] = std::max(std::sqrt(16.0f), std::fabs(-2.0f)); })");
  EXPECT_THAT(results(op, 1), ElementsAre(4));
}

TEST_P(Ported, AtomicCountersWrapAround) {
  const Op op = one_thread("k", R"("y")", R"(__global__ void k(float* y) {
    __shared__ unsigned count;
    count = 1;
    for (int i = 0; i < 6; ++i) y[i] = i < 3 ? atomicInc(&count, 2) : atomicDec(&count, 2);
  })");
  EXPECT_THAT(results(op, 6), ElementsAre(1, 2, 0, 1, 0, 2));
}

TEST_P(Ported, AnEntryMayBeATemplateInANamespace) {
  const Op op = one_thread("engine::fill<float, STEP>", R"("y", "N")", R"(namespace engine {
    template <class S, int kStep> __global__ void fill(S* y, int n) { while (n-- > 0) y[n] = n * kStep + BASE; } })",
                           R"(, "let": {"STEP": 3}, "defines": {"BASE": 10})");
  EXPECT_THAT(results(op, 3), ElementsAre(10, 13, 16));
}

TEST_P(Ported, ASizeThatDoesNotFitItsParameterIsRefused) {
  const Op op =
      one_thread("k", R"("y", "N * 1073741824")", "__global__ void k(float* y, int big) { y[0] = big; }");
  EXPECT_THAT(results(op, 1), ElementsAre(1 << 30));
  EXPECT_THAT(error_of([&] { results(op, 2); }), mentions("2147483648", "int"));
}

TEST_P(Ported, TakesFloatExpressionsAndAStruct) {
  const Op op = one_thread("k", R"x("1.0 / sqrt(N)", ["y", "int(N)", "0.5 * N", "N * 1000"])x",
                           R"(struct Params { float* y; int n; float half; long long many; };
    __global__ void k(float scale, Params p) { p.y[0] = scale, p.y[1] = p.n, p.y[2] = p.half, p.y[3] = p.many; })");
  EXPECT_THAT(results(op, 4), ElementsAre(0.5, 4, 2, 4000));
}

TEST_P(Ported, AStructOfOtherMembersIsRefused) {
  const Op op =
      one_thread("k", R"x(["y", "int(N)"])x",
                 "struct Params { float* y; float n; }; __global__ void k(Params p) { *p.y = p.n; }");
  EXPECT_THAT(error_of([&] { results(op, 1); }),
              mentions("parameter 1 of k", "a struct of just these members"));
}

TEST_P(Ported, AStructWithAFurtherMemberInItsPaddingIsRefused) {
  const Op op = one_thread(
      "k", R"x(["y", "int(N)"])x",
      "struct Params { float* y; int n; float more; }; __global__ void k(Params p) { *p.y = p.more; }");
  EXPECT_THAT(error_of([&] { results(op, 1); }), mentions("a struct of just these members"));
}

INSTANTIATE_TEST_SUITE_P(On, Ported, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
