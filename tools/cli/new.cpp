// kiln new NAME [--extends MODULE] [-o FOLDER]
#include "runtime/base/new_file.hpp"
#include "runtime/base/text.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/cli/starter.hpp"

namespace kiln::core {

std::span<const EmbeddedFile> embedded_templates();

std::vector<SourceFile> starter_module(const std::string& name, const std::string& base) {
  constexpr std::string_view kBlank = "NAME";
  const auto templates = embedded_templates();
  std::vector<SourceFile> files;
  for (const std::string extension : {".json", base.empty() ? ".cu" : ".cuh"}) {
    std::string text(find_named(templates, (fs::path(base) / kBlank).native() + extension)->text);
    for (std::size_t at = text.find(kBlank); at != std::string::npos;
         at = text.find(kBlank, at + name.size()))
      text.replace(at, kBlank.size(), name);
    files.push_back({name + extension, std::move(text)});
  }
  return files;
}

int run_new(Runtime& /*runtime*/, const Invocation& invocation) {
  const std::string& name = invocation.module;
  if (!is_identifier(name))
    fail(KILN_INVALID_ARGUMENT,
         "'{}' cannot name a module; give letters, digits and '_', and any folder with -o", name);
  Registry built_in("");
  const Registry::Survey survey = built_in.survey();
  if (std::ranges::count(survey.modules, name, &Module::name) > 0)
    fail(KILN_INVALID_ARGUMENT, "{} is built in, and yours would take its place; choose another name", name);
  const std::vector<SourceFile> files = starter_module(name, invocation.base);
  built_in.add(files.front().text, SourceTree(files));

  const fs::path folder = invocation.output.empty() ? name : invocation.output;
  Words paths;
  for (const SourceFile& file : files) {
    std::error_code ignored;
    if (fs::exists(fs::symlink_status(paths.emplace_back(folder / file.name), ignored)))
      fail(KILN_INVALID_ARGUMENT, "{} is there already", paths.back());
  }
  if (std::error_code error; !fs::create_directories(folder, error) && error)
    fail(KILN_IO_ERROR, "cannot make {}: {}", folder.native(), error.message());
  for (const SourceFile& file : files) write_file_atomically(folder / file.name, file.text);
  if (invocation.json)
    print_json({{"module", name}, {"files", paths}});
  else
    fmt::print("Wrote {}. To run it:\nKILN_MODULE_PATH={} kiln bench {}\n", join(paths, " and "),
               shell_text({folder}), name);
  return 0;
}

}  // namespace kiln::core
