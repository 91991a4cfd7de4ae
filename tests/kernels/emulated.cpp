#include "tests/kernels/emulated.hpp"

#include <regex>

#include "tests/support/support.hpp"

namespace kiln::test {

void add_emulated(Runtime& runtime, const std::string& module, const std::string& family) {
  std::map<std::string, std::string> files;
  const std::regex with_ptx("kiln/nvidia/(shared|mma|wgmma|barrier|tma|ring)");
  const auto add = [&](const std::string& folder, const fs::path& file) {
    files[folder / file.filename()] = std::regex_replace(contents_of(file), with_ptx, "emulated/$1");
  };
  for (const fs::path& file : fs::directory_iterator(source_dir() / "kernels" / family)) add(family, file);
  for (const fs::path& file : fs::directory_iterator(source_dir() / "tests/kernels/emulated"))
    add("emulated", file);
  add("emulated", source_dir() / "kernels/lib/nvidia/ring.cuh");
  std::vector<kiln_source> sources;
  sources.reserve(files.size());
  for (const auto& [name, text] : files) sources.push_back({name.c_str(), text.c_str()});

  const std::string config = contents_of(source_dir() / "configs/modules" / (module + ".json"));
  runtime.add_module(std::regex_replace(config, std::regex(R"(\["sm_\w+\+?"\])"), R"(["cpu"])"), sources);
}

}  // namespace kiln::test
