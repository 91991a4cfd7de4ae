// For tests of `kiln tune`: a module whose candidates are slow or flawed on purpose.
#pragma once

#include "runtime/tables/tuned_csv.hpp"
#include "tests/support/cli.hpp"

namespace kiln::core {

// The sound candidates differ in time by a factor of thirty or more, and a flawed one does no extra work
// at all. So which wins does not rest on the machine's timing.
constexpr const char* kPlusConfig = R"json({
  "schema": 1, "name": "plus", "types": {"T": ["f32", "bf16"]}, "flops": "N",
  "args": [{"name": "x", "in": "T[N]"}, {"name": "y", "out": "T[N]"}],
  "variants": [
    {"name": "tuned", "when": "N < 1000", "source": "plus.cu", "entry": "plus", "pass": ["x", "y", "N"],
     "tune": {"SLOW": {"values": [1, 0]}, "FLAW": {"values": [0]}}, "require": ["SLOW == 0 || FLAW == 0"],
     "launch": {"grid": [1], "block": ["FLAW == 9 ? 2048 : 32"]}},
    {"name": "reference", "source": "plus.cu", "entry": "plus", "pass": ["x", "y", "N"],
     "let": {"SLOW": 1, "FLAW": 0}, "launch": {"grid": [1], "block": [32]}}],
  "cases": [{"N": 64}]})json";

constexpr const char* kPlusSource = R"(
KILN_DEVICE void dawdle(long long steps) {
  __shared__ volatile long long left;
#ifndef KILN_CPU
  steps /= 50;
#endif
  for (left = steps; left > 0;) left = left - 1;
}

extern "C" __global__ void plus(const T* x, T* y, long long n) {
  static_assert(FLAW != 8, "<b>broken</b> & more");
  if (threadIdx.x == 0) dawdle(SLOW ? 10'000'000 : FLAW == 0 ? 300'000 : 0);
  if constexpr (FLAW >= 30) {
    __shared__ unsigned runs;
    if (threadIdx.x == 0 && ++runs % 3 == FLAW % 3) dawdle(100'000'000);
  }
  const long long end = FLAW == 2 ? n - 1 : FLAW == 3 ? n / 32 * 32 : FLAW == 4 ? n + 1 : n;
  for (long long i = threadIdx.x; i < end; i += 32) y[i] = T(float(x[i < n ? i : 0]) + (FLAW == 1 ? 1.001f : 1.0f));
  if (FLAW == 5 && threadIdx.x == 0) const_cast<T*>(x)[0] = T(7.0f);
  if (FLAW == 6) *reinterpret_cast<volatile int*>(n) = 1;
  if ((FLAW == 7 || (FLAW == 20 && n == 33)) && threadIdx.x == 0) dawdle(50'000'000'000);
})";

class CliTuning : public Cli {
 protected:
  CliTuning() { offer_flaws("0"); }

  void SetUp() override { KILN_NEEDS_CPU_COMPILER(); }

  void offer_flaws(const std::string& flaws) {
    folder.write("plus.json", replaced(kPlusConfig, R"("values": [0])", R"("values": [)" + flaws + ']'));
    folder.write("plus.cu", kPlusSource);
  }

  Words tuning(const Words& more = {}) const {
    Words words{"tune", "plus", "--device", device, "-o", table};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  std::vector<TunedRow> rows_in(const std::string& path) const {
    return TunedTable::parse_whole(contents_of(path), path).rows;
  }

  // The outcome and its detail, of the candidate with that flaw.
  static std::string fate_of(const json& result, int flaw) {
    for (const json& trial : result["trials"]) {
      if (trial["params"].value("FLAW", -1) == flaw)
        return trial["outcome"].get<std::string>() + ": " + trial.value("detail", "");
    }
    return "untried";
  }

  std::string table = folder / "tuned.csv";
};

}  // namespace kiln::core
