// What a variant may have beyond a source and a launch: a preference, tensor maps, or a vendor's library.
#include <kiln/kiln.hpp>

#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tests/support/support.hpp"

namespace kiln::core {
namespace {

using namespace test;

constexpr const char* kVariantsConfig = R"json({
  "schema": 1, "name": "op", "types": {"T": ["f32", "f16", "i8"], "O": {"choices": ["f32", "f16"], "like": "T"}},
  "args": [{"name": "x", "in": "T[B?, M, N]", "strides": ["x_batch", "x_row"]}, {"name": "y", "out": "O[B?, M]", "strides": ["y_batch"]}],
  "let": {"_LARGE": "M > 100"}, "specialize": ["_LARGE"], "bucket": "M",
  "variants": [
    {"name": "vendor", "library": "absent"},
    {"name": "mapped", "preferred": "_LARGE", "source": "k.cu", "entry": "k", "pass": ["*", "map"],
     "tensor_maps": {"map": {"of": "x", "box": [1, 8, 32], "swizzle": 128}, "last": {"of": "x", "box": [1, 8, 32], "remainder": true}},
     "launch": {"grid": [1], "block": [1]}},
    {"name": "plain", "source": "k.cu", "entry": "k", "pass": [], "launch": {"grid": [1], "block": [1]}}]})json";

class Variants : public ::testing::Test {
 protected:
  const Plan& plan(const Assignments& call, const std::string& variant = "") {
    return runtime.open("op", {variant, {}}).choose(PlaceholderCall(module, call).args(), hopper).plan;
  }

  TempDir folder;
  Runtime runtime{RuntimeOptions{
      .tuned = folder.write("t.csv",
                            "module,target,M,N,variant,params\nop,sm_90,7,4,mapped,\nop,sm_90,9,4,vendor,\n")}
                      .view()};
  const Module& module =
      runtime.modules().add(kVariantsConfig, SourceTree(std::vector<SourceFile>{{"k.cu", ""}}));
  Destination hopper{Target::parse("sm_90a"), 132};
};

TEST_F(Variants, OneThatIsNotPreferredRunsOnlyWhereItIsNamed) {
  EXPECT_EQ(plan({{"M", "200"}}).variant.name, "mapped");
  EXPECT_EQ(plan({{"M", "2"}}).variant.name, "plain");
  EXPECT_EQ(plan({{"M", "2"}}, "mapped").variant.name, "mapped");
  EXPECT_EQ(plan({{"M", "7"}, {"N", "4"}}).variant.name, "mapped");
}

TEST_F(Variants, ARowThatNamesAnAbsentLibraryIsSkipped) {
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(plan({{"M", "9"}, {"N", "4"}}).variant.name, "plain");
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), mentions("t.csv:3", "no library 'absent'"));
}

TEST_F(Variants, ANameThatBeginsWithAnUnderscoreMakesNoNewKernel) {
  const auto key = [&](const char* m) {
    return runtime.open("op").request(plan({{"M", m}}, "plain"), hopper.target).key;
  };
  EXPECT_EQ(key("2"), key("200"));
}

TEST_F(Variants, AnOpenTypeFollowsAnotherAndAnOpenOptionalAxisIsLeftOut) {
  const auto output = [&](const Assignments& call) {
    const Layout layout = Problem(module, overridden({{"M", "3"}, {"N", "4"}}, call)).layout_of(1);
    return std::pair(layout.dtype->name, layout.shape.size());
  };
  EXPECT_THAT(output({{"T", "f16"}}), ::testing::Pair("f16", 1));
  EXPECT_THAT(output({{"T", "i8"}, {"B", "1"}}), ::testing::Pair("f32", 2));
}

// Takes down what a driver would be given.
class MapRecorder final : public Device {
 public:
  MapRecorder() : Device({}) {}

  void encode_tensor_map(const MappedTensor& tensor, void* /*map*/) override { last = tensor; }
  void* allocate(std::size_t /*bytes*/) override { return nullptr; }
  void release(void* /*memory*/) override {}
  void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/, Stream /*stream*/) override {}
  void synchronize(Stream /*stream*/) override {}
  bool is_idle(Stream) override { return true; }
  void while_current(const std::function<void()>&) override {}
  PeerMemory& peer_memory() override { return device_named("cpu").peer_memory(); }
  std::unique_ptr<Recording> record(std::function<void(Stream)> /*enqueue*/) override { return nullptr; }

  MappedTensor last;

 private:
  Kernels load_anew(const Binary& /*binary*/, const std::vector<EntryPoint>& /*entries*/) override {
    return {};
  }
};

TEST_F(Variants, ATensorMapHasItsTensorsLayoutOrSaysWhyItCannot) {
  MapRecorder device;
  const auto encode = [&](const Assignments& changes) {
    const Assignments call =
        overridden({{"B", "5"}, {"M", "3"}, {"N", "6"}, {"x_row", "8"}, {"x_batch", "40"}}, changes);
    Frame frame;
    bind_call(module, PlaceholderCall(module, call).args(), frame);
    plan(call, "mapped").maps.at(0).encode(device, frame);
  };
  encode({});
  EXPECT_THAT(device.last.extents, ElementsAre(6, 3, 5, 0, 0));
  EXPECT_THAT(device.last.stride_bytes, ElementsAre(4, 32, 160, 0, 0));
  EXPECT_THAT(device.last.box, ElementsAre(32, 8, 1, 0, 0));
  encode({{"M", "1"}, {"x_row", "7"}, {"x_batch", "0"}});
  EXPECT_THAT(device.last.extents, ElementsAre(6, 1, 1, 0, 0));
  EXPECT_THAT(device.last.stride_bytes, ElementsAre(4, 32, 32, 0, 0));
  for (const Assignments& wrong :
       {Assignments{{"x_row", "7"}}, {{"x_batch", "-40"}}, {{"alignment(x)", "8"}}})
    EXPECT_THAT(error_of([&] { encode(wrong); }), mentions("'x' cannot be mapped"));
}

TEST_F(Variants, ARemaindersBoxHasTheRowsThatWholeBoxesLeave) {
  MapRecorder device;
  for (const auto& [rows, left] : {std::pair{1, 1}, {7, 7}, {8, 8}, {9, 1}, {24, 8}, {1005, 5}}) {
    const Assignments call{{"B", "1"}, {"M", std::to_string(rows)}, {"N", "4"}};
    Frame frame;
    bind_call(module, PlaceholderCall(module, call).args(), frame);
    plan(call, "mapped").maps.at(1).encode(device, frame);
    EXPECT_THAT(device.last.box, ElementsAre(32, left, 1, 0, 0)) << rows;
  }
}

}  // namespace
}  // namespace kiln::core
