// The library's edge: what it refuses, and how. Nothing here compiles a kernel.
#include <dlpack/dlpack.h>

#include <kiln/ops/sample.hpp>
#include <sstream>

#include <fmt/format.h>
#include "tests/support/support.hpp"

extern "C" int kiln_test_query_from_c(const char** message);

namespace kiln::test {
namespace {

class BadCall : public ::testing::Test {
 protected:
  Tensor tensor(DType dtype, const Dims& shape, const Dims& strides = {}) {
    return {memory.data(), Device::cpu(), dtype, shape, strides};
  }

  std::string refusal(Args args) const {
    return error_of([&] { op.query(args); });
  }

  alignas(16) std::array<char, 64> memory{};
  Runtime runtime;
  Op op = runtime.op("sample");
  Tensor logits = tensor(f32, {2, 4});
  Tensor tokens = tensor(i32, {2});
};

TEST_F(BadCall, NamesAWrongShape) {
  EXPECT_EQ(refusal({logits, tensor(i32, {3})}),
            "sample: 'tokens' has shape [3]; it is declared `out index[B...]`, and B is 2 in this call");
  EXPECT_THAT(refusal({tensor(f32, {}), tokens}), mentions("'logits' has shape []", "T[B..., V]"));
  EXPECT_THAT(refusal({tensor(f32, {2, -1}), tokens}), mentions("V is negative"));
  EXPECT_THAT(refusal({tensor(f32, {1LL << 40, 1LL << 40}), tokens}), mentions("too large"));
  EXPECT_THAT(refusal({tensor(f32, {2, 1LL << 31}), tokens}), mentions("V <= 1073741824", "V = 2147483648"));
  EXPECT_THAT(refusal({logits, tokens, {}, tensor(f32, {3})}),
              mentions("'temperature' has shape [3]", "B is 2"));
}

TEST_F(BadCall, NamesAWrongType) {
  EXPECT_THAT(refusal({tensor(f64, {2, 4}), tokens}),
              mentions("'logits' has type f64", "one of f32, f16, bf16"));
  EXPECT_THAT(refusal({logits, tensor(i16, {2})}),
              mentions("'tokens' has type i16; it must be one of i32, i64"));
  EXPECT_THAT(refusal({tensor({KILN_FLOAT, 32, 4}, {2, 4}), tokens}), mentions("4 lanes"));
  EXPECT_THAT(refusal({tensor({}, {2, 4}), tokens}), mentions("'logits'"));
}

TEST_F(BadCall, NamesAWrongStrideOrAddress) {
  EXPECT_THAT(refusal({tensor(f32, {2, 4}, {1, 2}), tokens}),
              mentions("strides [1, 2]", "axis 1 must be packed"));
  EXPECT_THAT(refusal({logits, tensor(i32, {2}, {0})}), mentions("'tokens'", "strides [0]"));
  EXPECT_THAT(refusal({Tensor(&memory[2], Device::cpu(), f32, {2, 4}), tokens}),
              mentions("not aligned to its 4-byte"));
  EXPECT_THAT(refusal({Tensor(nullptr, Device::cpu(), f32, {2, 4}), tokens}), mentions("null"));
  EXPECT_STREQ(op.query({tensor(f32, {2, 1}, {5, 99}), tokens}).variant, "portable");
}

TEST_F(BadCall, NamesAWrongDevice) {
  const auto tokens_on = [&](int type) { return Tensor(memory.data(), {{type, 0}}, i32, {2}); };
  EXPECT_THAT(refusal({logits, tokens_on(KILN_DEVICE_CUDA)}),
              mentions("'tokens' is on cuda:0, but 'logits' is on cpu"));
  EXPECT_THAT(refusal({Tensor(memory.data(), {{7, 0}}, f32, {2, 4}), tokens_on(7)}),
              mentions("DLPack device type 7"));
  EXPECT_STREQ(op.query({logits, tokens_on(KILN_DEVICE_CUDA_HOST)}).variant, "portable");
  EXPECT_THAT(error_of([] { Device::find("gpu0"); }), mentions("unknown device 'gpu0'", "cuda:N"));
}

TEST_F(BadCall, NamesAWrongArgument) {
  EXPECT_THAT(refusal({logits}), mentions("'tokens'", "is missing"));
  EXPECT_THAT(refusal({logits, 3}), mentions("'tokens' is a scalar"));
  EXPECT_THAT(refusal({logits, tokens, {}, 1, 2.5}), mentions("'top_k' is the float 2.5"));
  EXPECT_THAT(refusal({logits, tokens, {}, 1, 1LL << 31}),
              mentions("'top_k' is 2147483648", "to 2147483647"));
  EXPECT_THAT(refusal({logits, tokens, {}, {}, {}, {}, {}, 0.5}), mentions("'seed' is the float 0.5"));
  EXPECT_THAT(refusal({logits, tokens, {}, {}, {}, {}, {}, {}, {}, 2}),
              mentions("one of top_k_first, joint"));
  EXPECT_THAT(refusal(std::vector<Arg>(40)), mentions("40 arguments"));
  EXPECT_THAT(error_of([&] { op.position("topk"); }), mentions("did you mean 'top_k'"));
}

TEST_F(BadCall, ChecksComputedExtentsSharedTypesAndLaunchLimits) {
  runtime.add_module(R"j({"schema": 1, "name": "m", "types": {"T": ["f32", "i32"]},
    "args": [{"name": "x", "in": "T[N]"}, {"name": "y", "out": "T[N + 1, k]", "strides": ["ld"]}, {"name": "k", "scalar": "i32"}],
    "variants": [{"name": "v", "source": "m.cu", "entry": "m", "pass": [], "launch": {"grid": [1, "N"], "block": ["k"]}}]})j",
                     {});
  op = runtime.op("m");
  const auto far_output = [](const Dims& shape) {
    return Tensor(std::bit_cast<void*>(std::uintptr_t{256}), Device::cpu(), f32, shape);
  };
  EXPECT_THAT(refusal({tensor(f32, {2}), tensor(f32, {2, 5}), 5}), mentions("y.shape[0] == N + 1", "N = 2"));
  EXPECT_THAT(refusal({tensor(f32, {2}), tensor(f32, {3, 5}), 4}), mentions("y.shape[1] == k"));
  EXPECT_THAT(refusal({tensor(f32, {2}), tensor(i32, {3, 5}), 5}),
              mentions("must be T, which is f32 in this call"));
  EXPECT_THAT(refusal({tensor(f32, {2}), tensor(f32, {3, 5}, {4, 1}), 5}), mentions("overlaps itself"));
  EXPECT_THAT(error_of([&] { op({tensor(f32, {2}), far_output({3, 2000}), 2000}); }),
              mentions("2000 threads in a block"));
  EXPECT_THAT(error_of([&] { op({tensor(f32, {70000}), far_output({70001, 1}), 1}); }),
              mentions("70000 blocks along y"));
}

