// Modules that extend attention with functions of their own.
#include "tests/kernels/attention_fixture.hpp"

namespace kiln::test {
namespace {

// One module has all the masks, so that it is compiled once. A hook that is asked about a pair out of range
// traps.
constexpr const char* kMasksConfig =
    R"({"schema": 1, "name": "masks", "extends": "attention", "hooks": {"scores": "masks.cuh"},
  "args": [{"name": "kind", "choice": ["chunks", "prefix", "tree"]}, {"name": "ancestors", "in": "i32[L]"}]})";

constexpr const char* kMasksSource = R"(
struct Hooks {
  static __device__ void check(const Call& call, Site at) {
    if (at.key < 0 || at.key >= at.kv_len || at.token >= call.L || at.head >= call.H || at.position >= at.kv_len) __trap();
  }
  __device__ float score(const Call& call, Site at, float s) const {
    check(call, at);
    const int draft = at.key - (at.kv_len - at.q_len);
    const bool is_hidden = call.kind == kind_tree && draft >= 0 && (call.ancestors[at.token] >> draft & 1) == 0;
    return is_hidden ? -kiln::infinity() : s;
  }
  __device__ bool visible(const Call& call, Site at) const {
    if (call.kind == kind_chunks) return at.position / 150 == at.key / 150;
    return call.kind == kind_tree || at.key <= at.position || at.key < 40 + at.sequence;
  }
  __device__ Cover cover(const Call& call, Site first, Site last) const {
    check(call, first), check(call, last);
    if (call.kind == kind_chunks) return last.key / 150 < first.position / 150 ? Cover::none : Cover::some;
    if (call.kind == kind_tree || last.key <= first.position) return Cover::all;
    return first.key > max(last.position, 40 + last.sequence) ? Cover::none : Cover::some;
  }
};)";

class AttentionHooks : public AttentionFixture {
 protected:
  void check_mask(const std::string& kind, const AttentionProblem& problem, Numbers ancestors = {}) {
    const AttentionResults wanted = attention_reference(problem);
    ancestors.resize(wanted.out.size());
    for (const int hint : {1, 1000}) {
      AttentionTensors tensors(device, problem, {.max_q_len = hint});
      std::vector<Arg> args = tensors.args();
      args.emplace_back(runtime.op("masks").choice("kind", kind));
      args.emplace_back(tensors.add(i32, ancestors, {std::ssize(ancestors)}));
      call("masks", args);
      expect_near(tensors.results(), wanted, bf16);
    }
  }

  static auto masking(const std::function<bool(AttentionPair)>& is_visible) {
    return [=](AttentionPair at, double s) { return is_visible(at) ? s : -HUGE_VAL; };
  }
};

TEST_P(AttentionHooks, GiveChunksAPrefixAndADraftTree) {
  runtime.add_module(kMasksConfig, {{"masks.cuh", kMasksSource}});
  const auto in_chunk = masking([](AttentionPair at) { return at.position / 150 == at.key / 150; });
  check_mask("chunks", drawn({.hook = in_chunk}, {{60, 330}, {1, 5000}, {3, 2}}));

  const auto in_prefix =
      masking([](AttentionPair at) { return at.key <= at.position || at.key < 40 + at.sequence; });
  check_mask("prefix", drawn({.rules = {.causal = false}, .hook = in_prefix}, {{20, 20}, {170, 170}}));

  const Indices ancestors{0b1, 0b11, 0b101, 0b1011, 0b10101};
  const auto in_tree = masking(
      [&](AttentionPair at) { return at.key < 295 || (ancestors[at.token] >> (at.key - 295) & 1) != 0; });
  check_mask("tree", drawn({.hook = in_tree}, {{5, 300}}), {ancestors.begin(), ancestors.end()});
}

TEST_P(AttentionHooks, GiveTheExamplesDocumentsAndBias) {
  const fs::path folder = source_dir() / "examples/documents";
  runtime.add_module(contents_of(folder / "documents.json"),
                     {{"documents.cuh", contents_of(folder / "documents.cuh").c_str()}});
  constexpr int kPositions = 320, kDistances = 9;
  Numbers documents(2UL * kPositions);
  for (int i = 0; i < 2 * kPositions; ++i)
    documents[i] = (i >= 7 ? 1 : 0) + (i >= 260 ? 1 : 0) + (i >= 350 ? 1 : 0);
  const Numbers bias = rounded_to(f32, normal_numbers(random, 6UL * kDistances));
  const auto hook = [&](AttentionPair at, double s) {
    const int first = at.sequence * kPositions;
    if (documents[first + at.position] != documents[first + at.key]) return -HUGE_VAL;
    return s + bias[(at.head * kDistances) + std::min(std::abs(at.position - at.key), kDistances - 1)];
  };
  const AttentionProblem problem = drawn({.rules = {.causal = false}, .hook = hook}, {{150, 300}, {2, 200}});
  AttentionTensors tensors(device, problem, {});
  std::vector<Arg> args = tensors.args();
  args.emplace_back(tensors.add(i32, documents, {2, kPositions}));
  args.emplace_back(tensors.add(f32, bias, {6, kDistances}));
  call("documents", args);
  expect_near(tensors.results(), attention_reference(problem), bf16);
}

INSTANTIATE_TEST_SUITE_P(On, AttentionHooks, ::testing::ValuesIn(attention_places()), name_of);

class AttentionHook : public AttentionHooks {};

TEST_P(AttentionHook, WithTheWrongParametersIsAnErrorAndNotIgnored) {
  runtime.add_module(
      R"({"schema": 1, "name": "wrong", "extends": "attention", "hooks": {"scores": "wrong.cuh"}})",
      {{"wrong.cuh", "struct Hooks { static __device__ bool visible(Site at) { return at.key > 0; } };"}});
  const AttentionProblem problem = drawn({}, {{1, 2}});
  const AttentionTensors tensors(device, problem, {});
  EXPECT_THAT(error_of([&] { call("wrong", tensors.args()); }), mentions("wrong.cuh:1", "visible"));
}

INSTANTIATE_TEST_SUITE_P(On, AttentionHook, ::testing::Values(Place{"cpu", "portable"}), name_of);

}  // namespace
}  // namespace kiln::test
