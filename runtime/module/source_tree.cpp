#include "runtime/module/source_tree.hpp"

#include <map>

#include "runtime/base/files.hpp"
#include "runtime/base/mutex.hpp"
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

// It remembers what it has read, and what was not there, so that an edit cannot give a module's kernels two
// versions of a file.
class SourceTree::Folder {
 public:
  struct File {
    std::optional<std::string> text;
    std::string identity;
  };

  explicit Folder(fs::path root) : root_(std::move(root)) {}

  fs::path place_of(const std::string& path) const { return root_ / path; }

  const File& file(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    if (const auto known = files_.find(path); known != files_.end()) return known->second;
    std::error_code ignored;
    return files_.emplace(path, File{text_now(path), fs::canonical(place_of(path), ignored)}).first->second;
  }

  std::vector<std::string> changed_files() {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> changed;
    for (const auto& [path, file] : files_) {
      if (text_now(path) != file.text) changed.push_back(place_of(path));
    }
    return changed;
  }

 private:
  std::optional<std::string> text_now(const std::string& path) const {
    // Names that are only guesses at a header may well be a folder's.
    if (std::error_code ignored; !fs::is_regular_file(place_of(path), ignored)) return std::nullopt;
    std::optional<std::string> bytes = read_file(place_of(path), kMaxSourceBytes);
    return bytes ? std::optional(decode_text(std::move(*bytes))) : std::nullopt;
  }

  fs::path root_;
  Mutex mutex_;
  std::map<std::string, File> files_;
};

SourceTree::SourceTree(fs::path folder) : place_(std::make_shared<Folder>(std::move(folder))) {}

SourceTree::SourceTree(std::vector<SourceFile> files) {
  for (SourceFile& file : files) file = {normal_path(file.name), decode_text(std::move(file.text))};
  place_ = std::make_shared<const std::vector<SourceFile>>(std::move(files));
}

std::optional<std::string> SourceTree::read(const std::string& path) const {
  if (const auto* folder = std::get_if<std::shared_ptr<Folder>>(&place_)) return (*folder)->file(path).text;
  if (const auto* files = std::get_if<Strings>(&place_)) return text_of(**files, normal_path(path));
  return text_of(std::get<std::span<const EmbeddedFile>>(place_), normal_path(path));
}

bool SourceTree::is_same_as(const SourceTree& other) const {
  const auto address = [](const auto& place) -> const void* {
    if constexpr (requires { place.data(); }) {
      return place.data();
    } else {
      return place.get();
    }
  };
  return std::visit(address, place_) == std::visit(address, other.place_);
}

std::string SourceTree::identity(const std::string& path) const {
  const auto* folder = std::get_if<std::shared_ptr<Folder>>(&place_);
  return folder != nullptr ? (*folder)->file(path).identity : normal_path(path);
}

std::string SourceTree::describe(const std::string& path) const {
  const auto* folder = std::get_if<std::shared_ptr<Folder>>(&place_);
  return folder != nullptr ? (*folder)->place_of(path).native() : path;
}

std::vector<std::string> SourceTree::changed_files() const {
  const auto* folder = std::get_if<std::shared_ptr<Folder>>(&place_);
  return folder != nullptr ? (*folder)->changed_files() : std::vector<std::string>();
}

}  // namespace kiln::core