TEST(CApi, WorksFromC) {
  const char* message = nullptr;
  EXPECT_EQ(kiln_test_query_from_c(&message), KILN_INVALID_ARGUMENT);
  EXPECT_THAT(message, mentions("'tokens'", "is missing"));
}

TEST(CApi, RefusesNullsAndHonoursStructSizes) {
  kiln_op* op = nullptr;
  EXPECT_EQ(kiln_op_open(nullptr, "sample", nullptr, &op), KILN_INVALID_ARGUMENT);
  EXPECT_EQ(kiln_op_call(nullptr, nullptr, 0, nullptr), KILN_INVALID_ARGUMENT);
  const Runtime runtime;
  EXPECT_EQ(kiln_op_open(runtime.handle(), "nothing", nullptr, &op), KILN_NOT_FOUND);
  EXPECT_EQ(runtime.op("sample").handle(), runtime.op("sample").handle());

  kiln_stats older{};
  older.size = offsetof(kiln_stats, disk_hits);
  older.compiles = older.disk_hits = 9;
  ASSERT_EQ(kiln_runtime_stats(runtime.handle(), &older), KILN_OK);
  EXPECT_EQ(older.compiles, 0);
  EXPECT_EQ(older.disk_hits, 9);
  kiln_stats unset{};
  EXPECT_EQ(kiln_runtime_stats(runtime.handle(), &unset), KILN_INVALID_ARGUMENT);
  EXPECT_THAT(kiln_last_error(), mentions("`size`"));
}

