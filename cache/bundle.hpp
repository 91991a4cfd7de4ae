#pragma once

#include <functional>
#include <optional>

#include "cache/bundle_format.hpp"
#include "cache/entry.hpp"
#include "runtime/base/files.hpp"

namespace kiln::core {

// A bundle, open for reading. Thread-safe. Whatever is damaged throws, naming the file.
class Bundle {
 public:
  using Slot = bundle_format::Slot;

  // Reads the header alone.
  explicit Bundle(const std::string& path);

  static bool is_one(const InputFile& file);

  const std::string& path() const { return file_.name(); }
  std::uint64_t size() const { return header_.entries; }
  std::uint64_t bytes() const { return header_.file_bytes; }
  double modified() const { return static_cast<double>(file_.modified()); }

  std::optional<Entry> find(const Digest& key) const;
  std::string tuned_rows() const;

  // The slots that are in use, in order of key.
  void for_each_slot(const std::function<void(const Slot&)>& visit) const;
  Entry entry_in(const Slot& slot) const;
  std::string frame_in(const Slot& slot) const;  // still compressed

 private:
  // Stops at the end of the index, or when `visit` returns false.
  void scan(std::uint64_t first, std::uint64_t batch, const std::function<bool(const Slot&)>& visit) const;
  std::string read(const bundle_format::Frame& frame) const;
  std::string inflate(const bundle_format::Frame& frame) const;

  InputFile file_;
  bundle_format::Header header_{};
};

}  // namespace kiln::core
