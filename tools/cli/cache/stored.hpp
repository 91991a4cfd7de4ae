// The entries that a `kiln cache` command is about: the disk cache's, or with --bundle that bundle's.
#pragma once

#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace kiln::core {

struct Stored {
  // The metadata, whole or only its short fields. Both throw if the entry is damaged or gone.
  Report metadata() const;
  Report summary() const;

  std::string key;
  CacheFile file;  // in a bundle: the bundle's path and time, and the compressed size
  std::function<Entry()> read;
};

// In order of key. Throws if the cache's folder is not trusted, or the bundle cannot be opened.
void for_each_stored(const Runtime& runtime, const Invocation& invocation, std::string_view key_prefix,
                     const std::function<void(const Stored&)>& visit);

void for_each_in_folder(const CacheFolder& folder, std::string_view key_prefix,
                        const std::function<void(const Stored&)>& visit);
void for_each_in_bundle(const std::string& path, std::string_view key_prefix,
                        const std::function<void(const Stored&)>& visit);

// The one whose key or file name begins so. Throws if there is none, or more.
Stored stored_with_key(const Runtime& runtime, const Invocation& invocation);

// What --module, --target and --older-than let through.
class Filter {
 public:
  explicit Filter(const Invocation& invocation);

  bool is_set() const { return needs_summary() || used_before_; }
  bool needs_summary() const { return !module_.empty() || target_; }
  bool passes(const Stored& stored, const Report& summary) const;

 private:
  std::string module_;
  std::optional<TargetPattern> target_;
  std::optional<double> used_before_;
};

// Its summary; or for a damaged one, an object with only a `problem`.
Report summary_or_problem(const Stored& stored);

}  // namespace kiln::core
