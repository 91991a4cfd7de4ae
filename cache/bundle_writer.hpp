#pragma once

#include <map>

#include "cache/bundle.hpp"
#include "runtime/base/mutex.hpp"

namespace kiln::core {

// Gathers entries from any threads, in any order. The file depends only on which were added.
class BundleWriter {
 public:
  void add(const Entry& entry);

  // All of its entries, or one. They stay in that file until they are written; it must stay open until then.
  void add(const Bundle& bundle);
  void add(const Bundle& bundle, const Bundle::Slot& slot) { keep({slot, &bundle, {}}); }

  bool has(const Digest& key) const { return pieces_.contains(key); }
  std::size_t size() const { return pieces_.size(); }

  // The file appears whole or not at all. Returns its size.
  std::uint64_t write(const fs::path& path, std::string_view tuned_rows) const;

 private:
  struct Piece {
    Bundle::Slot slot;
    const Bundle* source;  // or null, with the frame here
    std::string frame;
  };

  void keep(Piece piece);

  Mutex mutex_;
  std::map<Digest, Piece> pieces_;
};

}  // namespace kiln::core
