// kiln-cache-scaling: how look-ups, the `kiln cache` commands and precompiling grow with entries and cores.
#include <fmt/ranges.h>
#include <malloc.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "cache/bundle_writer.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/dispatch/runtime.hpp"
#include "tools/bench/warm_call.hpp"
#include "tools/common/parallel.hpp"
#include "tools/common/process.hpp"

namespace kiln::core {
namespace {

using bench::seconds_for;
using Words = std::vector<std::string>;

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

// The sides take turns. Each has a hundred keys, spread evenly; or, `anywhere`, draws each key from all that
// it has.
template <class Find>
void report_look_up(const char* name, const Filled& small, const Filled& large, bool anywhere,
                    const Find& find) {
  std::mt19937_64 random(1);
  std::array<std::vector<double>, 2> times;
  for (int round = 0; round < 20000; ++round) {
    const Filled& side = round % 2 == 0 ? small : large;
    const Digest key = key_numbered(anywhere ? random() % side.count : random() % 100 * (side.count / 100));
    times[round % 2].push_back(seconds_for([&] {
      if (!find(side, key)) throw std::runtime_error("an entry is missing");
    }));
  }
  fmt::print("{:<24} {:5.1f} us with {}, {:5.1f} us with {}   {:.2f}x\n", name, 1e6 * median(times[0]),
             small.count, 1e6 * median(times[1]), large.count, median(times[1]) / median(times[0]));
}

void report_look_ups(const Filled& small, const Filled& large, const Digest& compiler) {
  const std::array bundles{Bundle(small.bundle_path), Bundle(large.bundle_path)};
  const auto in_cache = [&](const Filled& side, const Digest& key) { return side.cache.find(key, compiler); };
  const auto in_bundle = [&](const Filled& side, const Digest& key) {
    return bundles[&side == &small ? 0 : 1].find(key);
  };
  report_look_up("cache, a hundred keys", small, large, false, in_cache);
  report_look_up("cache, any key", small, large, true, in_cache);
  report_look_up("bundle, a hundred keys", small, large, false, in_bundle);
  report_look_up("bundle, any key", small, large, true, in_bundle);
  report_look_up("opening a bundle", small, large, false,
                 [](const Filled& side, const Digest&) { return Bundle(side.bundle_path).size() > 0; });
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
  const Filled hundred(folder.path(), entry, 100);
  const Filled ten_thousand(folder.path(), entry, 10'000);
  const Filled hundred_thousand(folder.path(), entry, 100'000);
  report_look_ups(hundred, hundred_thousand, entry.compiler);
  report_commands(ten_thousand, hundred_thousand);
}

}  // namespace
}  // namespace kiln::core

int main() try { kiln::core::report(); } catch (const std::exception& error) {
  std::fprintf(stderr, "kiln-cache-scaling: %s\n", error.what());
  return 1;
}
