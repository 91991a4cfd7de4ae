// Leading axes, values by row and indices: what the binder takes, and what the config language refuses.
#include "runtime/dispatch/binder.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <kiln/kiln.hpp>
#include "runtime/base/files.hpp"
#include "runtime/dispatch/fresh_seed.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/module/config.hpp"
#include "tests/support/support.hpp"

namespace kiln::test {
namespace {

constexpr const char* kBinderConfig = R"json({
  "schema": 1, "name": "m", "types": {"T": ["f32", "f16"], "W": {"choices": ["f32", "f16"], "like": "T"}},
  "args": [{"name": "x", "in": "T[M..., 2 * D]"},
           {"name": "y", "out": "T[M..., D]", "may_be": ["x"]},
           {"name": "best", "out": "index[M...]", "optional": true},
           {"name": "scale", "scalar": "f32", "per": "M", "default": 1, "used_if": "has(best)"},
           {"name": "seed", "scalar": "u64", "per": "M", "default": "fresh"},
           {"name": "weight", "in": "W[D]", "optional": true}],
  "variants": [{"name": "v", "source": "m.cu", "entry": "m", "pass": [], "launch": {"grid": [1], "block": [1]}}]})json";

Tensor view(DType dtype, const Dims& shape, const Dims& strides = {}) {
  return {std::bit_cast<void*>(std::int64_t{4096}), Device::cpu(), dtype, shape, strides};
}

class Binder : public ::testing::Test {
 protected:
  void bind(std::initializer_list<Arg> given) {
    core::bind_call(*module, std::vector<kiln_arg>(given.begin(), given.end()), frame);
  }

  std::string refusal(std::initializer_list<Arg> given) {
    return error_of([&] { bind(given); });
  }

  std::vector<std::int64_t> shape_of(std::size_t output, std::initializer_list<Arg> given) const {
    return core::Problem::of_call(*module, std::vector<kiln_arg>(given.begin(), given.end()))
        .layout_of(output)
        .shape;
  }

  static std::string mistake(const std::string& from, const std::string& to) {
    return error_of([&] { core::parse_config(replaced(kBinderConfig, from, to), "m.json", {}); });
  }

  std::shared_ptr<const core::Module> module = core::parse_config(kBinderConfig, "m.json", {});
  core::Frame frame{};
};

TEST_F(Binder, GivesOutputsTheLeadingAxesAndTheDimensionsThatAnInputImplies) {
  EXPECT_THAT(shape_of(1, {view(f32, {2, 3, 8})}), ElementsAre(2, 3, 4));
  EXPECT_THAT(shape_of(2, {view(f32, {2, 1, 3, 8})}), ElementsAre(2, 1, 3));
  EXPECT_THAT(shape_of(1, {view(f32, {5, 8})}), ElementsAre(5, 4));
  EXPECT_THAT(shape_of(1, {view(f32, {8})}), ElementsAre(4));
  EXPECT_THAT(shape_of(2, {view(f32, {8})}), IsEmpty());
  EXPECT_THAT(shape_of(1, {view(f32, {2, 0, 8})}), ElementsAre(2, 0, 4));
  EXPECT_THAT(shape_of(1, {view(f32, {5, 8}), {}, view(i32, {5, 1})}), ElementsAre(5, 4));
  module = core::parse_config(replaced(kBinderConfig, "2 * D", "D * 2"), "m.json", {});
  EXPECT_THAT(shape_of(1, {view(f32, {5, 8})}), ElementsAre(5, 4));
  EXPECT_THAT(refusal({view(f32, {5, 9}), view(f32, {5, 4})}), mentions("x.shape[-1] == D * 2"));
}

TEST_F(Binder, TakesAnEmptyTensorAsGivenThoughItsPointerIsNull) {
  const Tensor x = view(f32, {0, 8}), y = view(f32, {0, 4});
  bind({x, y, Tensor(nullptr, Device::cpu(), i32, {0})});
  EXPECT_NE(frame[module->args[2].slot], 0);
  bind({x, y});
  EXPECT_EQ(frame[module->args[2].slot], 0);
}

