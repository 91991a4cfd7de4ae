// The safetensors format: a u64 length, that much JSON, and then the tensors' bytes end to end.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/base/dtype.hpp"
#include "runtime/base/files.hpp"

namespace kiln::core {

// Checks the whole header when opened, and reads a tensor only when asked for it.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const fs::path& path);

  bool contains(const std::string& name) const { return tensors_.contains(name); }
  std::vector<std::string> names() const;
  HostTensor read(const std::string& name) const;
  const std::map<std::string, std::string>& metadata() const { return metadata_; }

 private:
  struct Stored {
    std::string dtype_name;
    Layout layout;  // with a null dtype for types that Kiln lacks
    std::size_t begin;
    std::size_t end;
  };

  void read_header();

  fs::path path_;
  InputFile file_;
  std::size_t data_offset_ = 0;
  std::map<std::string, Stored> tensors_;
  std::map<std::string, std::string> metadata_;
};

// Throws if writing there would replace a file of another kind.
void check_replaces_only_tensors(const std::string& path);

// Names must be identifiers. An existing file is replaced whole or not at all.
void write_safetensors(const fs::path& path, const std::map<std::string, HostTensor>& tensors);

}  // namespace kiln::core
