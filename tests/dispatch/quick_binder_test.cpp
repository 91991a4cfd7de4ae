#include "runtime/dispatch/quick_binder.hpp"

#include <cmath>
#include <random>

#include "runtime/dispatch/binder.hpp"
#include "runtime/module/config.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

constexpr const char* kConfig = R"json({
  "schema": 1, "name": "m", "types": {"T": ["f32", "f16"]}, "require": ["k != 3"],
  "args": [{"name": "x", "in": "T[M?, N]", "strides": ["ldx"]}, {"name": "y", "out": "T[M?, N]", "strides": ["ldy"]},
           {"name": "z", "in": "T[Q]", "optional": true}, {"name": "k", "scalar": "i8", "min": -2},
           {"name": "p", "scalar": "f32", "per": "M", "min": 0, "default": 1},
           {"name": "seed", "scalar": "u64", "per": "M", "default": 0}],
  "variants": [{"name": "v", "source": "m.cu", "entry": "m", "pass": [], "launch": {"grid": [1], "block": [1]}}]})json";

// A legal call, with each of its details now and then replaced by another.
class RandomCall {
 public:
  explicit RandomCall(std::mt19937& random) : random_(random) {
    args = {tensor(0, "f32", 2),
            tensor(1, "f32", 2),
            random() % 2 == 0 ? tensor(2, "f32", 1) : kiln_arg{},
            scalar(KILN_ARG_INT),
            random() % 2 == 0 ? tensor(3, "f32", 1) : scalar(KILN_ARG_FLOAT),
            random() % 2 == 0 ? tensor(4, "i64", 1) : scalar(KILN_ARG_UINT)};
    if (random() % 10 == 0) args[random() % args.size()] = args[random() % args.size()];
    args.resize(usually<std::size_t>({6, 3, 4, 7}));
  }

  std::vector<kiln_arg> args;

 private:
  template <class Value>
  Value usually(std::initializer_list<Value> values) {
    return values.begin()[random_() % 25 == 0 ? random_() % values.size() : 0];
  }

  kiln_arg scalar(std::int32_t usual_kind) {
    const auto kind =
        usually<std::int32_t>({usual_kind, KILN_ARG_INT, KILN_ARG_UINT, KILN_ARG_FLOAT, KILN_ARG_DEFAULT, 9});
    if (kind == KILN_ARG_FLOAT) return {kind, {.f = usually({0.5, -1.0, std::nan(""), HUGE_VAL})}};
    return {kind, {.i = usually<std::int64_t>({5, 3, -1, -3, 128, INT64_MIN})}};
  }

  kiln_arg tensor(std::size_t i, const char* type, int rank) {
    shapes_[i] = {usually<std::int64_t>({2, 0, 1, 3, -1}), usually<std::int64_t>({4, 0, 1, INT64_MAX})};
    strides_[i] = {usually<std::int64_t>({8, 0, 2, -8}), usually<std::int64_t>({1, 2})};
    tensors_[i] = {usually<void*>({&shapes_, nullptr}),
                   {usually<std::int32_t>({KILN_DEVICE_CUDA, KILN_DEVICE_CPU, KILN_DEVICE_CUDA_MANAGED, 0}),
                    usually({0, 1})},
                   usually({rank, 0, 1, 2, -1}),
                   dtype_named(usually({type, "f16", "u64", "i8"})).dlpack,
                   usually<const std::int64_t*>({shapes_[i].data(), nullptr}),
                   rank == 2 && random_() % 2 == 0 ? strides_[i].data() : nullptr,
                   usually<std::uint64_t>({0, 2, 8})};
    return {KILN_ARG_TENSOR, {.tensor = usually<const kiln_tensor*>({&tensors_[i], nullptr})}};
  }

  std::mt19937& random_;
  std::array<std::array<std::int64_t, 2>, 5> shapes_{};
  std::array<std::array<std::int64_t, 2>, 5> strides_{};
  std::array<kiln_tensor, 5> tensors_{};
};

TEST(QuickBinder, AcceptsOnlyWhatBindCallDoesAndBindsItAlike) {
  const auto module = parse_config(kConfig, "", {});
  const QuickBinder binder(*module);
  std::mt19937 random(5);
  int accepted = 0;
  for (int i = 0; i < 50000; ++i) {
    const RandomCall call(random);
    Frame quick{};
    kiln_device device{};
    if (!binder.bind(call.args, quick, device)) continue;
    ++accepted;
    Frame thorough{};
    ASSERT_EQ(std::bit_cast<std::uint64_t>(bind_call(*module, call.args, thorough)),
              std::bit_cast<std::uint64_t>(device));
    ASSERT_EQ(quick, thorough);
  }
  EXPECT_GT(accepted, 10000);
  EXPECT_LT(accepted, 40000);
}

}  // namespace
}  // namespace kiln::core
