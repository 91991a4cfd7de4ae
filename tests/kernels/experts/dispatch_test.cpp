// What the number of tokens costs in kernels and in workspace. Nothing here is compiled or run.
#include <kiln/ops/grouped_gemm.hpp>
#include <kiln/ops/w4.hpp>

#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tests/support/support.hpp"

namespace kiln::test {
namespace {

// An aligned tensor with no memory behind it.
Tensor shaped(DType dtype, const Dims& shape) {
  return {std::bit_cast<void*>(std::int64_t{4096}), Device::cpu(), dtype, shape};
}

// These layers have Qwen3-30B's sizes.
constexpr std::int64_t kExperts = 128, kHidden = 2048, kInner = 768;

// Gives `use` the arguments of a layer's call for that many tokens and slots.
void with_layer(const std::string& module, std::int64_t tokens, std::int64_t slots,
                const std::function<void(Args)>& use) {
  const Tensor x = shaped(bf16, {tokens, kHidden}), ids = shaped(i32, {tokens, slots}),
               weights = shaped(f32, {tokens, slots});
  if (module == "moe_experts") {
    use(moe_experts_args(
        {x, ids, weights},
        {shaped(bf16, {kExperts, 2 * kInner, kHidden}), shaped(bf16, {kExperts, kHidden, kInner})}, x, {}));
    return;
  }
  use(moe_experts_w4_args(
      {x, ids, weights},
      {{shaped(u8, {kExperts, 2 * kInner, kHidden / 2}), shaped(u8, {kExperts, kHidden / 32, 2 * kInner})},
       {shaped(u8, {kExperts, kHidden, kInner / 2}), shaped(u8, {kExperts, kInner / 32, kHidden})},
       kInner,
       W4Kind::kMxfp4},
      x, {}));
}

class ExpertsDispatch : public ::testing::TestWithParam<std::string> {
 protected:
  // `call` passes its function the arguments for a number of tokens.
  std::size_t kernels_of(const std::string& module,
                         const std::function<void(std::int64_t, const std::function<void(Args)>&)>& call) {
    plans_.clear(), keys_.clear();
    for (std::int64_t tokens = 1; tokens < 40'000; tokens += 1 + (tokens / 16))
      call(tokens, [&](Args args) {
        add_kernels(runtime_.open(module), {static_cast<const kiln_arg*>(args.data()), args.size()});
      });
    return keys_.size();
  }

 private:
  void add_kernels(core::Operator& op, core::Operator::Args args) {
    const core::Target target = core::Target::parse(GetParam());
    const core::Plan& plan = op.choose(args, {target, 132}).plan;
    op.for_each_inner_call(
        args, plan, [&](core::Operator& callee, core::Operator::Args inner) { add_kernels(callee, inner); });
    if (plan.variant.has_source() && plans_.insert(&plan).second) keys_.insert(op.request(plan, target).key);
  }

  core::Runtime runtime_{RuntimeOptions{.tuned = ""}.view()};
  std::set<const core::Plan*> plans_;
  std::set<core::Digest> keys_;
};

TEST_P(ExpertsDispatch, TakesFewKernelsForAnyNumberOfTokens) {
  EXPECT_LE(kernels_of("grouped_gemm",
                       [](std::int64_t rows, const auto& use) {
                         use(grouped_gemm_args(shaped(bf16, {8 * rows, kHidden}),
                                               shaped(bf16, {8, kInner, kHidden}),
                                               shaped(bf16, {8 * rows, kInner}), {}));
                       }),
            8);
  EXPECT_LE(kernels_of("gemm_w4",
                       [](std::int64_t rows, const auto& use) {
                         use(gemm_w4_args(shaped(bf16, {rows, 4096}),
                                          {shaped(u8, {6144, 2048}), shaped(bf16, {32, 6144})},
                                          shaped(bf16, {rows, 6144}), {}));
                       }),
            34);
  for (const std::string module : {"moe_experts", "moe_experts_w4"})
    EXPECT_LE(
        kernels_of(module, [&](std::int64_t tokens, const auto& use) { with_layer(module, tokens, 8, use); }),
        16)
        << module;
}

INSTANTIATE_TEST_SUITE_P(For, ExpertsDispatch, ::testing::Values("sm_90a", "sm_80", "gfx942", "cpu"),
                         [](const auto& info) { return info.param; });

// A default tile that broke one of its variant's rules would silently leave the call to a far slower kernel.
TEST(ExpertsOnHopper, HaveALegalDefaultTileForEveryTypeAndSize) {
  core::Runtime runtime{RuntimeOptions{.tuned = ""}.view()};
  const auto variant = [&](const std::string& module, core::Assignments words,
                           const core::Assignments& more) {
    core::Operator& op = runtime.open(module);
    words.insert(words.end(), more.begin(), more.end());
    return op.choose(core::PlaceholderCall(op.module(), words).args(), {core::Target::parse("sm_90a"), 132})
        .plan.variant.name;
  };
  const std::vector<core::Assignments> plain{
      {{"T", "bf16"}},
      {{"T", "f16"}, {"O", "f32"}},
      {{"T", "i8"}, {"O", "bf16"}},
      {{"T", "bf16"}, {"W", "f8_e4m3"}, {"w_block_scales", "true"}},
      {{"T", "f8_e4m3"}, {"O", "bf16"}},
      {{"T", "f8_e4m3"}, {"O", "bf16"}, {"a_block_scales", "true"}, {"w_block_scales", "true"}}};
  const std::vector<core::Assignments> packed{{{"S", "bf16"}},
                                              {{"S", "f32"}, {"group_size", "32"}, {"packed_zeros", "true"}},
                                              {{"S", "u8"}, {"kind", "mxfp4"}},
                                              {{"S", "f8_e4m3"}, {"kind", "nvfp4"}}};
  for (const std::string gate : {"none", "halves"}) {
    for (std::int64_t rows = 1; rows < 3000; rows *= 2) {
      SCOPED_TRACE(fmt::format("{} rows, gate {}", rows, gate));
      for (const std::int64_t groups : {2, 64}) {
        const core::Assignments sizes{{"E", std::to_string(groups)},
                                      {"M", std::to_string(groups * rows)},
                                      {"K", "2880"},
                                      {"gate", gate},
                                      {"routed", gate == "none" ? "scatter" : "gather"},
                                      {"entries", "true"}};
        for (core::Assignments types : plain) {
          types.emplace_back("N", "2880");
          EXPECT_EQ(variant("grouped_gemm", sizes, types), "hopper") << ::testing::PrintToString(types);
        }
        for (core::Assignments types : packed) {
          types.emplace_back("COLUMNS", "2880");
          EXPECT_EQ(variant("grouped_gemm_w4", sizes, types), "hopper") << ::testing::PrintToString(types);
        }
      }
      for (const core::Assignments& types : packed)
        EXPECT_THAT(
            variant("gemm_w4",
                    {{"M", std::to_string(rows)}, {"K", "2880"}, {"COLUMNS", "2880"}, {"gate", gate}}, types),
            ::testing::AnyOf("streaming", "split", "persistent"));
    }
  }
}

TEST(ExpertsWorkspace, IsLinearInTokensTimesSlots) {
  const Runtime runtime;
  for (const std::string module : {"moe_experts", "moe_experts_w4"}) {
    for (const std::int64_t tokens : {1, 4, 5, 100, 8192, 40'000}) {
      for (const std::int64_t slots : {1, 8}) {
        // A slot may keep its row of x, of h and of d, and a few indices. Each expert may keep a few more.
        const std::int64_t most =
            (tokens * slots * ((4 * kHidden) + (4 * kInner) + 64)) + (64 * kExperts) + 4096;
        with_layer(module, tokens, slots, [&](Args args) {
          EXPECT_LE(runtime.op(module).query(args).workspace_bytes, most)
              << module << ", " << tokens << " x " << slots;
        });
      }
    }
  }
}

}  // namespace
}  // namespace kiln::test
