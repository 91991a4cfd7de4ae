// Every variant of every module, in every type, compiles for its targets with no warning and no spill.
//
// Targets that take the same paths through the kernels share out those compiles among them. With
// KILN_TEST_EVERY_SETTING=1, each does them all.
#include <kiln/kiln.hpp>
#include <nlohmann/json.hpp>

#include "runtime/base/text.hpp"
#include "runtime/compile/resources.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

// These are slow to compile, so each setting changes several things.
std::vector<Assignments> hstu_settings(const Module& module) {
  Assignments unbiased{{"T", "f16"},
                       {"Offset", "i32"},
                       {"timestamps", "false"},
                       {"ts_weights", "false"},
                       {"pos_weights", "false"}};
  if (module.name.ends_with("backward"))
    unbiased.insert(unbiased.end(), {{"d_ts_weights", "false"}, {"d_pos_weights", "false"}});
  return {{},
          unbiased,
          {{"Dqk", "64"}, {"Dv", "64"}},
          {{"T", "f32"},
           {"Count", "i32"},
           {"Dqk", "32"},
           {"Dv", "64"},
           {"bucket_fn", "log"},
           {"causal", "false"}}};
}

std::vector<Assignments> attention_settings(const Module& module) {
  if (module.name == "mla_decode") return {{}};
  return {{},
          {{"T", "f16"},
           {"KV", "f8_e4m3"},
           {"D", "64"},
           {"Dv", "64"},
           {"softcap", "50"},
           {"alibi_slopes", "true"}},
          {{"D", "256"}, {"Dv", "256"}, {"N", "1"}, {"batch_invariant", "true"}}};
}

// The types of these are not free of each other, or of the format. It is empty for any other module.
std::vector<Assignments> expert_settings(const Module& module) {
  const Assignments nvfp4{{"kind", "nvfp4"}, {"S", "f8_e4m3"}},
      int4{{"kind", "int4"}, {"S", "f16"}, {"group_size", "32"}};
  if (module.name == "pack_w4") {
    const Assignments floats{{"C", "u8"}, {"zeros", "false"}, {"packed_zeros", "false"}};
    return {{},
            {{"format", "awq"}, {"S", "f32"}},
            {{"format", "pack_quantized"}, {"S", "bf16"}},
            overridden(floats, {{"format", "mxfp4"}, {"S", "u8"}}),
            overridden(floats, {{"format", "nvfp4"}, {"S", "f8_e4m3"}})};
  }
  if (module.name == "grouped_gemm") {
    const Assignments blocks{{"a_block_scales", "true"}, {"w_block_scales", "true"}};
    return {{},
            {{"T", "f16"}, {"gate", "halves"}, {"routed", "gather"}, {"entries", "true"}, {"slots", "2"}},
            {{"T", "i8"}, {"O", "f32"}, {"gate", "interleaved"}},
            overridden(blocks, {{"T", "f8_e4m3"}}),
            overridden(blocks, {{"T", "f8_e4m3fnuz"}})};
  }
  if (module.name == "grouped_gemm_w4")
    return {{}, overridden(int4, {{"T", "f16"}, {"packed_zeros", "true"}, {"gate", "halves"}})};
  // This one has gemm_w4's kernels.
  if (module.name == "gemm_w4_in_order") return {{}};
  if (module.name == "gemm_w4") {
    return {{},
            {{"order", "true"}},
            {{"kind", "mxfp4"}, {"S", "u8"}, {"gate", "interleaved"}, {"M", "64"}},
            overridden(nvfp4, {{"T", "f16"}}),
            overridden(int4, {{"packed_zeros", "true"}, {"gate", "halves"}, {"residual", "true"}})};
  }
  if (module.name == "moe_experts_w4") return {{}, overridden(nvfp4, {{"X", "f16"}})};
  if (module.name != "moe_experts") return {};
  const Assignments rows{{"W", "f8_e4m3fnuz"}, {"gate_up_scale", "true"}, {"down_scale", "true"}};
  const Assignments blocks{{"W", "f8_e4m3"}, {"gate_up_block_scales", "true"}, {"down_block_scales", "true"}};
  return {{},
          rows,
          blocks,
          overridden(blocks, {{"T", "1"}}),
          overridden(rows, {{"X", "f16"}, {"T", "1"}, {"gate", "interleaved"}}),
          {{"X", "f32"}, {"T", "1"}, {"gate", "none"}, {"H", "2047"}, {"expert_map", "true"}}};
}

