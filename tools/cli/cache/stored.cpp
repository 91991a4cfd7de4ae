#include "tools/cli/cache/stored.hpp"

#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"
#include "runtime/store/entry_metadata.hpp"

namespace kiln::core {
namespace {

Report object_in(const std::string& text, const Stored& stored) {
  Report object = Report::parse(text, nullptr, false);
  const auto has_text = [&](const char* field) {
    return object.contains(field) && object[field].is_string();
  };
  if (!has_text("module") || !has_text("variant") || !has_text("target"))
    throw DamagedEntry(KILN_IO_ERROR, fmt::format("the entry {} in {} has malformed metadata", stored.key,
                                                  stored.file.path));
  return object;
}

Entry read_from_cache(const std::string& path) {
  std::optional<Entry> entry = DiskCache::read(path);
  if (!entry) fail(KILN_NOT_FOUND, "the cache entry {} is gone", path);
  return std::move(*entry);
}

}  // namespace

Report Stored::metadata() const { return object_in(read().metadata, *this); }
Report Stored::summary() const { return object_in(metadata_summary(read().metadata), *this); }

Report summary_or_problem(const Stored& stored) try { return stored.summary(); } catch (const Error& error) {
  return {{"problem", error.what()}};
}

void for_each_in_folder(const CacheFolder& folder, std::string_view key_prefix,
                        const std::function<void(const Stored&)>& visit) {
  folder.for_each_entry(key_prefix, [&](const CacheFile& file) {
    visit({file.key(), file, [path = file.path] { return read_from_cache(path); }});
  });
}

void for_each_in_bundle(const std::string& path, std::string_view key_prefix,
                        const std::function<void(const Stored&)>& visit) {
  const auto bundle = std::make_shared<const Bundle>(path);
  bundle->for_each_slot([&](const Bundle::Slot& slot) {
    if (slot.key.hex().starts_with(key_prefix))
      visit({slot.key.hex(), {bundle->path(), slot.entry.bytes, bundle->modified()}, [bundle, slot] {
               return bundle->entry_in(slot);
             }});
  });
}

void for_each_stored(const Runtime& runtime, const Invocation& invocation, std::string_view key_prefix,
                     const std::function<void(const Stored&)>& visit) {
  if (!invocation.bundle.empty()) return for_each_in_bundle(invocation.bundle, key_prefix, visit);
  const CacheFolder& folder = runtime.store().cache().folder();
  if (const std::string problem = folder.problem(); !problem.empty())
    fail(KILN_IO_ERROR, "{}; set KILN_CACHE_DIR", problem);
  for_each_in_folder(folder, key_prefix, visit);
}

Stored stored_with_key(const Runtime& runtime, const Invocation& invocation) {
  std::vector<Stored> found;
  for_each_stored(runtime, invocation, lower_case(invocation.key), [&](const Stored& stored) {
    if (found.size() < 2) found.push_back(stored);
  });
  if (found.empty()) {
    fail(KILN_NOT_FOUND, "no key in {} begins with '{}'; `kiln cache ls` lists them",
         invocation.bundle.empty() ? runtime.store().cache().folder().root().native() : invocation.bundle,
         invocation.key);
  }
  const auto name = [&](const Stored& stored) {
    return invocation.bundle.empty() ? fs::path(stored.file.path).stem().native() : stored.key;
  };
  if (found.size() > 1)
    fail(KILN_INVALID_ARGUMENT, "'{}' fits several entries, such as {} and {}; give more of one",
         invocation.key, name(found[0]), name(found[1]));
  return found.front();
}

Filter::Filter(const Invocation& invocation) : module_(invocation.module) {
  if (!invocation.target.empty()) target_.emplace(invocation.target);
  if (!invocation.older_than.empty())
    used_before_ = seconds_since_1970() - parse_duration(invocation.older_than, "--older-than");
}

bool Filter::passes(const Stored& stored, const Report& summary) const {
  if (used_before_ && stored.file.last_used > *used_before_) return false;
  if (!needs_summary()) return true;
  return summary.contains("module") && (module_.empty() || summary["module"] == module_) &&
         (!target_ || target_->matches(Target::parse(summary["target"].get<std::string>())));
}

}  // namespace kiln::core
