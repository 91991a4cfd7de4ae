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

// Of the folders that hold it, the one with the longest name.
Dependency locate(const std::string& path, const SearchPath& search) {
  Dependency found{"", path, ""};
  for (const auto& [kind, folders] : {std::pair(kOwn, &search.own), {kVendor, &search.vendors}}) {
    for (std::size_t i = 0; i < folders->size(); ++i) {
      const std::string& folder = (*folders)[i];
      const std::string rest = path.substr(std::min(folder.size() + 1, path.size()));
      if ((path == folder || path.starts_with(folder + '/')) && rest.size() < found.path.size())
        found = {fmt::format("{}{}", kind, i), rest, ""};
    }
  }
  return found;
}

// A compiler also opens libraries, settings and temporary files.
bool looks_like_a_header(const fs::path& path) {
  constexpr auto kExtensions =
      std::to_array<std::string_view>({".h", ".hh", ".hpp", ".hxx", ".cuh", ".cu", ".inc", ".inl", ".def"});
  return path.is_absolute() && std::ranges::count(kExtensions, path.extension().native()) > 0;
}

std::string digest_at(const std::string& place) try {
  const std::optional<std::string> text = read_file(place, kMaxHeaderBytes);
  return text ? Digest::of(*text).hex() : "";
} catch (const Error&) {
  return "unreadable";
}

}  // namespace

std::vector<std::string> SearchPath::all() const {
  std::vector<std::string> folders = own;
  folders.insert(folders.end(), vendors.begin(), vendors.end());
  return folders;
}

std::vector<Dependency> dependencies_among(const std::vector<std::string>& touched,
                                           const SearchPath& search) {
  std::set<std::tuple<std::string, std::string, std::string>> found;
  std::error_code ignored;
  for (const std::string& path : touched) {
    Dependency each = locate(path, search);
    if (fs::is_directory(path, ignored) ||
        (each.folder.empty() && !(looks_like_a_header(path) && fs::exists(path, ignored))))
      continue;
    each.digest = digest_at(path);
    // A folder that is missing stands for all that were looked for in it.
    while (each.digest.empty() && !each.path.empty()) {
      const Dependency parent{each.folder, fs::path(each.path).parent_path(), ""};
      if (fs::exists(place_of(parent, search), ignored)) break;
      each = parent;
    }
    found.emplace(each.folder, each.path, each.digest);
  }
  std::vector<Dependency> dependencies;
  dependencies.reserve(found.size());
  for (const auto& [folder, path, digest] : found) dependencies.push_back({folder, path, digest});
  return dependencies;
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
  const bool is_exact = strictness == Strictness::kExact;
  for (const Dependency& each : dependencies) {
    if (!is_exact && (each.folder.starts_with(kVendor) || each.digest.empty())) continue;
    const std::string place = place_of(each, search);
    const std::string now = digest_at(place);
    if (now != each.digest && (is_exact || !now.empty())) return place.empty() ? each.path : place;
  }
  return {};
}

}  // namespace kiln::core
