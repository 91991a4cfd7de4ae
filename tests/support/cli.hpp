// Runs the `kiln` program as a real process, in a folder with the scale module and an input for it.
#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <set>

#include "runtime/base/host_floats.hpp"
#include "tests/support/support.hpp"
#include "tools/common/safetensors.hpp"
#include "tools/common/words.hpp"

namespace kiln::core {

using namespace test;
using nlohmann::json;

inline HostTensor floats(std::vector<std::int64_t> shape, const std::vector<double>& values,
                         const char* type = "f32") {
  return {{&dtype_named(type), std::move(shape)}, encode_floats(values, dtype_named(type))};
}

class Cli : public ::testing::Test {
 protected:
  Cli() {
    write_scale_module(folder);
    write_safetensors(input, {{"x", floats({3}, {1, 2, 3})}});
  }

  static Words command(Words words, const std::string& program = "kiln") {
    words.insert(words.begin(), build_dir() / "bin" / program);
    return words;
  }

  Outcome run(const Words& words, const std::string& program = "kiln") const {
    Outcome outcome = run_program(command(words, program), environment);
    outcome.err = without_slow_calls(outcome.err);
    return outcome;
  }

  json report(Words words) const {
    words.emplace_back("--json");
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return json::parse(outcome.out);
  }

  Words running(const std::string& module, const Words& more = {}) const {
    Words words{"run", module, "--in", input, "--out", output, "--device", device};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  std::vector<double> written(const std::string& name) const {
    const HostTensor tensor = SafetensorsFile(output).read(name);
    return decode_floats(tensor.bytes, *tensor.layout.dtype);
  }

  std::string refusal(const Words& words, int status = 2) const {
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, status) << outcome.err;
    return outcome.err;
  }

  // As a deployed host has it: the program with no compile workers beside it, and no JIT.
  std::string install_without_workers() {
    fs::create_directory(folder / "bin");
    fs::copy(build_dir() / "bin/kiln", folder / "bin/kiln");
    environment["KILN_JIT"] = "off";
    return folder / "bin/kiln";
  }

  // Every file in the cache, but for those that hold the locks and the counts.
  std::vector<fs::path> cache_files() const {
    std::vector<fs::path> files;
    std::error_code absent;
    for (const auto& item : fs::recursive_directory_iterator(environment.at("KILN_CACHE_DIR"), absent)) {
      const std::string name = item.path().filename();
      if (item.is_regular_file() && name != "locks" && name != "usage") files.push_back(item);
    }
    return files;
  }

  // Makes `a` an integer that is compiled in, so that each value is another kernel.
  void specialize_scale() {
    folder.write("scale.json",
                 replaced(replaced(kScaleConfig, R"("f32", "default": 2.0)", R"("i32", "default": 2)"),
                          "\"variants\"", R"("specialize": ["a"], "variants")"));
    folder.write("scale.cu", replaced(kScaleSource, "float a", "int"));
  }

  void use_stand_in(const std::string& gpus) {
    environment["LD_LIBRARY_PATH"] = build_dir() / "tests/stand_in";
    environment["STAND_IN_GPUS"] = gpus;
    device = "cuda:0";
  }

  void use_amd_stand_in(const std::string& gpus) {
    use_stand_in("");
    environment["STAND_IN_AMD_GPUS"] = gpus;
    device = "hip:0";
  }

  TempDir folder;
  std::string input = folder / "in.safetensors";
  std::string output = folder / "out.safetensors";
  std::string device = "cpu";
  Environment environment{
      {"KILN_CACHE_DIR", folder / "cache"}, {"KILN_MODULE_PATH", folder.path()}, {"KILN_LOG", ""}};
};

}  // namespace kiln::core
