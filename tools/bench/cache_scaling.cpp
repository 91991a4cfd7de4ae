// kiln-cache-scaling: how look-ups, the `kiln cache` commands and precompiling grow with entries and cores.
#include <fmt/ranges.h>
#include <malloc.h>
#include <unistd.h>

#include <fstream>

#include "cache/bundle_writer.hpp"
#include "runtime/base/parallel.hpp"
#include "runtime/base/process.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tools/bench/warm_call.hpp"
#include "tools/common/words.hpp"

namespace kiln::core {
namespace {

using bench::seconds_for;

constexpr std::size_t kSmallCaches = 50;
constexpr std::size_t kLookUps = 100 * kSmallCaches;

Digest key_numbered(std::size_t number) { return Digest::of(std::to_string(number)); }

// A cache and a bundle that hold one real entry under many keys.
struct Filled {
  Filled(const fs::path& folder, Entry entry, std::size_t count)
      : count(count),
        cache(folder / std::to_string(count)),
        bundle_path(folder / fmt::format("{}.kilnb", count)) {
    BundleWriter writer;
    for (std::size_t i = 0; i < count; ++i) {
      entry.key = key_numbered(i);
      const std::string path = cache.folder().entry_path(entry.key, entry.compiler);
      cache.folder().prepare_for(path);
      std::ofstream(path, std::ios::binary) << encode_entry(entry);
      writer.add(entry);
    }
    writer.write(bundle_path, {});
    ::sync();
  }

