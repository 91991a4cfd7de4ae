#include "runtime/compile/dependencies.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 20;
constexpr std::string_view kOwn = "own", kVendor = "vendor";

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (folder.empty() || path.size() == folder.size() || path[folder.size()] == '/');
}

// Empty if the search path has no such folder now.
std::string place_of(const Dependency& dependency, const SearchPath& search) {
  if (dependency.folder.empty()) return dependency.path;
  const bool is_own = dependency.folder.starts_with(kOwn);
  const std::vector<std::string>& folders = is_own ? search.own : search.vendors;
  const std::string_view number =
      std::string_view(dependency.folder)
          .substr(std::min((is_own ? kOwn : kVendor).size(), dependency.folder.size()));
  const std::size_t index = parse_number<std::size_t>(number).value_or(SIZE_MAX);
  return index < folders.size() ? folders[index] + '/' + dependency.path : "";
}

// A compiler does not say through which folder it found a file, so the file is listed under each that holds
// it. A module's folder that merely lies above the vendor's does not count.
std::vector<Dependency> locate(const std::string& path, const SearchPath& search) {
  std::vector<Dependency> found;
  std::size_t shortest = 0;
  for (const auto& [kind, folders] : {std::pair(kVendor, &search.vendors), {kOwn, &search.own}}) {
    for (std::size_t i = 0; i < folders->size(); ++i) {
      const std::string& folder = (*folders)[i];
      if (!is_within(path, folder) || (kind == kOwn && folder.size() < shortest)) continue;
      if (kind == kVendor && (found.empty() || folder.size() < shortest)) shortest = folder.size();
      found.push_back(
          {fmt::format("{}{}", kind, i), path.substr(std::min(folder.size() + 1, path.size())), ""});
    }
  }
  if (found.empty()) found.push_back({"", path, ""});
  return found;
}

std::string digest_at(const std::string& place) try {
  const std::optional<std::string> text = read_file(place, kMaxHeaderBytes);
  return text ? Digest::of(*text).hex() : "";
} catch (const Error&) {
  return "unreadable";
}

// Compares a list of dependencies with the files as they are now. Each check gives a place that differs, or
// nothing.
class Comparison {
 public:
  Comparison(const std::vector<Dependency>& all, const SearchPath& search) : all_(all), search_(search) {}

  std::string exactly(const Dependency& each) {
    const std::string place = place_of(each, search_);
    return digest_now(place) == each.digest ? "" : place.empty() ? each.path : place;
  }

  std::string where_it_exists(const Dependency& each) {
    if (each.folder.starts_with(kVendor)) return {};
    if (each.digest.empty()) return appeared_at(each);
    return digest_now(place_of(each, search_)).empty() ? successor_of(each) : other_than(each, each.folder);
  }

 private:
  const std::string& digest_now(const std::string& place) {
    const auto [known, is_new] = digests_.try_emplace(place);
    if (is_new) known->second = digest_at(place);
    return known->second;
  }

  // The place of that header in that folder, if another text is there.
  std::string other_than(const Dependency& header, const std::string& folder) {
    const std::string place = place_of({folder, header.path, ""}, search_);
    return digest_now(place).empty() || digest_now(place) == header.digest ? "" : place;
  }

  // A file that hides one that was read, or that __has_include would now find.
  std::string appeared_at(const Dependency& absent) {
    bool was_found_elsewhere = false;
    for (const Dependency& read : all_) {
      if (read.digest.empty() || !is_within(read.path, absent.path)) continue;
      was_found_elsewhere = true;
      if (std::string place = other_than(read, absent.folder); !place.empty()) return place;
    }
    const std::string place = place_of(absent, search_);
    std::error_code ignored;
    return !was_found_elsewhere && fs::is_regular_file(place, ignored) ? place : "";
  }

  // A file in a later folder, which takes the place of one that has gone.
  std::string successor_of(const Dependency& gone) {
    for (std::size_t i = search_.own.size(); i-- > 0;) {
      const std::string folder = fmt::format("{}{}", kOwn, i);
      if (folder == gone.folder) break;
      const auto is_listed = [&](const Dependency& each) {
        return each.folder == folder && each.path == gone.path;
      };
      if (std::string place = other_than(gone, folder);
          !place.empty() && std::ranges::none_of(all_, is_listed))
        return place;
    }
    return {};
  }

  const std::vector<Dependency>& all_;
  const SearchPath& search_;
  std::map<std::string, std::string> digests_;
};

}  // namespace

std::vector<std::string> SearchPath::all() const {
  std::vector<std::string> folders = own;
  folders.insert(folders.end(), vendors.begin(), vendors.end());
  return folders;
}

std::vector<Dependency> dependencies_among(const std::vector<std::string>& touched,
                                           const SearchPath& search) {
  std::set<Dependency> found;
  std::error_code ignored;
  for (const std::string& path : touched) {
    if (fs::is_directory(path, ignored)) continue;
    const std::string digest = digest_at(path);
    for (Dependency each : locate(path, search)) {
      if (each.folder.empty() && digest.empty()) continue;
      each.digest = digest;
      // A folder that is missing stands for all that were looked for in it.
      while (digest.empty() && !each.path.empty()) {
        const Dependency parent{each.folder, fs::path(each.path).parent_path(), ""};
        if (fs::exists(place_of(parent, search), ignored)) break;
        each = parent;
      }
      found.insert(std::move(each));
    }
  }
  return {found.begin(), found.end()};
}

bool changed_since(const std::vector<Dependency>& dependencies, const SearchPath& search, double time) {
  return std::ranges::any_of(dependencies, [&](const Dependency& each) {
    struct stat status{};
    return ::stat(place_of(each, search).c_str(), &status) == 0 &&
           static_cast<double>(status.st_ctim.tv_sec) + (static_cast<double>(status.st_ctim.tv_nsec) / 1e9) >=
               time;
  });
}

std::string first_disagreement(const std::vector<Dependency>& some, const std::vector<Dependency>& others) {
  std::map<std::pair<std::string_view, std::string_view>, std::string_view> digests;
  for (const Dependency& each : some) digests[{each.folder, each.path}] = each.digest;
  for (const Dependency& each : others) {
    const auto known = digests.find({each.folder, each.path});
    if (!each.folder.starts_with(kVendor) && known != digests.end() && known->second != each.digest &&
        !each.path.empty())
      return each.path;
  }
  return {};
}

std::string first_change(const std::vector<Dependency>& dependencies, const SearchPath& search,
                         Strictness strictness) {
  Comparison comparison(dependencies, search);
  for (const Dependency& each : dependencies) {
    std::string place =
        strictness == Strictness::kExact ? comparison.exactly(each) : comparison.where_it_exists(each);
    if (!place.empty()) return place;
  }
  return {};
}

}  // namespace kiln::core
