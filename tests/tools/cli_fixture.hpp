// Runs the `kiln` program as a real process, in a folder with the scale module and an input for it.
#pragma once

#include <nlohmann/json.hpp>

#include "tests/support/support.hpp"
#include "tools/common/host_floats.hpp"
#include "tools/common/safetensors.hpp"

namespace kiln::core {

using namespace test;
using nlohmann::json;
using Words = std::vector<std::string>;

inline HostTensor floats(std::vector<std::int64_t> shape, const std::vector<double>& values,
                         const char* type = "f32") {
  return {{&dtype_named(type), std::move(shape)}, encode_floats(values, dtype_named(type))};
}

class Cli : public ::testing::Test {
 protected:
  Cli() {
    write_scale_module(folder);
    write_safetensors(input,
                      {{"x", floats({3}, {1, 2, 3})}, {"y", floats({1}, {0})}, {"other", floats({1}, {0})}});
  }

  Outcome run(Words words, const std::string& program = "kiln") const {
    words.insert(words.begin(), build_dir() / "bin" / program);
    return run_program(words, environment);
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
