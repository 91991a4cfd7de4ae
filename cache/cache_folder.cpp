#include "cache/cache_folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <chrono>

#include "runtime/base/error.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/stopwatch.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kKeyDigits = 32;
constexpr std::size_t kCompilerDigits = 16;
constexpr std::size_t kFanOutDigits = 2;
constexpr std::string_view kExtension = ".kiln";
constexpr std::size_t kNameLength = kKeyDigits + 1 + kCompilerDigits + kExtension.size();
constexpr std::string_view kHexDigits = "0123456789abcdef";

bool is_entry_name(std::string_view name) {
  return name.size() == kNameLength && name.ends_with(kExtension) &&
         name.find_first_not_of(kHexDigits) == kKeyDigits && name[kKeyDigits] == '-' &&
         name.find_first_not_of(kHexDigits, kKeyDigits + 1) == kNameLength - kExtension.size();
}

// False if it is there already.
bool make_folder(const fs::path& folder, mode_t mode) {
  if (::mkdir(folder.c_str(), mode) == 0) return true;
  if (errno != EEXIST) fail(KILN_IO_ERROR, "cannot make {}: {}", folder.native(), describe_errno(errno));
  return false;
}

}  // namespace

std::string CacheFile::key() const { return path.substr(path.size() - kNameLength, kKeyDigits); }

CacheFolder::CacheFolder(const fs::path& root, Origin origin) : origin_(origin) {
  std::error_code ignored;
  root_ = fs::absolute(root, ignored);
  versioned_ = root_ / fmt::format("v{}", kEntryFormatVersion);
}

// Asked at each use, since someone else could make the folder at any time.
std::string CacheFolder::problem(std::string_view key) const {
  if (root_.empty()) return "there is no cache folder, since neither XDG_CACHE_HOME nor HOME names one";
  if (origin_ == Origin::kNamed) return {};
  for (const std::string& folder :
       {root_.native(), versioned_, fmt::format("{}/{}", versioned_, key.substr(0, kFanOutDigits))}) {
    struct stat status{};
    if (::stat(folder.c_str(), &status) != 0) break;
    const bool is_ours = status.st_uid == ::geteuid();
    if (is_ours && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0) continue;
    return fmt::format("the cache folder {} is not trusted, because {}", folder,
                       is_ours ? "others can write to it" : fmt::format("user {} owns it", status.st_uid));
  }
  return {};
}

std::string CacheFolder::entry_name(const Digest& key, const Digest& compiler) {
  return (key.hex() + '-').append(compiler.hex(), 0, kCompilerDigits).append(kExtension);
}

std::string CacheFolder::entry_path(const Digest& key, const Digest& compiler) const {
  const std::string name = entry_name(key, compiler);
  return versioned_ + '/' + name.substr(0, kFanOutDigits) + '/' + name;
}

fs::perms CacheFolder::prepare_for(const fs::path& file) const {
  struct stat root{};
  if (!root_.empty() && ::stat(root_.c_str(), &root) != 0) {
    std::error_code reported_next;
    fs::create_directories(root_.parent_path(), reported_next);
    make_folder(root_, origin_ == Origin::kDefault ? 0700 : 0777);
    ::stat(root_.c_str(), &root);
  }
  if (const std::string why = problem(file.filename().native()); !why.empty())
    throw Error(KILN_IO_ERROR, why);
  const mode_t mode = root.st_mode & 07777;
  for (const fs::path& folder : {fs::path(versioned_), file.parent_path()}) {
    if (make_folder(folder, mode)) ::chmod(folder.c_str(), mode);
  }
  return static_cast<fs::perms>(mode & 0666);
}

fs::path CacheFolder::prepare_sources() const {
  const fs::path folder = versioned_ + "/sources";
  prepare_for(folder / "any");
  return folder;
}

void CacheFolder::remove_sources(std::string_view key) const {
  const fs::path folder = versioned_ + "/sources";
  if (std::error_code ignored; !fs::is_symlink(folder, ignored)) fs::remove_all(folder / key, ignored);
}

// No link is followed: what one leads to is not the cache's.
void CacheFolder::for_each_file(std::string_view key_prefix,
                                const std::function<bool(std::string_view, std::string_view)>& wanted,
                                const std::function<void(CacheFile)>& visit) const {
  if (!problem().empty()) return;
  struct stat status{};
  for (const fs::path& folder : list_folder(versioned_)) {
    const std::string digits = folder.filename();
    if (digits.size() != kFanOutDigits || !digits.starts_with(key_prefix.substr(0, kFanOutDigits)) ||
        ::lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
      continue;
    }
    for (const fs::path& path : list_folder(folder)) {
      if (!wanted(digits, path.filename().native()) || ::lstat(path.c_str(), &status) != 0 ||
          !S_ISREG(status.st_mode))
        continue;
      visit(
          {path, static_cast<std::uint64_t>(status.st_size),
           static_cast<double>(status.st_mtim.tv_sec) + (static_cast<double>(status.st_mtim.tv_nsec) / 1e9)});
    }
  }
}

void CacheFolder::for_each_entry(std::string_view key_prefix,
                                 const std::function<void(CacheFile)>& visit) const {
  const auto is_wanted_entry = [&](std::string_view folder, std::string_view name) {
    return is_entry_name(name) && name.starts_with(folder) && name.starts_with(key_prefix);
  };
  for_each_file(key_prefix, is_wanted_entry, visit);
}

void CacheFolder::sweep() const {
  const double an_hour_ago = seconds_since_1970() - 3600;
  for_each_file(
      {}, [](std::string_view, std::string_view name) { return NewFile::is_temporary_name(name); },
      [&](const CacheFile& file) {
        if (file.last_used < an_hour_ago) ::unlink(file.path.c_str());
      });
}

}  // namespace kiln::core
