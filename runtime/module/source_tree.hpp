#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/base/translation_unit.hpp"

namespace kiln::core {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

// Compiled in from kernels/, configs/modules/ and configs/lib/.
std::span<const EmbeddedFile> embedded_kernels();
std::span<const EmbeddedFile> embedded_configs();
std::span<const EmbeddedFile> embedded_includes();

// Where a module's kernels are read from: its config's folder, the library itself, or strings.
class SourceTree {
 public:
  SourceTree() = default;
  explicit SourceTree(std::filesystem::path folder);
  explicit SourceTree(std::span<const EmbeddedFile> files) : place_(files) {}
  explicit SourceTree(std::vector<SourceFile> files);

  // The file in UTF-8, as it was when this tree or a copy first read it. Empty if there was none.
  // Thread-safe.
  std::optional<std::string> read(const std::string& path) const;

  bool is_on_disk() const { return std::holds_alternative<std::shared_ptr<Folder>>(place_); }

  // Whether one is a copy of the other.
  bool is_same_as(const SourceTree& other) const;

  // The same for every path that leads to one file.
  std::string identity(const std::string& path) const;

  // What to call that file in a message.
  std::string describe(const std::string& path) const;

  // Those that `read` no longer gives as they are, as `describe` calls them.
  std::vector<std::string> changed_files() const;

 private:
  class Folder;
  using Strings = std::shared_ptr<const std::vector<SourceFile>>;

  std::variant<std::span<const EmbeddedFile>, std::shared_ptr<Folder>, Strings> place_;
};

// A header that a config names for its kernels, which include it as "kiln/hooks/NAME".
struct Hook {
  std::string name;
  std::string path;
  SourceTree sources;
};

// Without "." and with ".." only at the front.
std::string normal_path(std::string_view path);

}  // namespace kiln::core