// Each type of each variable, with the others as they come; and what else selects other code.
std::vector<Assignments> settings_for(const Module& module) {
  if (std::vector<Assignments> settings = expert_settings(module); !settings.empty()) return settings;
  if (module.name.starts_with("hstu")) return hstu_settings(module);
  if (module.name == "attention" || module.name == "mla_decode") return attention_settings(module);
  if (module.name == "rope" || module.name == "kv_append") return {{}};
  if (module.name == "rope_kv_append")
    return {{{"T", "f32"}, {"style", "interleaved"}},
            {{"T", "f16"}, {"KV", "f8_e5m2"}, {"Table", "f16"}, {"R", "64"}, {"q_weight", "true"}}};
  if (module.name == "all_reduce_rmsnorm")
    return {{{"T", "bf16"}, {"O", "bf16"}},
            {{"T", "f16"}, {"O", "f8_e4m3"}},
            {{"T", "f32"}, {"O", "f8_e4m3fnuz"}}};
  std::vector<Assignments> settings(1);
  // It shares its types' code with rmsnorm.
  if (module.name == "layernorm") return {{}, {{"N", "65536"}, {"O", "f8_e4m3"}, {"W", "f32"}, {"R", "f32"}}};
  if (module.name == "gated_activation")
    return {{},
            {{"T", "f32"}, {"gate", "none"}, {"activation", "gelu_erf"}},
            {{"T", "f16"}, {"O", "f8_e4m3"}, {"block_scales", "true"}, {"gate", "interleaved"}}};
  if (find_named(module.args, "heap") != nullptr) return settings;  // a collective's cases have all its types
  for (const TypeVariable& type : module.types) {
    for (const DType* dtype : type.allowed) settings.push_back({{type.name, std::string(dtype->name)}});
  }
  if (module.name == "sample")
    settings.insert(settings.end(), {{{"counts", "true"}}, {{"counts", "true"}, {"CountType", "i64"}}});
  if (module.name == "topk") settings.push_back({{"B", "8192"}, {"N", "1024"}, {"k", "50"}});
  if (module.name == "moe_route") settings.push_back({{"E", "1024"}, {"score", "sqrtsoftplus"}});
  if (module.name == "disco_contract") settings.push_back({{"nlon_in", "1440"}});
  if (module.name == "disco_contract_adjoint")
    settings.insert(settings.end(), {{{"nlon_in", "1440"}, {"G", "90"}}, {{"C", "8"}}});
  if (module.name == "rmsnorm")
    settings.insert(settings.end(), {{{"N", "65536"}}, {{"N", "65536"}, {"W", "f32"}, {"R", "f32"}}});
  if (module.name != "gemm") return settings;
  // Its types are not free of each other.
  std::erase_if(settings, [](const Assignments& each) { return assigned(each, "W") != nullptr; });
  settings.push_back({{"bias", "true"}, {"Addend", "f32"}, {"gate", "interleaved"}, {"residual", "true"}});
  settings.push_back(
      {{"W", "f8_e4m3"}, {"norm_weight", "true"}, {"gate", "halves"}, {"activation", "gelu_erf"}});
  for (const char* type : {"f8_e4m3", "f8_e4m3fnuz"})
    settings.push_back({{"T", type}, {"a_block_scales", "true"}, {"w_block_scales", "true"}});
  return settings;
}