  std::size_t count;
  DiskCache cache;
  std::string bundle_path;
};

// `find(large, round)` looks on one side. The sides take turns.
template <class Find>
void report_look_up(const char* name, const Find& find) {
  std::array<std::vector<double>, 2> times;
  for (std::size_t round = 0; round < kLookUps; ++round) {
    for (const bool large : {false, true}) {
      times[large ? 1 : 0].push_back(seconds_for([&] {
        if (!find(large, round)) throw std::runtime_error("an entry is missing");
      }));
    }
  }
  fmt::print("{:<40} {:5.1f} us with 100, {:5.1f} us with 100000   {:.2f}x\n", name, 1e6 * median(times[0]),
             1e6 * median(times[1]), median(times[1]) / median(times[0]));
}

// A process looks each key up once, so the first row has many small caches, and never returns to an entry. In
// the last, the one small cache stays in the processor's caches and the large one cannot.
template <class Find>
void report_look_ups(const std::string& layer, const Find& find) {
  report_look_up((layer + ", each key once").c_str(), [&](bool large, std::size_t round) {
    return large ? find(kSmallCaches, round * 19) : find(round / 100, round % 100);
  });
  report_look_up((layer + ", a hundred keys over and over").c_str(), [&](bool large, std::size_t round) {
    return large ? find(kSmallCaches, round % 100 * 1000) : find(0, round % 100);
  });
  report_look_up((layer + ", a hundred keys against new ones").c_str(), [&](bool large, std::size_t round) {
    return large ? find(kSmallCaches, (round * 19) + 1) : find(0, round % 100);
  });
}

// Seconds, and megabytes.
std::pair<double, double> run_kiln(Words words, const Environment& environment) {
  words.insert(words.begin(), install_prefix() / "bin/kiln");
  // Linux counts in a child's peak memory its parent's own, so that is brought down first.
  ::malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;
  Process::Outcome outcome;
  const double seconds = seconds_for([&] { outcome = Process(words, environment).wait(); });
  if (outcome.status != 0) throw std::runtime_error(outcome.err);
  return {seconds, static_cast<double>(outcome.peak_bytes) / 1e6};
}

void report_commands(const Filled& small, const Filled& large) {
  for (const Filled* unread : {&small, &large})
    run_kiln({"cache", "verify"}, {{"KILN_CACHE_DIR", unread->cache.folder().root()}});
  for (const Words& words :
       {Words{"cache", "stats"}, {"cache", "verify"}, {"cache", "ls"}, {"cache", "ls", "--json"}}) {
    const double few = run_kiln(words, {{"KILN_CACHE_DIR", small.cache.folder().root()}}).first;
    const auto [many, megabytes] = run_kiln(words, {{"KILN_CACHE_DIR", large.cache.folder().root()}});
    fmt::print("kiln {:<19} {:5.2f} s with {}, {:5.2f} s with {}   {:.1f}x, {:.0f} MB\n",
               fmt::to_string(fmt::join(words, " ")), few, small.count, many, large.count, many / few,
               megabytes);
  }
}

// Each run has an empty cache, and the same number of kernels for each of its cores.
void report_precompiling(const fs::path& folder) {
  constexpr unsigned kKernelsEach = 100;
  std::ofstream(folder / "add.json") << bench::kAddConfig;
  std::ofstream(folder / "add.cu") << bench::kAddSource;
  const auto rate = [&](unsigned jobs) {
    const TemporaryFolder run(folder, "run-");
    std::string trace;
    for (unsigned amount = 0; amount < kKernelsEach * jobs; ++amount)
      trace += trace_line({"add", {}, {{"amount", std::to_string(amount)}}}) + '\n';
    std::ofstream(run.path() / "trace") << trace;
    const Words words{"precompile",         "--trace", run.path() / "trace", "--arch", "sm_90a", "-j",
                      std::to_string(jobs), "-o",      run.path() / "bundle"};
    return kKernelsEach * jobs /
           run_kiln(words, {{"KILN_CACHE_DIR", run.path()}, {"KILN_MODULE_PATH", folder}}).first;
  };
  for (unsigned jobs = 2; jobs <= std::min(cores(), 16U); jobs *= 2) {
    std::vector<double> alone;
    std::vector<double> together;
    for (int round = 0; round < 5; ++round) alone.push_back(rate(1)), together.push_back(rate(jobs));
    fmt::print("precompiling on {} cores: {:.0f} kernels a second, against {:.0f} on one   {:.2f} N\n", jobs,
               median(together), median(alone), median(together) / median(alone) / jobs);
  }
}

void report() {
  const TemporaryFolder folder(fs::temp_directory_path(), "kiln-scaling-");
  Runtime runtime(RuntimeOptions{.cache_dir = folder.path() / "first"}.view());
  Operator& op = runtime.open(
      runtime.modules().add(bench::kAddConfig, SourceTree({SourceFile{"add.cu", bench::kAddSource}})).name);
  const Entry entry =
      runtime.store()
          .precompile(op.request(PlaceholderCall(op.module(), {}).args(), {Target::parse("sm_90a")}))
          .entry;
  fmt::print("entries of {} bytes\n", encode_entry(entry).size());
  report_precompiling(folder.path());
  std::vector<Filled> filled;
  filled.reserve(kSmallCaches + 1);
  for (std::size_t i = 0; i < kSmallCaches; ++i)
    filled.emplace_back(folder.path() / fmt::format("small{}", i), entry, 100);
  filled.emplace_back(folder.path(), entry, 100'000);
  std::vector<Bundle> bundles;
  bundles.reserve(filled.size());
  for (const Filled& each : filled) bundles.emplace_back(each.bundle_path);
  // Writing the large one can push the others out of memory, which would flatter it.
  for (const Filled& each : filled) {
    for (const CacheFile& file : each.cache.list()) DiskCache::read(file.path);
  }
  report_look_ups("cache", [&](std::size_t which, std::size_t key) {
    return filled[which].cache.find(key_numbered(key), entry.compiler);
  });
  report_look_ups("bundle",
                  [&](std::size_t which, std::size_t key) { return bundles[which].find(key_numbered(key)); });
  report_look_up("opening a bundle", [&](bool large, std::size_t) {
    return Bundle(filled[large ? kSmallCaches : 0].bundle_path).size() > 0;
  });
  report_commands(Filled(folder.path(), entry, 10'000), filled.back());
}

}  // namespace
}  // namespace kiln::core

int main() try { kiln::core::report(); } catch (const std::exception& error) {
  std::fprintf(stderr, "kiln-cache-scaling: %s\n", error.what());
  return 1;
}
