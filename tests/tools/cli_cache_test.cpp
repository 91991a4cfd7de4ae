// kiln cache ...
#include "tests/support/cli.hpp"

namespace kiln::core {
namespace {

using namespace std::chrono_literals;

class CliCache : public Cli {
 protected:
  void SetUp() override { KILN_NEEDS_CPU_COMPILER(); }

  // Four entries, last used 1, 2, 3 and 4 days ago in this order.
  json fill() const {
    const json kernels = report({"precompile", "scale", "--arch", "cpu,cpu:wave64"})["kernels"];
    json entries;
    for (const json& kernel : kernels) {
      entries.push_back(report({"cache", "show", kernel["key"]}));
      fs::last_write_time(entries.back()["path"].get<std::string>(),
                          fs::file_time_type::clock::now() - (24h * entries.size()));
    }
    return entries;
  }

  Words keys(Words options = {}) const {
    options.insert(options.begin(), {"cache", "ls"});
    Words found;
    for (const json& entry : report(options)) found.push_back(entry["key"]);
    return found;
  }

  std::string why(Words options = {}) const {
    options.insert(options.begin(), {"cache", "why", "scale", "--device", "cpu"});
    const json answer = report(options);
    std::string text = answer["hit"] ? "hit" : "";
    for (const json& each : answer["differences"])
      text += each["kind"].get<std::string>() + ' ' + each["name"].get<std::string>() + ';';
    return text;
  }
};

TEST_F(CliCache, ListsAndShowsTheCache) {
  EXPECT_EQ(report({"cache", "ls"}), json::array());
  report(running("scale"));
  const json entry = report({"cache", "ls"}).at(0);
  const std::string key = entry["key"];
  EXPECT_EQ(entry["module"], "scale");
  EXPECT_EQ(entry["target"], "cpu");
  EXPECT_EQ(entry["bytes"], fs::file_size(entry["path"].get<std::string>()));
  EXPECT_EQ(report({"render", "scale", "--arch", "cpu"})["key"], key);
  EXPECT_EQ(report({"cache", "show", key})["source"], run({"render", "scale", "--arch", "cpu"}).out);
  EXPECT_THAT(run({"cache", "show", key.substr(0, 6)}).out, mentions("THREADS=128", "offset.h", "name=llvm"));
  EXPECT_THAT(refusal({"cache", "show", "zz"}), mentions("no key"));

  folder.write(entry["path"], "damaged");
  EXPECT_THAT(report({"cache", "ls"}).at(0)["problem"].get<std::string>(), mentions("cut short"));
  EXPECT_THAT(refusal({"cache", "show", key}, 1), mentions(key, "unusable"));
}

TEST_F(CliCache, FiltersSortsAndCounts) {
  const json entries = fill();
  const auto key = [&](int i) { return entries[i]["key"].get<std::string>(); };
  EXPECT_THAT(keys({"--sort", "age"}), ElementsAre(key(0), key(1), key(2), key(3)));
  EXPECT_THAT(keys({"--sort", "age", "--reverse", "--older-than", "36h", "--target", "cpu:wave64"}),
              ElementsAre(key(3), key(2)));
  EXPECT_THAT(keys({"--module", "sample"}), IsEmpty());
  const json by_size = report({"cache", "ls", "--sort", "size"});
  EXPECT_TRUE(std::ranges::is_sorted(by_size, std::greater(),
                                     [](const json& entry) { return entry["bytes"].get<int>(); }));
  EXPECT_THAT(run({"cache", "ls"}).out, mentions("size", "K  4.0d  T="));
  const json stats = report({"cache", "stats"});
  EXPECT_EQ(stats["entries"], 4);
  EXPECT_EQ(stats["groups"][0]["bytes"], entries[0]["bytes"].get<int>() + entries[1]["bytes"].get<int>());
  EXPECT_THAT(refusal({"cache", "ls", "--older-than", "soon"}), mentions("--older-than is 'soon'", "7d"));
}

TEST_F(CliCache, PrunesBySizeAgeAndModuleAndClearsOnlyItsOwn) {
  const json entries = fill();
  const fs::path beside = fs::path(entries[0]["path"].get<std::string>()).parent_path();
  const std::string like_an_entry = fs::path(entries[0]["path"].get<std::string>()).filename();
  const Words foreign{folder.write("cache/notes.txt", "mine"), folder.write(beside / "mine.kiln", "mine"),
                      folder.write("cache/v1/zz/" + like_an_entry, "mine"),
                      folder.write("cache/v2/" + like_an_entry, "newer")};
  EXPECT_EQ(report({"cache", "prune", "--max-size", "0", "--dry-run"})["removed"], 4);
  EXPECT_EQ(report({"cache", "prune", "--module", "sample"})["removed"], 0);
  EXPECT_EQ(report({"cache", "prune"})["removed"], 0);
  EXPECT_EQ(report({"cache", "prune", "--older-than", "3.5d"})["keys"], json::array({entries[3]["key"]}));
  const int two = entries[0]["bytes"].get<int>() + entries[1]["bytes"].get<int>();
  EXPECT_EQ(report({"cache", "prune", "--max-size", std::to_string(two)})["keys"],
            json::array({entries[2]["key"]}));
  EXPECT_EQ(report({"cache", "clear"})["removed"], 2);
  EXPECT_THAT(cache_files(), ::testing::UnorderedElementsAreArray(foreign));
}

TEST_F(CliCache, VerifyNamesEachKindOfDamageAndRepairsIt) {
  const json entries = fill();
  const auto path = [&](int i) { return entries[i]["path"].get<std::string>(); };
  EXPECT_EQ(report({"cache", "verify"})["checked"], 4);
  const std::string first = contents_of(path(0));
  folder.write(path(1), first);
  folder.write(path(2), replaced(contents_of(path(2)), "KILNENTR\1", "KILNENTR\7"));
  folder.write(path(3), replaced(contents_of(path(3)), "THREADS", "THREADZ"));
  const Outcome outcome = run({"cache", "verify"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, AllOf(Not(HasSubstr(path(0))), mentions(path(1), "holds another entry", path(2),
                                                                   "format version 7", path(3), "checksum")));
  EXPECT_EQ(report({"cache", "verify", "--repair"})["removed"], 3);
  EXPECT_THAT(cache_files(), ElementsAre(path(0)));
}

TEST_F(CliCache, ExtractsAndDisassemblesABinary) {
  const json entry = fill()[0];
  report({"cache", "show", entry["key"], "--extract", folder / "kernel.so"});
  EXPECT_EQ(fs::file_size(folder / "kernel.so"), entry["binary_bytes"]);
  EXPECT_THAT(contents_of(folder / "kernel.so"), ::testing::StartsWith("\177ELF"));
  EXPECT_THAT(run({"cache", "show", entry["key"], "--disassemble"}).out, mentions("<kiln_fiber_scale>:"));
}

TEST_F(CliCache, WhyNamesWhatDiffersFromTheNearestEntry) {
  EXPECT_THAT(run({"cache", "why", "scale", "--arch", "cpu"}).out, mentions("never compiled here"));
  report(running("scale"));
  EXPECT_EQ(why(), "hit");
  EXPECT_EQ(why({"--param", "THREADS=64"}), "parameter THREADS;");
  EXPECT_EQ(why({"--set", "T=f16", "--arch", "gfx942"}), "target ;parameter T;");
  folder.write("scale.cu", replaced(kScaleSource, "i < n", "n > i"));
  EXPECT_EQ(why(), "source line 5;");
  write_scale_module(folder);
  folder.write("offset.h", "constexpr float kOffset = 2;");
  EXPECT_EQ(why(), "header offset.h;");
  report(running("scale"));
  EXPECT_THAT(run({"cache", "why"}).out, mentions("header", "offset.h"));
}

TEST_F(CliCache, WhyNamesAnOptionOrAnotherBuildOfTheCompiler) {
  KILN_NEEDS_NVRTC();
  report({"precompile", "scale", "--arch", "sm_90"});
  EXPECT_EQ(why({"--arch", "sm_90a"}), "hit");
  environment["KILN_NVRTC"] = folder.write("libnvrtc.so.13", "another build");
  EXPECT_EQ(why({"--arch", "sm_90"}), "compiler ;");
  environment.erase("KILN_NVRTC");
  folder.write("scale.json",
               replaced(kScaleConfig, "\"entry\"", R"("options": {"max_registers": 32}, "entry")"));
  EXPECT_EQ(why({"--arch", "sm_90"}), "option --maxrregcount;");
}

// A compiler's own cache could answer with an empty log, and would grow unseen.
TEST_F(CliCache, ACompileAfterClearingIsTheSameAndWritesNowhereElse) {
  KILN_NEEDS_NVRTC();
  KILN_NEEDS_HIPRTC();
  fs::create_directory(environment["HOME"] = environment["XDG_CACHE_HOME"] = folder / "home");
  const auto compile = [&] {
    report({"cache", "clear"});
    EXPECT_EQ(report({"precompile", "scale", "--set", "T=f32", "--arch", "sm_90a,gfx942,cpu"})["compiles"],
              3);
    std::set<std::string> entries;
    for (const fs::path& path : cache_files()) entries.insert(contents_of(path));
    return entries;
  };
  const std::set<std::string> first = compile();
  EXPECT_THAT(first, ::testing::Contains(HasSubstr(" registers")));
  EXPECT_TRUE(first == compile());
  EXPECT_TRUE(fs::is_empty(folder / "home"));
}

}  // namespace
}  // namespace kiln::core
