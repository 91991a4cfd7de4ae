#include "runtime/module/source_tree.hpp"

#include "runtime/base/files.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kMaxSourceBytes = std::size_t{16} << 20;

template <class Files>
std::optional<std::string> text_of(const Files& files, std::string_view name) {
  const auto* file = find_named(files, name);
  return file != nullptr ? std::optional<std::string>(file->text) : std::nullopt;
}

}  // namespace

std::string normal_path(std::string_view path) {
  const bool already = !path.starts_with('.') && path.find("/.") == std::string_view::npos &&
                       path.find("//") == std::string_view::npos;
  return already ? std::string(path) : fs::path(path).lexically_normal().native();
}

SourceTree::SourceTree(std::vector<SourceFile> files) {
  for (SourceFile& file : files) file = {normal_path(file.name), decode_text(std::move(file.text))};
  place_ = std::move(files);
}

std::optional<std::string> SourceTree::read(const std::string& path) const {
  if (const auto* folder = std::get_if<fs::path>(&place_)) {
    // Names that are only guesses at a header may well be a folder's.
    const fs::path file = *folder / path;
    if (std::error_code ignored; !fs::is_regular_file(file, ignored)) return std::nullopt;
    std::optional<std::string> bytes = read_file(file, kMaxSourceBytes);
    return bytes ? std::optional(decode_text(std::move(*bytes))) : std::nullopt;
  }
  if (const auto* files = std::get_if<std::vector<SourceFile>>(&place_))
    return text_of(*files, normal_path(path));
  return text_of(std::get<std::span<const EmbeddedFile>>(place_), normal_path(path));
}

std::string SourceTree::identity(const std::string& path) const {
  const auto* folder = std::get_if<fs::path>(&place_);
  std::error_code ignored;
  return folder != nullptr ? fs::canonical(*folder / path, ignored).native() : normal_path(path);
}

std::string SourceTree::describe(const std::string& path) const {
  const auto* folder = std::get_if<fs::path>(&place_);
  return folder != nullptr ? (*folder / path).native() : path;
}

}  // namespace kiln::core
