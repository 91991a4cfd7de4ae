// The cases of the generic forms make a bundle that has a kernel for any sizes. The operators' own tests run
// those kernels.
#include <cmath>
#include <set>

#include "runtime/base/text.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tests/support/matrix.hpp"

namespace kiln::core {
namespace {

using namespace test;

// The case with other sizes, which need not be legal.
Assignments resized(const Module& module, const Assignments& base, std::mt19937_64& random) {
  const std::set<std::string> scalars{"k", "experts", "groups", "intermediate", "page_size", "max_seq_len"};
  std::map<std::string, std::int64_t> sizes;
  for (const auto& [name, text] : base) {
    if (find_named(module.dimensions, name) == nullptr && (!scalars.contains(name) || text == "true"))
      continue;
    const double most = std::log(4 * std::max(std::stod(text), 64.0));
    const std::int64_t size = std::llround(std::exp(std::uniform_real_distribution(0.0, most)(random)));
    const std::int64_t step = std::array{1, 8, 64}[random() % 3];
    sizes[name] = size < step ? size : size / step * step;
  }
  // Chance would seldom meet these conditions.
  if (module.name == "attention") sizes["H"] = sizes["Hkv"] * odd_size(random, 20);
  if (module.name == "mla_decode") sizes["L"] = sizes["B"];
  if (module.name == "moe_route") sizes["groups"] = odd_size(random, 32), sizes["E"] *= sizes["groups"];
  if (module.name.starts_with("grouped_gemm")) {
    sizes["M"] *= sizes["E"];
    if (assigned(base, "gate") != nullptr) sizes["slots"] = odd_size(random, 12);
  }
  if (module.name == "disco_mix") sizes["I"] = sizes["S"] * sizes["K"], sizes["O"] = sizes["P"];
  if (module.name.starts_with("disco_contract")) {
    const int stride = odd_size(random, 6);
    sizes["nlon_in"] = stride * sizes["nlon_out"];
    const bool is_adjoint = module.name.ends_with("adjoint");
    sizes["G"] =
        ((is_adjoint ? sizes["nlat_in"] * stride : sizes["kernel_size"] * sizes["nlat_out"]) + 7) / 8;
  }
  Assignments changes;
  for (const auto& [name, size] : sizes) changes.emplace_back(name, std::to_string(size));
  return overridden(base, changes);
}

bool is_legal(const Module& module, const Assignments& assignments) try {
  Frame frame;
  bind_call(module, PlaceholderCall(module, assignments).args(), frame);
  return true;
} catch (const Error&) {
  return false;
}

class GenericForms : public ::testing::TestWithParam<std::string> {
 protected:
  // Returns how many kernels its cases have.
  std::size_t check(const Module& module) {
    constexpr int kDraws = 8;
    Operator& op = runtime.open(module.name + ".generic");
    const auto key_for = [&](const Assignments& assignments, int multiprocessors) {
      return op.request(PlaceholderCall(op.module(), assignments).args(), {target, multiprocessors}).key;
    };
    std::set<Digest> bundle;
    for (const Assignments& each : op.module().cases) bundle.insert(key_for(each, 0));
    EXPECT_THAT(bundle, Not(IsEmpty())) << module.name;
    for (const Assignments& each : op.module().cases) {
      int legal = 0;
      for (int tries = 0; legal < kDraws && tries < 1000; ++tries) {
        const Assignments drawn = resized(module, each, random);
        if (!is_legal(module, drawn)) continue;
        EXPECT_TRUE(bundle.contains(key_for(drawn, ++legal % 2 == 0 ? 60 : 304)))
            << module.name << ' ' << ::testing::PrintToString(drawn);
      }
      EXPECT_EQ(legal, kDraws) << module.name;
    }
    return bundle.size();
  }

  Target target = Target::parse(GetParam());
  Runtime runtime{RuntimeOptions{.cache_dir = shared_cache(), .module_path = ""}.view()};
  std::mt19937_64 random{1};
};

TEST_P(GenericForms, ChooseAmongTheFewKernelsOfTheirCasesForAnySizes) {
  std::size_t kernels = 0;
  std::vector<std::string> without;
  for (const Module* module : runtime.modules().survey().modules) {
    if (module->has_generic)
      kernels += check(*module);
    else if (find_named(module->args, "heap") == nullptr)  // A collective never takes a stand-in.
      without.push_back(module->name);
  }
  // Only a product with `order` calls it, and that takes no stand-in.
  EXPECT_THAT(without, ElementsAre("gemm_w4_in_order"));
  EXPECT_LE(kernels, 160);
}

INSTANTIATE_TEST_SUITE_P(For, GenericForms, ::testing::Values("sm_90a", "sm_80", "gfx942", "cpu"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace kiln::core

namespace kiln::test {
namespace {

// The indented block of the manual's page that has that text.
std::string block_with(const std::string& text) {
  const std::string page = contents_of(source_dir() / "docs/composing.md");
  const std::size_t start = page.rfind("\n\n", page.find(text));
  return page.substr(start, page.find("\n\n", start + 2) - start);
}

using GenericExample = OnDevice;

TEST_P(GenericExample, OfTheManualHasOneKernelForEveryWidth) {
  const std::string source = block_with("void reverse(");
  runtime.add_module(block_with(R"("name": "reverse")"), {{"reverse.cu", source.c_str()}});
  const auto check = [&](const std::string& module, const Numbers& row) {
    const Matrix x(device, f32, {row}), y(device, f32, 1, row.size());
    runtime.op(module)({x, y});
    EXPECT_EQ(y.rows()[0], Numbers(row.rbegin(), row.rend()));
  };
  const auto loaded = [&] { return runtime.stats().misses + runtime.stats().disk_hits; };
  check("reverse.generic", {1, 2, 3});
  check("reverse.generic", {4, 5, 6, 7, 8});
  EXPECT_EQ(loaded(), 1);
  check("reverse", {1, 2, 3});
  check("reverse", {4, 5, 6, 7, 8});
  EXPECT_EQ(loaded(), 3);
}

INSTANTIATE_TEST_SUITE_P(On, GenericExample, every_device(), name_of);

}  // namespace
}  // namespace kiln::test
