// Tensors that share memory, against marking every byte.
#include "runtime/dispatch/overlap.hpp"

#include <numeric>
#include <random>
#include <set>

#include <kiln/kiln.hpp>
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/call_checks.hpp"
#include "runtime/module/config.hpp"
#include "tests/support/support.hpp"

namespace kiln::test {
namespace {

Tensor at(std::int64_t address, DType dtype, const Dims& shape, const Dims& strides = {}) {
  return {std::bit_cast<void*>(address), Device::cpu(), dtype, shape, strides};
}

std::vector<std::int64_t> bytes_in(const kiln_tensor& tensor) {
  const int size = tensor.dtype.bits / 8;
  std::vector<std::int64_t> bytes(size);
  std::iota(bytes.begin(), bytes.end(), std::bit_cast<std::int64_t>(tensor.data));
  for (int axis = tensor.ndim; axis-- > 0;) {
    std::vector<std::int64_t> all;
    for (std::int64_t i = 0; i < tensor.shape[axis]; ++i) {
      for (const std::int64_t byte : bytes) all.push_back(byte + (i * tensor.strides[axis] * size));
    }
    bytes = all;
  }
  return bytes;
}

class Overlap : public ::testing::Test {
 protected:
  std::int64_t from(std::int64_t lowest, std::int64_t highest) {
    return std::uniform_int_distribution(lowest, highest)(random_);
  }

  Tensor random_view(std::int64_t rank) {
    std::vector<std::int64_t> shape, strides;
    for (; rank > 0; --rank) {
      shape.push_back(from(0, 30) == 0 ? 0 : from(1, 4));
      strides.push_back(from(-6, 14));
    }
    const DType dtype = std::array{u8, f16, f32}[from(0, 2)];
    return at(4096 + (from(0, 12) * dtype.bits / 8), dtype, shape, strides);
  }

  // As a call that is launched is checked.
  static void check(const std::string& declared, std::initializer_list<Arg> given) {
    const auto module = core::parse_config(R"({"schema": 1, "name": "m", "types": {"T": ["u8", "f16", "f32"],
        "U": ["u8", "f16", "f32"]}, "args": [)" +
                                               declared + R"(], "variants": [{"name": "v", "source": "m.cu",
        "entry": "m", "pass": [], "launch": {"grid": [1], "block": [1]}}]})",
                                           "m.json", {});
    check(*module, given);
  }

  static void check(const core::Module& module, std::initializer_list<Arg> given) {
    const std::vector<kiln_arg> args(given.begin(), given.end());
    core::Frame frame;
    if ((core::bind_call(module, args, frame).doubts & core::kMayOverlap) != 0)
      core::check_overlap(module, args);
  }

 private:
  std::mt19937 random_{22};
};

bool share_a_byte(const Tensor& a, const Tensor& b) {
  const std::vector<std::int64_t> of_a = bytes_in(a.view()), of_b = bytes_in(b.view());
  const std::set<std::int64_t> known(of_a.begin(), of_a.end());
  return std::ranges::any_of(of_b, [&](std::int64_t byte) { return known.contains(byte); });
}

TEST_F(Overlap, IsExactForAnyStrides) {
  std::array<int, 2> interleaved{};
  for (int round = 0; round < 4000; ++round) {
    const Tensor a = random_view(from(0, 3)), b = random_view(from(0, 3));
    const bool shared = share_a_byte(a, b);
    ASSERT_EQ(core::tensors_overlap(a.view(), b.view()), shared) << round;
    if (core::footprint_of(a.view()).meets(core::footprint_of(b.view()))) ++interleaved[shared ? 1 : 0];
  }
  EXPECT_GT(std::ranges::min(interleaved), 300);
}

TEST_F(Overlap, IsFoundByTheBinderWhateverTheOrderOfTheArguments) {
  const auto module = core::parse_config(R"({"schema": 1, "name": "m",
      "types": {"T": ["u8", "f16", "f32"], "U": ["u8", "f16", "f32"]},
      "args": [{"name": "before", "in": "T[A, B]", "strides": ["a", "b"], "optional": true},
               {"name": "y", "out": "U[N]", "strides": ["n"]},
               {"name": "after", "in": "T[A, B]", "strides": ["c", "d"], "optional": true}],
      "variants": [{"name": "v", "source": "m.cu", "entry": "m", "pass": [], "launch": {"grid": [1], "block": [1]}}]})",
                                         "m.json", {});
  for (int round = 0; round < 1000; ++round) {
    const Tensor x = random_view(2), y = random_view(1);
    if (y.view().strides[0] == 0) continue;
    const auto call = [&] { round % 2 == 0 ? check(*module, {x, y}) : check(*module, {{}, y, x}); };
    if (share_a_byte(x, y)) {
      ASSERT_THAT(error_of(call),
                  mentions("'y' is written, and overlaps", round % 2 == 0 ? "'before'" : "'after'"));
    } else {
      ASSERT_NO_THROW(call());
    }
  }
}

