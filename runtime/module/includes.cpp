#include "runtime/module/includes.hpp"

#include <algorithm>
#include <map>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/standard_headers.hpp"

namespace kiln::core {
namespace {

constexpr std::string_view kLibraryPrefix = "kiln/";
constexpr std::string_view kHooksPrefix = "kiln/hooks/";
constexpr std::size_t kMaxHeaders = 4096;
constexpr std::size_t kNowhere = std::string_view::npos;

// A header's name in quotes or angle brackets, and where the opening one is.
struct Mention {
  std::size_t position;
  std::string name;
};

struct Directives {
  std::vector<Mention> includes;
  std::vector<std::string> macro_values;  // names that a macro could bring to an #include
  bool includes_by_macro = false;
};

std::size_t skip_blanks(std::string_view text, std::size_t position) {
  while (position < text.size()) {
    const std::string_view rest = text.substr(position);
    if (rest.starts_with("/*")) {
      position = std::min(text.find("*/", position + 2), text.size() - 2) + 2;
    } else if (rest.starts_with("\\\n") || rest.starts_with("\\\r\n")) {
      position = text.find('\n', position) + 1;
    } else if (rest.front() == ' ' || rest.front() == '\t') {
      ++position;
    } else {
      break;
    }
  }
  return position;
}

std::size_t end_of_directive(std::string_view text, std::size_t position) {
  while ((position = text.find('\n', position)) != kNowhere) {
    const std::string_view before = text.substr(0, position);
    if (!before.ends_with('\\') && !before.ends_with("\\\r")) return position;
    ++position;
  }
  return text.size();
}

std::optional<Mention> mention_at(std::string_view text, std::size_t position) {
  constexpr std::size_t kLongestName = 255;
  if (position >= text.size() || (text[position] != '"' && text[position] != '<')) return std::nullopt;
  const std::string_view rest = text.substr(position + 1, kLongestName);
  const std::size_t length = rest.find(text[position] == '"' ? '"' : '>');
  if (length == kNowhere || length == 0) return std::nullopt;
  return Mention{position, std::string(rest.substr(0, length))};
}

bool begins_directive(std::string_view text, std::size_t hash) {
  const std::size_t last = text.substr(0, hash).find_last_not_of(" \t");
  return last == kNowhere || text[last] == '\n' || text[last] == '\r' ||
         text.substr(0, last + 1).ends_with("*/");
}

// `text` ends where the directive does, and `word` is where its name begins.
void scan_directive(std::string_view text, std::size_t word, Directives& found) {
  const auto add_include = [&](std::size_t position) {
    std::optional<Mention> mention = mention_at(text, skip_blanks(text, position));
    if (mention) found.includes.push_back(std::move(*mention));
    found.includes_by_macro |= !mention;
  };
  constexpr std::string_view kInclude = "include";
  constexpr std::string_view kProbe = "__has_include";
  if (text.substr(word).starts_with(kInclude)) return add_include(word + kInclude.size());
  for (std::size_t at = text.find(kProbe, word); at != kNowhere; at = text.find(kProbe, at + 1)) {
    const std::size_t open = skip_blanks(text, at + kProbe.size());
    if (text.substr(open).starts_with('(')) add_include(open + 1);
  }
  if (!text.substr(word).starts_with("define")) return;
  for (std::size_t at = word; at < text.size(); ++at) {
    if (text[at] != '"' && text[at] != '<') continue;
    if (std::optional<Mention> mention = mention_at(text, at))
      found.macro_values.push_back(std::move(mention->name));
  }
}

Directives scan(std::string_view text) {
  Directives found;
  for (std::size_t hash = text.find('#'); hash != kNowhere; hash = text.find('#', hash + 1)) {
    if (!begins_directive(text, hash)) continue;
    const std::size_t word = skip_blanks(text, hash + 1);
    hash = end_of_directive(text, word);
    scan_directive(text.substr(0, hash), word, found);
  }
  return found;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

class Resolver {
 public:
  Resolver(const SourceTree& tree, const std::string& source, std::span<const Hook> hooks)
      : tree_(tree), hooks_(hooks), source_folder_(folder_of(source)) {
    const std::string folder = normal_path(source_folder_);
    if (!folder.starts_with('/') && !folder.starts_with('.')) {
      for (const char c : folder) up_to_config_ += c == '/' ? "../" : "";
    }
  }

  // The header's name, if there is such a file.
  std::optional<std::string> find(const std::string& spelling, const std::string& includers_folder) {
    if (const Hook* hook = hook_in(spelling)) {
      // Beside the source it is an ordinary header, so that what both include is not included twice.
      return load(
          normal_path((hook->sources.is_same_as(tree_) ? up_to_config_ : spelling + '/') + hook->path));
    }
    if (spelling.starts_with(kLibraryPrefix) || spelling.starts_with('/')) return load(normal_path(spelling));
    for (const std::string& folder : {includers_folder, std::string(), up_to_config_}) {
      if (std::optional<std::string> name = load(normal_path(folder + spelling))) return name;
    }
    const auto all = standard_headers();
    const StandardHeader* standard = find_named(all, spelling);
    return standard != nullptr ? keep(spelling, fmt::format("#include \"{}\"\n", standard->library))
                               : std::nullopt;
  }

  // Built-in sources use no standard name.
  void note_names(const SourceTree& tree, std::string_view text) {
    if (!tree.is_same_as(library_)) names_.scan(text);
  }

  void follow(std::string& text, const std::string& folder) {
    Directives directives = scan(text);
    includes_by_macro_ |= directives.includes_by_macro;
    for (std::string& value : directives.macro_values) macro_values_.emplace_back(std::move(value), folder);
    // From the end, so that respelling one leaves the others' positions true.
    std::ranges::reverse(directives.includes);
    for (const Mention& mention : directives.includes) {
      const std::optional<std::string> name = find(mention.name, folder);
      if (!name) unresolved_.insert(mention.name);
      if (name && *name != mention.name)
        text.replace(mention.position, mention.name.size() + 2, '<' + *name + '>');
    }
  }

  ResolvedSources finish(std::string text) {
    follow_all();
    if (includes_by_macro_) unresolved_.emplace();
    const std::vector<std::string> implied =
        names_.implied_headers(/*has_unread_headers=*/!unresolved_.empty());
    std::string directives;
    for (const std::string& header : implied) {
      load(header);
      directives += fmt::format("#include \"{}\"\n", header);
    }
    for (const std::string& name : names_.declared())
      directives += implied.empty() ? "" : "#undef " + name + '\n';
    // The headers that the compiler finds may include any standard one.
    for (const StandardHeader& standard :
         standard_headers().first(unresolved_.empty() ? 0 : standard_headers().size()))
      find(std::string(standard.name), "");
    follow_all();
    std::vector<SourceFile> headers;
    headers.reserve(headers_.size());
    for (auto& [name, contents] : headers_) headers.push_back({name, std::move(contents)});
    return {std::move(text), std::move(headers), std::move(unresolved_), std::move(directives)};
  }

 private:
  using Headers = std::map<std::string, std::string>;

  void follow_all() {
    while (!unfollowed_.empty() || (includes_by_macro_ && !macro_values_.empty())) {
      if (unfollowed_.empty()) {
        follow_macro_values();
        continue;
      }
      const auto header = unfollowed_.back();
      unfollowed_.pop_back();
      follow(header->second, folder_of(header->first));
    }
  }

  std::optional<std::string> load(std::string name) {
    if (headers_.contains(name)) return name;
    if (const Hook* hook = hook_in(name)) {
      const std::size_t start = std::min(kHooksPrefix.size() + hook->name.size() + 1, name.size());
      std::optional<std::string> text = hook->sources.read(name.substr(start));
      if (text) note_names(hook->sources, *text);
      return text ? keep(std::move(name), std::move(*text)) : std::nullopt;
    }
    const bool in_library = name.starts_with(kLibraryPrefix);
    const std::string path = in_library              ? "lib/" + name.substr(kLibraryPrefix.size())
                             : name.starts_with('/') ? name
                                                     : source_folder_ + name;
    std::optional<std::string> text = (in_library ? library_ : tree_).read(path);
    if (!text) return std::nullopt;
    // A file keeps the first name it was reached by, or `#pragma once` would take it for two.
    if (!in_library) {
      const auto [first, is_new] = names_by_identity_.emplace(tree_.identity(path), name);
      if (!is_new) return first->second;
      note_names(tree_, *text);
    }
    return keep(std::move(name), std::move(*text));
  }

  // The hook in whose folder that name lies, if any.
  const Hook* hook_in(std::string_view name) const {
    if (!name.starts_with(kHooksPrefix)) return nullptr;
    name.remove_prefix(kHooksPrefix.size());
    return find_named(hooks_, name.substr(0, name.find('/')));
  }

  std::optional<std::string> keep(std::string name, std::string text) {
    if (headers_.size() == kMaxHeaders)
      fail(KILN_COMPILE_FAILED, "the source reaches over {} headers", kMaxHeaders);
    unfollowed_.push_back(headers_.emplace(name, std::move(text)).first);
    return name;
  }

  // A macro's text cannot be respelled, so its spelling gets a header that forwards to the real one.
  void follow_macro_values() {
    for (const auto& [spelling, folder] : std::exchange(macro_values_, {})) {
      const std::optional<std::string> name = find(spelling, folder);
      if (name && normal_path(spelling) != *name)
        headers_.emplace(spelling, fmt::format("#include <{}>\n", *name));
    }
  }

  const SourceTree& tree_;
  std::span<const Hook> hooks_;
  SourceTree library_{embedded_kernels()};
  std::string source_folder_;
  std::string up_to_config_;
  Headers headers_;
  std::map<std::string, std::string> names_by_identity_;
  std::vector<Headers::iterator> unfollowed_;
  std::vector<std::pair<std::string, std::string>> macro_values_;
  bool includes_by_macro_ = false;
  std::set<std::string> unresolved_;
  StandardNames names_;
};

}  // namespace

ResolvedSources resolve_includes(const SourceTree& tree, const std::string& source,
                                 const std::vector<std::string>& library_headers, std::span<const Hook> hooks,
                                 std::string_view configs_code) {
  std::optional<std::string> text = tree.read(source);
  if (!text)
    fail(KILN_NOT_FOUND,
         "there was no source file {} when this runtime read the module; `source` is relative to the config",
         tree.describe(source));
  Resolver resolver(tree, source, hooks);
  for (const std::string& header : library_headers) resolver.find(header, "");
  resolver.note_names(tree, *text);
  resolver.note_names(tree, configs_code);
  resolver.follow(*text, "");
  return resolver.finish(std::move(*text));
}

const ResolvedSources& IncludeCache::resolve(const SourceTree& tree, const std::string& source,
                                             const std::vector<std::string>& library_headers,
                                             std::span<const Hook> hooks, std::string_view configs_code) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = by_library_headers_.find(library_headers); known != by_library_headers_.end())
    return known->second;
  return by_library_headers_[library_headers] =
             resolve_includes(tree, source, library_headers, hooks, configs_code);
}

std::string with_real_paths(std::string log, std::span<const Hook> hooks) {
  for (const Hook& hook : hooks) {
    const std::string folder = fmt::format("{}{}/", kHooksPrefix, hook.name),
                      real = hook.sources.describe("");
    // Clang puts the folder that it found a header in before its name.
    for (const std::string& given : {"./" + folder, folder}) {
      for (std::size_t at = log.find(given); at != kNowhere; at = log.find(given, at + real.size()))
        log.replace(at, given.size(), real);
    }
  }
  return log;
}

}  // namespace kiln::core
