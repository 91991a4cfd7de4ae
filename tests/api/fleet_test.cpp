// Read-only caches and the remote store.
#include <future>
#include <kiln/deploy.hpp>

#include "cache/usage.hpp"
#include "tests/support/serving.hpp"

namespace kiln::test {
namespace {

class Fleet : public ::testing::Test {
 protected:
  void SetUp() override {
    KILN_NEEDS_CPU_COMPILER();
    write_which_module(folder);
  }

  // Each has a cache of its own.
  Runtime host(const RemoteStore& remote = {}) {
    options.cache_dir = folder / ("cache" + std::to_string(hosts++));
    Runtime runtime(options);
    if (remote.get) set_remote(runtime, remote);
    return runtime;
  }

  TempDir folder;
  RuntimeOptions options{.module_path = folder.path()};
  int hosts = 0;
  std::shared_ptr<MemoryStore> store = std::make_shared<MemoryStore>();
};

TEST_F(Fleet, AReadOnlyCacheServesAndIsNeverWritten) {
  which_on_cpu(host(), 1, 7);
  const auto files = [&] {
    std::map<fs::path, fs::file_time_type> times;
    for (const auto& item : fs::recursive_directory_iterator(folder / "cache0"))
      times[item] = item.last_write_time();
    return times;
  };
  for (const auto& [path, time] : files()) fs::last_write_time(path, time - std::chrono::hours(1));
  const auto before = files();
  const HeardLog log;
  options.read_only_caches = folder / "absent" + ':' + folder / "cache0";
  {
    const Runtime runtime = host();
    EXPECT_EQ(which_on_cpu(runtime, 1, 7) + which_on_cpu(runtime, 1, 8), 15);
    EXPECT_EQ(std::pair(runtime.stats().disk_hits, runtime.stats().compiles), std::pair(1UL, 1UL));
    EXPECT_THAT(precompile(runtime, {.modules = {"which"}, .settings = {"N=7"}}, {"cpu"}),
                HasSubstr(R"("compiles":0)"));
  }
  EXPECT_EQ(files(), before);
  EXPECT_THAT(log.lines(), ::testing::Contains(mentions("absent", "KILN_READ_ONLY_CACHES")));
}

TEST_F(Fleet, TheCacheCountsItsUsersHitsAndMisses) {
  which_on_cpu(host(), 1, 7);
  for (const char* jit : {"on", "on", "off"}) {
    options.jit = jit;
    which_on_cpu(Runtime(options), 1, 7);
  }
  const core::CacheFolder cache(options.cache_dir.value_or(""), core::CacheFolder::Origin::kNamed);
  EXPECT_EQ(std::pair(usage_of(cache).hits, usage_of(cache).misses), std::pair(2UL, 1UL));
  folder.write(cache.usage_path(), "damaged");
  options.jit = "on";
  which_on_cpu(Runtime(options), 1, 7);
  EXPECT_EQ(std::pair(usage_of(cache).hits, usage_of(cache).misses), std::pair(1UL, 0UL));
}

TEST_F(Fleet, HostsThatMissTogetherCompileOnce) {
  std::vector<Runtime> runtimes;
  runtimes.reserve(8);
  while (runtimes.size() < 8) runtimes.push_back(host(store->functions()));
  std::vector<std::future<int>> answers;
  answers.reserve(runtimes.size());
  for (const Runtime& runtime : runtimes)
    answers.push_back(std::async(std::launch::async, [&] { return which_on_cpu(runtime, 1, 7); }));
  std::uint64_t compiles = 0, hits = 0;
  for (std::size_t i = 0; i < runtimes.size(); ++i) {
    EXPECT_EQ(answers[i].get(), 7);
    compiles += runtimes[i].stats().compiles, hits += runtimes[i].stats().remote_hits;
  }
  EXPECT_EQ(std::pair(compiles, hits), std::pair(1UL, 7UL));
  EXPECT_THAT(store->claims, IsEmpty());
  // What came from the store is in the host's own cache.
  const Runtime again(options);
  which_on_cpu(again, 1, 7);
  EXPECT_EQ(again.stats().disk_hits, 1);
}

TEST_F(Fleet, WhatIsPrecompiledServesAHostWithNoJit) {
  precompile(host(store->functions()), {.modules = {"which"}}, {"cpu"});
  options.jit = "off";
  EXPECT_EQ(which_on_cpu(host(store->functions()), 1, 5), 5);
  EXPECT_THAT(options.cache_dir, ::testing::Optional(::testing::ResultOf(
                                     [](const auto& path) { return fs::exists(path); }, false)));
}

TEST_F(Fleet, AnEntryThatIsDamagedMisplacedOrRefusedIsAMissAndIsReplaced) {
  which_on_cpu(host(store->functions()), 1, 8);
  const std::string other = std::exchange(store->entries, {}).begin()->second;
  // A device loads a key only once, so the entry that it refuses comes first, and is for a size that no other
  // test has.
  precompile(host(store->functions()), {.modules = {"which"}, .settings = {"N=71"}}, {"cpu"});
  const auto [name, good] = *store->entries.begin();
  core::Entry refused = core::decode_entry(good);
  refused.binary = "no program";
  for (const std::string& bad : {encode_entry(refused), std::string(), good.substr(0, good.size() / 2),
                                 replaced(good, "which", "witch"), other}) {
    store->entries[name] = bad;
    const Runtime runtime = host(store->functions());
    EXPECT_EQ(which_on_cpu(runtime, 1, 71), 71);
    EXPECT_EQ(runtime.stats().compiles, 1);
    EXPECT_TRUE(store->entries[name] == good);
  }
}

TEST_F(Fleet, AStoreThatIsDownIsAskedOnceAndWarnedOfOnce) {
  const HeardLog log;
  const auto asked = std::make_shared<std::atomic<int>>(0);
  const Runtime runtime = host({[asked](const std::string&) -> std::optional<std::string> {
    throw std::runtime_error(std::to_string(++*asked));
  }});
  EXPECT_EQ(which_on_cpu(runtime, 1, 7) + which_on_cpu(runtime, 1, 8), 15);
  EXPECT_EQ(*asked, 1);
  EXPECT_EQ(runtime.stats().remote_failures, 1);
  EXPECT_THAT(log.lines(), ::testing::Contains(mentions("remote store", "a get failed")).Times(1));
}

TEST_F(Fleet, AStoreThatIsFullIsStillRead) {
  which_on_cpu(host(store->functions()), 1, 8);
  RemoteStore full = store->functions();
  full.put = [](const std::string&, std::string_view) { throw std::runtime_error("full"); };
  const Runtime runtime = host(full);
  EXPECT_EQ(which_on_cpu(runtime, 1, 7), 7);
  EXPECT_EQ(which_on_cpu(runtime, 1, 8), 8);
  EXPECT_EQ(std::pair(runtime.stats().remote_hits, runtime.stats().remote_failures), std::pair(1UL, 1UL));
}

TEST_F(Fleet, AStoreThatNeverAnswersIsAMissAndOutlivesTheRuntime) {
  options.remote_timeout = "0.05";
  std::shared_ptr<Barrier> stuck;
  {
    const Runtime runtime = host();
    stuck = hold_compiles(runtime);
    EXPECT_EQ(which_on_cpu(runtime, 1, 7), 7);
    EXPECT_EQ(runtime.stats().remote_failures, 1);
  }
  EXPECT_GT(stuck.use_count(), 1);
  stuck->open();
  while (stuck.use_count() > 1) std::this_thread::yield();
}

TEST_F(Fleet, AClaimWhoseHolderDiedIsWaitedForOnlySoLong) {
  options.lock_timeout = "0.1";
  RemoteStore taken = store->functions();
  taken.claim = [](const std::string&, double) { return false; };
  EXPECT_EQ(which_on_cpu(host(taken), 1, 7), 7);
  EXPECT_EQ(store->entries.size(), 1);
}

TEST_F(Fleet, AFailedCompileGivesUpItsClaim) {
  EXPECT_THAT(error_of([&] { which_on_cpu(host(store->functions()), 1, 666); }), mentions("an unlucky size"));
  EXPECT_THAT(store->claims, IsEmpty());
}

TEST_F(Fleet, ACancelledCompileGivesUpItsClaim) {
  const auto is_unclaimed = [&](double) {
    const std::scoped_lock lock(store->mutex);
    return store->claims.empty();
  };
  const Workload many{.modules = {"which"}, .settings = {"N=1..300"}};
  EXPECT_THAT(error_of([&] { precompile(host(store->functions()), many, {"cpu"}, {}, {is_unclaimed}); }),
              mentions("cancelled"));
  while (!is_unclaimed(0)) std::this_thread::yield();
}

TEST_F(Fleet, AStoreMayCallBackIntoKilnEvenForTheSameKernel) {
  options.remote_timeout = "0.5";
  const Runtime runtime = host();
  const auto inner = std::make_shared<std::promise<int>>();
  std::future<int> answer = inner->get_future();
  set_remote(runtime, {[&runtime, inner](const std::string&) {
               inner->set_value(which_on_cpu(runtime, 1, 8) + which_on_cpu(runtime, 1, 7));
               return std::optional<std::string>();
             }});
  EXPECT_EQ(which_on_cpu(runtime, 1, 7), 7);
  EXPECT_EQ(answer.get(), 15);
}

}  // namespace
}  // namespace kiln::test