std::vector<std::int64_t> values_in_key(const Module& module, const Frame& call) {
  std::vector<std::int64_t> values(module.key_slots.size());
  std::ranges::transform(module.key_slots, values.begin(), [&](Slot slot) { return call[slot]; });
  return values;
}

// hipRTC knows gfx950 only from ROCm 6.4 on, which no package registry has.
bool has_rocm() { return fs::exists("/opt/rocm") || !environment("ROCM_PATH").empty(); }

std::vector<std::vector<std::string>> groups_of_targets() {
  std::vector<std::vector<std::string>> groups{{"cpu", "cpu:wave64"},
                                               {"sm_75", "sm_80", "sm_89", "sm_100a", "sm_120a"},
                                               {"sm_90a"},
                                               {"gfx90a", "gfx942"},
                                               {"gfx1100", "gfx1201"}};
  if (has_rocm()) groups.push_back({"gfx950"});
  return groups;
}

std::vector<std::string> all_targets() {
  std::vector<std::string> targets;
  for (const auto& group : groups_of_targets()) std::ranges::copy(group, std::back_inserter(targets));
  return targets;
}

class EveryTarget : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { KILN_NEEDS_COMPILER_FOR(GetParam()); }

  void check(const KernelRequest& request) {
    if (!keys.insert(request.key).second) return;
    SCOPED_TRACE(request.describe());
    // The compiler would then search the disk, and the kernel could not do without what it found.
    EXPECT_FALSE(request.unit.options.reads_files);
    const Entry entry = runtime.store().precompile(request).entry;
    const std::string log = nlohmann::json::parse(entry.metadata)["log"];
    EXPECT_THAT(log, Not(::testing::ContainsRegex("warning|Performance Loss|is injected")));
    const std::vector<KernelResources> kernels = resources_of(target.backend, entry.binary, log);
    EXPECT_EQ(kernels.empty(), target.backend == Backend::kCpu);
    for (const KernelResources& kernel : kernels) {
      EXPECT_EQ(kernel.spill_bytes, 0) << kernel.name;
      EXPECT_EQ(kernel.stack_bytes, 0) << kernel.name;
      EXPECT_LE(kernel.shared_bytes, target.shared_limit) << kernel.name;
    }
  }

  // Each of the group's targets that can run the call has its turn.
  bool has_turn(std::size_t turn, const Module& module, const Variant& variant, const Frame& call) const {
    if (!environment("KILN_TEST_EVERY_SETTING").empty()) return true;
    // On Hopper, a matrix kernel without WGMMA is the same code as on the other NVIDIA GPUs, so one setting
    // is enough.
    const auto needs_wgmma = [](const Variant& each) {
      return each.serves(Target::parse("sm_90a")) && !each.serves(Target::parse("sm_90"));
    };
    if (target.sm == 90 && !needs_wgmma(variant) && std::ranges::any_of(module.variants, needs_wgmma))
      return turn == module.name.size() + 1;
    std::vector<std::string> able;
    for (const auto& group : groups_of_targets()) {
      if (std::ranges::count(group, target.name) == 0) continue;
      std::ranges::copy_if(group, std::back_inserter(able), [&](const std::string& name) {
        return why_not(module, {variant.name, {}}, Target::parse(name), call).empty();
      });
    }
    return able[turn % able.size()] == target.name;
  }

  void check(const Module& module, const Variant& variant) {
    Operator& op = runtime.open(module.name, {variant.name, {}});
    std::set<std::vector<std::int64_t>> seen;
    std::size_t turn =
        module.name.size();  // so that modules with one kernel do not all fall to the same target
    int legal = 0;
    for (const Assignments& settings : settings_for(module)) {
      // The last case serves for the further types.
      std::vector<Assignments> cases = cases_of(module, settings);
      if (!settings.empty()) cases = {cases.back()};
      if (module.name == "quantize" && variant.name == "whole")
        cases = {overridden(cases.front(), {{"group", "whole"}})};
      for (const Assignments& assignments : cases) {
        SCOPED_TRACE(module.name + ' ' + ::testing::PrintToString(assignments));
        const PlaceholderCall call(module, assignments);
        Frame frame;
        bind_call(module, call.args(), frame);
        const bool is_new = seen.insert(values_in_key(module, frame)).second;
        turn += is_new ? 1 : 0;
        if (!why_not(module, {variant.name, {}}, target, frame).empty()) continue;
        ++legal;
        if (is_new && has_turn(turn, module, variant, frame)) check(op.request(call.args(), {target}));
      }
    }
    EXPECT_GT(legal, 0) << module.name << ' ' << variant.name;
  }

  Target target = Target::parse(GetParam());
  TempDir folder;
  Runtime runtime{RuntimeOptions{
      .cache_dir = shared_cache(),
      .module_path = folder.path().native() + ':' + (source_dir() / "examples/row_sum").native()}
                      .view()};
  std::set<Digest> keys;
};

