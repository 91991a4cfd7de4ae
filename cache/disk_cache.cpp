#include "cache/disk_cache.hpp"

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kMaxEntryBytes = std::size_t{1} << 30;
constexpr std::size_t kKeyDigits = 32;
constexpr std::size_t kCompilerDigits = 16;
constexpr std::size_t kFanOutDigits = 2;
constexpr std::string_view kExtension = ".kiln";

std::string file_name(const Digest& key, const Digest& compiler) {
  return (key.hex() + '-').append(compiler.hex(), 0, kCompilerDigits).append(kExtension);
}

bool is_entry_name(std::string_view name) {
  return name.size() == kKeyDigits + 1 + kCompilerDigits + kExtension.size() && name.ends_with(kExtension) &&
         name.find_first_not_of("0123456789abcdef") == kKeyDigits;
}

std::optional<Entry> read_or_miss(const std::string& path) {
  try {
    return DiskCache::read(path);
  } catch (const Error& error) {
    log(LogLevel::kInfo, error.what());
    return std::nullopt;
  }
}

}  // namespace

std::uintmax_t DiskCache::File::bytes() const {
  std::error_code gone;
  const std::uintmax_t size = fs::file_size(path, gone);
  return gone ? 0 : size;
}

DiskCache::DiskCache(const fs::path& root) {
  std::error_code ignored;
  root_ = fs::absolute(root, ignored);
  entries_ = root_ / fmt::format("v{}", kEntryFormatVersion);
}

std::string DiskCache::path_for(const Digest& key, const Digest& compiler) const {
  const std::string name = file_name(key, compiler);
  return entries_ + '/' + name.substr(0, kFanOutDigits) + '/' + name;
}

std::optional<Entry> DiskCache::read(const std::string& path) {
  std::optional<std::string> bytes = read_file(path, kMaxEntryBytes);
  if (!bytes) return std::nullopt;
  try {
    Entry entry = decode_entry(std::move(*bytes));
    if (!path.ends_with(file_name(entry.key, entry.compiler))) fail(KILN_IO_ERROR, "it holds another entry");
    return entry;
  } catch (const Error& error) {
    fail(KILN_IO_ERROR, "the cache entry {} is unusable: {}", path, error.what());
  }
}

std::optional<Entry> DiskCache::find(const Digest& key, const std::optional<Digest>& compiler) const {
  if (root_.empty()) return std::nullopt;
  if (compiler) return read_or_miss(path_for(key, *compiler));
  for (const File& file : list(key.hex())) {
    if (std::optional<Entry> entry = read_or_miss(file.path)) return entry;
  }
  return std::nullopt;
}

void DiskCache::publish(const Entry& entry) const {
  if (root_.empty()) fail(KILN_IO_ERROR, "there is no cache folder");
  const fs::path path = path_for(entry.key, entry.compiler);
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail(KILN_IO_ERROR, "cannot make {}: {}", path.parent_path().native(), error.message());
  write_file_atomically(path, encode_entry(entry));
}

std::vector<DiskCache::File> DiskCache::list(std::string_view key_prefix) const {
  std::vector<File> files;
  if (root_.empty()) return files;
  for (const fs::path& folder : list_folder(entries_)) {
    if (!folder.filename().native().starts_with(key_prefix.substr(0, kFanOutDigits))) continue;
    for (fs::path& path : list_folder(folder)) {
      const std::string name = path.filename();
      if (is_entry_name(name) && name.starts_with(key_prefix)) {
        files.push_back({name.substr(0, kKeyDigits), std::move(path)});
      }
    }
  }
  return files;
}

}  // namespace kiln::core
