// Warming up, precompiling, bundles and tuning through the API.
#include <kiln/deploy.hpp>
#include <nlohmann/json.hpp>
#include <thread>

#include "tests/support/serving.hpp"

namespace kiln::test {
namespace {

class Deploying : public ::testing::Test {
 protected:
  void SetUp() override {
    KILN_NEEDS_CPU_COMPILER();
    write_which_module(folder);
    write_scale_module(folder);
  }

  static kiln_status status_of(const std::function<void()>& action) try {
    return action(), KILN_OK;
  } catch (const Error& error) {
    return error.status();
  }

  static Workload rows(const std::string& sizes) {
    return {.modules = {"which"}, .settings = {"M=" + sizes}};
  }

  TempDir folder;
  std::string bundle = folder / "kernels.kilnb";
  RuntimeOptions options{.cache_dir = folder / "cache", .module_path = folder.path()};
  Runtime runtime{options};
};

TEST_F(Deploying, AfterWarmingUpARangeNoSizeInItIsNew) {
  options.record = folder / "trace";
  runtime = Runtime(options);
  warm_up(runtime, rows("1..20"), Device::cpu());
  EXPECT_EQ(runtime.stats().compiles, 6);
  EXPECT_FALSE(fs::exists(folder / "trace"));
  runtime.freeze(KILN_FROZEN_REFUSING);
  for (const int m : {1, 2, 3, 12, 17, 20}) EXPECT_EQ(which_on_cpu(runtime, m, 5), 5);
  EXPECT_EQ(status_of([&] { which_on_cpu(runtime, 33, 5); }), KILN_NOT_PRECOMPILED);
}

TEST_F(Deploying, BundlesAreBuiltJoinedCheckedAndServed) {
  std::vector<double> heard;
  const Task task{[&, caller = std::this_thread::get_id()](double done) {
    heard.push_back(done);
    return std::this_thread::get_id() == caller;
  }};
  const auto report = nlohmann::json::parse(precompile(runtime, rows("1..4"), {"cpu"}, folder / "a", task));
  EXPECT_EQ(report["bundle"]["entries"], 3);
  EXPECT_TRUE(std::ranges::is_sorted(heard) && heard.front() == 0 && heard.back() == 1);
  precompile(runtime, rows("9"), {"cpu"}, folder / "b");
  merge_bundles({folder / "a", folder / "b"}, bundle);
  check_bundle(runtime, bundle, rows("1..4,9..16"), {"cpu"});
  const auto too_many = [&] { check_bundle(runtime, bundle, rows("1..20"), {"cpu"}); };
  EXPECT_EQ(status_of(too_many), KILN_NOT_PRECOMPILED);
  EXPECT_THAT(error_of(too_many), mentions("which on cpu lacks M=5..8,17..20"));
  EXPECT_EQ(
      which_on_cpu(
          Runtime(
              {.cache_dir = folder / "empty", .module_path = folder.path(), .bundles = bundle, .jit = "off"}),
          10, 5),
      5);
}

TEST_F(Deploying, AModuleFromStringsIsPrecompiledWhateverTheJitButNotTuned) {
  runtime = Runtime({.cache_dir = folder / "cache", .jit = "off"});
  runtime.add_module(kWhichConfig, {{"which.cu", kWhichSource}});
  precompile(runtime, rows("2"), {"cpu"});
  EXPECT_EQ(which_on_cpu(runtime, 2, 5), 5);
  EXPECT_THAT(error_of([&] { tune(runtime, rows("2")); }),
              mentions("added from strings", "KILN_MODULE_PATH"));
}

TEST_F(Deploying, AFailedKernelLeavesNoBundle) {
  EXPECT_THAT(error_of([&] {
                precompile(runtime, {.modules = {"which"}, .settings = {"N=5,666"}}, {"cpu"}, bundle);
              }),
              mentions("an unlucky size"));
  EXPECT_FALSE(fs::exists(bundle));
}

TEST_F(Deploying, CancellingKeepsWhatWasCompiledAndLeavesTheRuntimeUsable) {
  const Workload many{.modules = {"which"}, .settings = {"N=1..300"}};
  EXPECT_EQ(status_of([&] {
              precompile(runtime, many, {"cpu"}, bundle, {[](double done) { return done == 0; }, 1});
            }),
            KILN_CANCELLED);
  const Task throwing{[](double done) { return done == 0 ? true : throw std::runtime_error("enough"); }};
  EXPECT_THROW(precompile(runtime, many, {"cpu"}, bundle, throwing), std::runtime_error);
  EXPECT_FALSE(fs::exists(bundle));
  EXPECT_THAT(bundle_from_cache(runtime, bundle), HasSubstr("entries"));
  EXPECT_EQ(which_on_cpu(runtime, 2, 7), 7);
}

TEST_F(Deploying, TuningCanBeCancelledAndResumedAndItsRowsServeARange) {
  const Workload calls{.modules = {"scale"}, .settings = {"T=f32", "N=1..40"}};
  const TuneOptions how{.table = folder / "tuned.csv", .devices = {"cpu"}, .budget = "2"};
  const Task until_one_is_tuned{[](double done) { return done < 0.34; }};
  const kiln_status first = status_of([&] { tune(runtime, calls, how, until_one_is_tuned); });
  EXPECT_THAT(first, ::testing::AnyOf(KILN_CANCELLED, KILN_OK));
  const auto results = nlohmann::json::parse(tune(runtime, calls, how))["results"];
  std::vector<int> sizes;
  for (const auto& row : results) sizes.push_back(row["shape"]["N"]);
  EXPECT_THAT(sizes, ElementsAre(16, 32, 48));
  EXPECT_EQ(results[0]["status"], "kept");
  EXPECT_THAT(contents_of(*how.table + ".trials"), Not(HasSubstr("destroyed")));
}

TEST_F(Deploying, BadInputIsNamed) {
  EXPECT_THAT(error_of([&] { warm_up(runtime, rows("9..2"), Device::cpu()); }), mentions("reversed", "2..9"));
  EXPECT_THAT(error_of([&] { precompile(runtime, {.settings = {"M"}}, {}); }), mentions("NAME=VALUE"));
  EXPECT_THAT(error_of([&] { precompile(runtime, rows("1"), {"sm_7"}); }), mentions("sm_7"));
  EXPECT_THAT(error_of([&] { precompile(runtime, rows("1"), {"cpu"}, folder / "which.cu"); }),
              mentions("which.cu", "a bundle"));
  EXPECT_EQ(contents_of(folder / "which.cu"), kWhichSource);
  EXPECT_THAT(error_of([&] { tune(runtime, {}); }), mentions("name one module"));
  EXPECT_THAT(error_of([&] { merge_bundles({}, bundle); }), mentions("at least one"));
  EXPECT_THAT(error_of([&] { bundle_from_cache(runtime, bundle); }), mentions("nothing to bundle"));
  EXPECT_THAT(error_of([&] { set_remote(runtime, {}); }), mentions("`get`"));
}

}  // namespace
}  // namespace kiln::test
