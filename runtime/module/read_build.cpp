// Reads what a variant tells its compiler: `include_dirs`, `defines`, flags, and the names of entries. Each
// is checked, so that a config's text can carry no code and no other flag.
#include <fmt/ranges.h>

#include "runtime/base/files.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/config_reader.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kMaxFolders = 32;
constexpr std::size_t kMaxDefines = 256;
constexpr std::size_t kMaxWordsBytes = 512;

// None of them names a file, or changes the target or the calling convention.
constexpr auto kNvrtcFlags = std::to_array<std::string_view>(
    {"--fmad=false", "--fmad=true", "--ftz=false", "--ftz=true", "--prec-div=false", "--prec-div=true",
     "--prec-sqrt=false", "--prec-sqrt=true", "--restrict", "--extra-device-vectorization", "--device-int128",
     "--disable-warnings", "--ptxas-options=-O0", "--ptxas-options=-O1", "--ptxas-options=-O2",
     "--ptxas-options=-O3", "--ptxas-options=-dlcm=ca", "--ptxas-options=-dlcm=cg"});
constexpr auto kClangFlags = std::to_array<std::string_view>(
    {"-ffp-contract=off", "-ffp-contract=on", "-ffp-contract=fast", "-fno-unroll-loops", "-fwrapv", "-w"});
constexpr auto kHiprtcFlags =
    std::to_array<std::string_view>({"-munsafe-fp-atomics", "-fgpu-flush-denormals-to-zero"});

bool has_only(std::string_view text, std::string_view marks) {
  return text.size() <= kMaxWordsBytes && std::ranges::all_of(text, [&](char c) {
           return is_identifier(std::string{'_', c}) || marks.find(c) != std::string_view::npos;
         });
}

// A number, a name, a type or a header's name.
bool is_plain_value(std::string_view text) {
  if (text.size() >= 2 && text.front() == '"' && text.back() == '"') text = text.substr(1, text.size() - 2);
  const auto holds = [&](std::string_view piece) { return text.find(piece) != std::string_view::npos; };
  return has_only(text, " .,:<>+-/") && !holds("//") && !holds(" -") && !holds("--");
}

}  // namespace

bool is_flag_of(Backend backend, std::string_view flag) {
  const auto is_in = [&](const auto& list) { return std::ranges::count(list, flag) > 0; };
  return backend == Backend::kCuda ? is_in(kNvrtcFlags)
                                   : is_in(kClangFlags) || (backend == Backend::kHip && is_in(kHiprtcFlags));
}

const std::string& read_entry(const Json& node) {
  const std::string& text = node.string();
  const std::size_t open = std::min(text.find('<'), text.size());
  const std::string name = text.substr(0, open);
  bool is_one = has_only(text, " ,:<>-*") && !name.starts_with(':') && !name.ends_with(':') &&
                name.find(":::") == std::string::npos && !name.empty() &&
                std::ranges::all_of(split(name, ':'), is_identifier) &&
                std::ranges::count(name, ':') == 2 * (std::ssize(split(name, ':')) - 1);
  int depth = 0;
  for (std::size_t i = open; i < text.size(); ++i) {
    depth += text[i] == '<' ? 1 : text[i] == '>' ? -1 : 0;
    is_one = is_one && (depth > 0) == (i + 1 < text.size());
  }
  if (!is_one)
    node.refuse(fmt::format("'{}' is not a name of a function, such as scale or engine::act<T, 4>", text));
  return text;
}

void read_build(const Json& node, const Module& module, Variant& variant) {
  for (const Json& item : node.items_at("include_dirs")) {
    const auto& [sources, prefix] = module.config->folder_of(item);
    const fs::path given = read_path(item);
    if (variant.include_dirs.size() == kMaxFolders)
      item.refuse(fmt::format("over the limit of {} folders", kMaxFolders));
    if (given.is_relative() && !sources.is_on_disk())
      item.refuse("a module that is added from strings has no folder; give an absolute path");
    std::string folder =
        fs::path(given.is_relative() ? sources.describe(prefix + given.native()) : given.native());
    while (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
    variant.include_dirs.push_back(std::move(folder));
  }
  for (const Json& define : node.members_at("defines")) {
    const std::string& name = checked_name(define, define.key());
    if (variant.defines.size() == kMaxDefines)
      define.refuse(fmt::format("over the limit of {} defines", kMaxDefines));
    if (name.starts_with("KILN_")) define.refuse("names that begin with KILN_ are Kiln's own");
    const std::string& value = define.scalar_text();
    if (!is_plain_value(value))
      define.refuse(fmt::format("the value of {} must be a number, a name, a type or a header's name", name));
    variant.defines.emplace_back(name, value);
  }
  const Json* options = node.find("options");
  if (options == nullptr) return;
  for (const Json& flag : options->items_at("flags")) {
    if (!is_flag_of(Backend::kCuda, flag.string()) && !is_flag_of(Backend::kHip, flag.string()))
      flag.refuse(
          fmt::format("the flag '{}' is not allowed; these are: {} {} {}. Fast math is the option "
                      "`fast_math`, and KILN_DEBUG gives line information",
                      flag.string(), fmt::join(kNvrtcFlags, " "), fmt::join(kClangFlags, " "),
                      fmt::join(kHiprtcFlags, " ")));
    variant.flags.push_back(flag.string());
  }
}

}  // namespace kiln::core