TEST(CApi, RefusesWhatANewerHeaderAddsUnlessItIsZero) {
  struct Newer {
    kiln_op_options known;
    std::int64_t added;
  } options{{sizeof(Newer), nullptr, nullptr, 0}, 0};
  const Runtime runtime;
  kiln_op* op = nullptr;
  EXPECT_EQ(kiln_op_open(runtime.handle(), "sample", &options.known, &op), KILN_OK);
  options.added = 1;
  EXPECT_EQ(kiln_op_open(runtime.handle(), "sample", &options.known, &op), KILN_INVALID_ARGUMENT);
}

TEST(CApi, HasTheVersionOfItsHeader) {
  EXPECT_EQ(kiln_version(),
            fmt::format("{}.{}.{}", KILN_VERSION_MAJOR, KILN_VERSION_MINOR, KILN_VERSION_PATCH));
}

TEST(CApi, DescribesComputedExtentsAsTrees) {
  const Runtime runtime;
  const char* json = nullptr;
  ASSERT_EQ(kiln_op_describe(runtime.op("moe_sort").handle(), &json), KILN_OK);
  EXPECT_THAT(json, mentions(R"(["cdiv",)", R"("extents":["T","K"])"));
}

TEST(CApi, SaysWhetherAModuleMayNeedAWorkspace) {
  const Runtime runtime;
  for (const auto& [module, answer] : {std::pair{"sample", false}, {"gemm", true}, {"topk", true}}) {
    const char* json = nullptr;
    ASSERT_EQ(kiln_op_describe(runtime.op(module).handle(), &json), KILN_OK);
    EXPECT_THAT(json, mentions(fmt::format(R"("workspace":{})", answer))) << module;
  }
}

TEST(CApi, ATensorIsADlpackTensor) {
  std::array<std::int64_t, 2> shape{3, 4};
  std::array<std::int64_t, 2> strides{8, 1};
  const auto ours = std::bit_cast<kiln_tensor>(
      DLTensor{&shape, {kDLCUDAManaged, 5}, 2, {kDLBfloat, 16, 1}, shape.data(), strides.data(), 7});
  EXPECT_EQ(
      std::tuple(ours.data, ours.device.type, ours.device.index, ours.ndim, ours.dtype.code, ours.dtype.bits,
                 ours.shape, ours.strides, ours.byte_offset),
      std::tuple(&shape, KILN_DEVICE_CUDA_MANAGED, 5, 2, KILN_BFLOAT, 16, shape.data(), strides.data(), 7));
}

TEST(Library, ExportsOnlyItsCFunctionsAndLinksNoCompilerOrDriver) {
  const std::string library = build_dir() / "lib/libkiln.so";
  std::istringstream symbols(
      run_program({"nm", "--dynamic", "--defined-only", "--format=just-symbols", library}).out);
  const std::vector<std::string> names(std::istream_iterator<std::string>(symbols), {});
  EXPECT_THAT(names, AllOf(Not(IsEmpty()), Each(::testing::MatchesRegex("KILN_0|kiln_[a-z_]+@@KILN_0"))));
  EXPECT_THAT(run_program({"readelf", "--dynamic", library}).out,
              AllOf(HasSubstr("[libkiln.so.0]"),
                    Not(::testing::ContainsRegex("\\[lib(LLVM|clang-cpp|cuda|nvrtc|fmt|spdlog|boost)"))));
}

}  // namespace
}  // namespace kiln::test