TEST_F(Binder, RefusesLeadingAxesThatAreNotTheSameRows) {
  const Tensor x = view(f32, {2, 3, 8}), y = view(f32, {6, 4});
  bind({x, y, view(i64, {2, 3}), view(f32, {2, 3, 1}), view(i32, {1, 6})});
  bind({x, y, view(i64, {2, 3, 1})});
  EXPECT_THAT(refusal({x, view(f32, {3, 2, 4})}),
              mentions("'y' has the leading axes [3, 2]", "'x' has [2, 3]"));
  EXPECT_THAT(refusal({x, y, {}, view(f32, {3, 2, 1})}), mentions("'scale' has the leading axes"));
  EXPECT_THAT(refusal({x, y, {}, view(f32, {2})}), mentions("'scale'", "M is 6"));
  EXPECT_THAT(refusal({x, view(f32, {5, 4})}), mentions("'y'", "M is 6"));
  EXPECT_THAT(refusal({view(f32, {}), y}), mentions("'x' has shape []", "T[M..., 2 * D]"));
}

TEST_F(Binder, RefusesStridesThatAKernelCouldNotFollow) {
  const Tensor x = view(f32, {2, 3, 8}), y = view(f32, {6, 4});
  EXPECT_THAT(refusal({x, y, view(i32, {2, 3}, {4, 1})}), mentions("'best'", "one stride"));
  EXPECT_THAT(refusal({x, view(f32, {2, 3, 4}, {8, 4, 1})}), mentions("'y'", "overlaps itself"));
  EXPECT_THAT(refusal({view(f32, {2, 3, 8}, {48, 16, 2}), y}), mentions("'x'", "axis 2 must be packed"));
  EXPECT_THAT(refusal({view(f32, {2, 2, 2, 2, 8}, {8, 16, 32, 64, 1}), view(f32, {16, 4})}),
              mentions("'x'", "three strides"));
  EXPECT_THAT(refusal({view(f32, {1LL << 32, 1LL << 32, 8}), y}), mentions("'x'", "too large"));
}

TEST_F(Binder, NamesTheTypesThatItWouldTake) {
  const Tensor x = view(f16, {6, 8}), y = view(f16, {6, 4});
  EXPECT_THAT(refusal({x, y, view(i16, {6})}), mentions("'best' has type i16", "one of i32, i64"));
  EXPECT_THAT(refusal({x, view(f32, {6, 4})}), mentions("'y' has type f32", "T, which is f16"));
  EXPECT_THAT(refusal({x}), mentions("'y'", "is missing"));
  bind({x, y});
  EXPECT_EQ(module->type_in(module->args.back(), frame).name, "f16");
}

TEST_F(Binder, RefusesConfigsThatMisuseTheseKeys) {
  EXPECT_THAT(mistake("T[M..., D]", "T[Q..., D]"), mentions("only one of a module's dimensions"));
  EXPECT_THAT(mistake("index[M...]", "index[M, D, D]"), mentions("one or two extents"));
  EXPECT_THAT(mistake(R"(["x"])", R"(["scale"])"), mentions("/args/1/may_be/0", "must be a tensor"));
  EXPECT_THAT(mistake(R"(["x"])", R"(["z"])"), mentions("no argument 'z'"));
  EXPECT_THAT(mistake(R"("may_be": ["x"])", R"("used_if": "true")"), mentions("may be left out"));
  EXPECT_THAT(mistake(R"("u64")", R"("i32")"), mentions("fresh seed", "u64"));
  EXPECT_THAT(mistake(R"("used_if")", R"("capture_if")"), mentions("/args/3/capture_if", "fresh"));
}

TEST(FreshSeeds, DifferBetweenAParentAndItsChild) {
  core::draw_seed();
  const core::FileDescriptor channel = core::memory_file();
  const pid_t child = ::fork();
  const std::uint64_t own = core::draw_seed();
  if (child == 0) ::_exit(::write(channel.get(), &own, sizeof(own)) > 0 ? 0 : 1);
  ::waitpid(child, nullptr, 0);
  std::uint64_t childs = 0;
  ASSERT_EQ(::pread(channel.get(), &childs, sizeof(childs), 0), sizeof(childs));
  EXPECT_NE(own, childs);
}

}  // namespace
}  // namespace kiln::test