TEST_P(EveryTarget, CompilesEveryVariantCleanly) try {
  write_scale_module(folder);
  for (const Module* module : runtime.modules().survey().modules) {
    for (const Variant& variant : module->variants) {
      if (variant.serves(target) && !variant.is_library()) check(*module, variant);
    }
  }
  EXPECT_GE(keys.size(), 9);
} catch (const Error& error) {
  // Only the newest targets may be unknown to the installed compiler.
  if (error.status() != KILN_UNAVAILABLE || (target.sm < 100 && target.name != "gfx950")) throw;
  GTEST_SKIP() << error.what();
}

INSTANTIATE_TEST_SUITE_P(For, EveryTarget, ::testing::ValuesIn(all_targets()), [](const auto& info) {
  return info.param == "cpu:wave64" ? "cpu_wave64" : info.param;
});

std::int64_t registers_on_hopper(Runtime& runtime, Operator& op, const Assignments& settings,
                                 const char* kernel) {
  const Target target = Target::parse("sm_90a");
  const PlaceholderCall call(op.module(), cases_of(op.module(), settings).front());
  const Entry entry = runtime.store().precompile(op.request(call.args(), {target})).entry;
  const std::string log = nlohmann::json::parse(entry.metadata)["log"];
  const std::vector<KernelResources> kernels = resources_of(target.backend, entry.binary, log);
  return std::ranges::find(kernels, kernel, &KernelResources::name)->registers;
}

// Warpgroups that trade registers would wait for ever if they began with fewer than the config assumes.
TEST(AttentionOnHopper, StartsWithItsShareOfRegisters) {
  KILN_NEEDS_COMPILER_FOR("sm_90a");
  Runtime runtime(RuntimeOptions{.cache_dir = shared_cache()}.view());
  const auto registers = [&](const std::string& head_size) {
    return registers_on_hopper(runtime, runtime.open("attention", {}), {{"D", head_size}, {"Dv", head_size}},
                               "attention_general");
  };
  EXPECT_EQ(registers("8"), 128);  // Small heads have a third warpgroup of consumers.
  EXPECT_EQ(registers("128"), 168);
}

TEST(HstuOnHopper, StartsWithExactlyItsCapOfRegisters) {
  KILN_NEEDS_COMPILER_FOR("sm_90a");
  Runtime runtime(RuntimeOptions{.cache_dir = shared_cache()}.view());
  const auto registers = [&](std::int64_t cap, const std::string& head_size) {
    Operator& op = runtime.open(
        "hstu_attention", {"hopper", {{"HEADS", 1}, {"MAX_REGISTERS", cap}, {"TILE_M", 64}, {"TILE_N", 32}}});
    return registers_on_hopper(runtime, op, {{"Dqk", "8"}, {"Dv", head_size}}, "hstu_out");
  };
  EXPECT_EQ(registers(168, "8"), 168);
  EXPECT_EQ(registers(80, "64"), 80);
  EXPECT_THAT(error_of([&] { registers(80, "128"); }), mentions("_registers_of_one_wgmma"));
}

}  // namespace
}  // namespace kiln::core