TEST_F(Overlap, TellsHugeSlicesOfOneTensorApart) {
  constexpr std::int64_t kTokens = 1 << 30, kWidth = 6144, kStart = 1 << 20;
  const Tensor q = at(kStart, bf16, {kTokens, 32, 128}, {kWidth, 128, 1});
  const auto k_from = [&](std::int64_t column) {
    return at(kStart + (2 * column), bf16, {kTokens / 2, 8, 128}, {2 * kWidth, 128, 1});
  };
  EXPECT_FALSE(core::tensors_overlap(q.view(), k_from(4096).view()));
  EXPECT_TRUE(core::tensors_overlap(q.view(), k_from(4095).view()));
  EXPECT_TRUE(core::tensors_overlap(q.view(), k_from(5121).view()));
}

TEST_F(Overlap, IsAllowedOnlyAsTheVeryAliasThatIsDeclared) {
  const std::string args =
      R"({"name": "x", "in": "T[M..., N]"}, {"name": "y", "out": "U[M..., N]", "may_be": ["x"]},
                              {"name": "z", "in": "T[N]", "optional": true})";
  const Tensor x = at(4096, f32, {2, 3, 8}, {48, 16, 1});
  check(args, {x, x});
  check(args, {x, at(4096, f32, {6, 8}, {16, 1})});
  check(args, {x, at(8192, f32, {6, 8}), at(4096, f32, {8})});
  for (const Tensor& y :
       {at(4096, f32, {6, 8}), at(4100, f32, {6, 8}, {16, 1}), at(4096, f16, {6, 8}, {32, 1})})
    EXPECT_THAT(error_of([&] { check(args, {x, y}); }), mentions("'y'", "the very elements of 'x'"));
  EXPECT_THAT(error_of([&] { check(args, {x, x, at(4096, f32, {8})}); }), mentions("'y'", "overlaps 'z'"));
}

TEST_F(Overlap, IsAllowedAsOneRowOfATensorWithAnAxisMore) {
  const std::string args = R"({"name": "x", "in": "T[W, N]"}, {"name": "y", "out": "U[N]", "may_be": ["x"]})";
  const Tensor x = at(4096, f32, {3, 4});
  check(args, {x, at(4128, f32, {4})});
  check(args, {at(4096, f32, {3, 4}, {4, 1}), at(4112, f32, {4})});
  for (const std::int64_t address : {4100, 4132})
    EXPECT_THAT(error_of([&] { check(args, {x, at(address, f32, {4})}); }), mentions("'y'", "'x'"));
}

TEST_F(Overlap, IsRefusedBetweenOutputsAndWithAValueByRow) {
  const std::string args = R"({"name": "y", "out": "T[M]"}, {"name": "z", "inout": "U[M]"},
                              {"name": "scale", "scalar": "f32", "per": "M", "default": 1})";
  const Tensor y = at(4096, f32, {4}), z = at(8192, f32, {4});
  EXPECT_THAT(error_of([&] { check(args, {y, y}); }), mentions("'z'", "'y'"));
  EXPECT_THAT(error_of([&] { check(args, {y, z, at(8204, f32, {})}); }), mentions("'z'", "'scale'"));
}

TEST_F(Overlap, IsNoFaultInATensorThatLiesInAHeap) {
  const std::string args = R"({"name": "heap", "inout": "T[H]", "symmetric": true},
                              {"name": "x", "in": "U[N]"}, {"name": "y", "out": "U[N]"})";
  const Tensor heap = at(4096, u8, {64});
  check(args, {heap, at(4096, f32, {4}), at(4112, f32, {4})});
  EXPECT_THAT(error_of([&] { check(args, {heap, at(4096, f32, {4}), at(4100, f32, {4})}); }),
              mentions("'y'", "'x'"));
  EXPECT_THAT(error_of([&] { check(args, {heap, at(4156, f32, {4}), at(8192, f32, {4})}); }),
              mentions("'heap'", "'x'"));
}

}  // namespace
}  // namespace kiln::test
