// kiln cache why [MODULE | KEY]
#include <set>

#include "runtime/base/text.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/store/compile_job.hpp"
#include "runtime/store/entry_metadata.hpp"
#include "tools/cli/cache/covered.hpp"

namespace kiln::core {
namespace {

// A kernel to be explained: one that a call needs, or one that is stored.
struct Subject {
  std::string key;
  Report metadata;
  std::string stored_at;  // empty for a call's
  bool any_compiler_will_do = false;
  std::set<std::string> serving_keys{};  // under which a call would find it
  Report sizes{};                        // those that are covered and missing, if a range was looked at
  std::optional<KernelRequest> request{};
};

// A header that the compiler found by itself is not in the key. Empty if none has changed.
std::string changed_header_in(const KernelRequest& request, const std::string& metadata) {
  return changed_header(request, dependencies_in(metadata), nullptr);
}

// In the bundle that was named, or else in every place where a call would look. A bundle serves any compiler.
void for_each_in_reach(Runtime& runtime, const Invocation& invocation,
                       const std::function<void(const Stored&, bool is_bundled)>& visit) {
  const auto bundled = [&](const Stored& stored) { visit(stored, true); };
  const auto cached = [&](const Stored& stored) { visit(stored, false); };
  if (invocation.bundle.empty()) {
    for (const Bundle& bundle : runtime.store().bundles()) for_each_in_bundle(bundle.path(), {}, bundled);
    for (const DiskCache& cache :
         std::span(runtime.store().caches()).first(runtime.store().caches().size() - 1))
      for_each_in_folder(cache.folder(), {}, cached);
  }
  for_each_stored(runtime, invocation, {},
                  [&](const Stored& stored) { visit(stored, !invocation.bundle.empty()); });
}

// Empty if none is installed.
Compiler compiler_for(const Runtime& runtime, const Invocation& invocation, Backend backend) try {
  const bool is_native = invocation.arch.empty() || invocation.arch == "native";
  return find_compiler(backend, runtime.settings(),
                       is_native ? device_named(invocation.device).facts().driver_major : 0);
} catch (const Error&) {
  return {};
}

Subject subject_of_call(Runtime& runtime, const Invocation& invocation) {
  Operator& op = runtime.open(invocation.key, invocation.overrides());
  const Destination destination = invocation.destination_for(op);
  const Compiler compiler = compiler_for(runtime, invocation, destination.target.backend);
  const bool any_will_do =
      compiler.libraries.empty() || !invocation.bundle.empty() || !runtime.settings().may_compile();
  const auto serving_keys = [&](const KernelRequest& request) {
    std::vector<Digest> keys;
    for (const auto& [target, key] : request.compatible_keys()) {
      if (any_will_do || target.processor == request.unit.target.processor) keys.push_back(key);
    }
    return keys;
  };
  const auto is_stored = [&](const KernelRequest& request, const Digest& key) {
    const auto serves = [&](const std::optional<Entry>& entry) {
      return entry && changed_header_in(request, entry->metadata).empty();
    };
    const auto is_cached = [&](const DiskCache& cache) {
      return serves(cache.find(key, any_will_do ? std::nullopt : std::optional(compiler.identity)));
    };
    try {
      return std::ranges::any_of(runtime.store().bundles(),
                                 [&](const Bundle& bundle) { return serves(bundle.find(key)); }) ||
             (invocation.bundle.empty() && std::ranges::any_of(runtime.store().caches(), is_cached));
    } catch (const Error&) {
      return false;  // The damage is reported if it is in the entry that is explained.
    }
  };
  const CoveredSizes sizes(op, invocation, [&](const KernelRequest& request) {
    return std::ranges::any_of(serving_keys(request),
                               [&](const Digest& key) { return is_stored(request, key); });
  });
  const KernelRequest request = op.request(PlaceholderCall(op.module(), sizes.call).args(), destination);
  Report metadata = Report::parse(entry_metadata(request, compiler, {}));
  if (!compiler.libraries.empty())
    metadata["compiler"]["version"] = "at " + compiler.libraries.front().native();
  Subject subject{request.key.hex(), metadata, "", any_will_do};
  subject.request.emplace(request);
  for (const Digest& key : serving_keys(request)) subject.serving_keys.insert(key.hex());
  if (!sizes.covered.empty() || !sizes.missing.empty())
    subject.sizes = {{"covered", sizes.covered.describe()}, {"missing", sizes.missing.describe()}};
  return subject;
}

Subject subject_of(Runtime& runtime, const Invocation& invocation) {
  const bool is_key =
      invocation.key.find_first_not_of("0123456789abcdef-") == std::string::npos &&
      std::ranges::count(runtime.modules().survey().modules, invocation.key, &Module::name) == 0;
  if (!is_key) return subject_of_call(runtime, invocation);
  if (!invocation.settings.empty() || !invocation.overrides().empty() || !invocation.arch.empty() ||
      !invocation.device.empty())
    fail(KILN_INVALID_ARGUMENT,
         "--set, --variant, --param, --arch and --device describe a call; name its module");
  std::optional<Stored> stored;
  if (!invocation.key.empty()) {
    stored = stored_with_key(runtime, invocation);
  } else {
    for_each_stored(runtime, invocation, {}, [&](const Stored& each) {
      if (!stored || each.file.last_used > stored->file.last_used) stored = each;
    });
  }
  if (!stored) fail(KILN_NOT_FOUND, "there are no entries to explain; name a module");
  return {stored->key, stored->metadata(), stored->file.path};
}

// The user's own text, between the prelude and the checks.
std::vector<std::string> source_lines(const Report& metadata) {
  const std::string source = metadata.value("source", "");
  const std::size_t begin = source.find('\n', source.find("\n#line 1 ") + 1) + 1;
  std::vector<std::string> lines(1);
  for (const char c : source.substr(begin, source.rfind("\n#line 1 ") - begin)) {
    c == '\n' ? void(lines.emplace_back()) : lines.back().push_back(c);
  }
  return lines;
}

class Comparison {
 public:
  Comparison(const Subject& subject, const std::string& other_key, Report other)
      : wanted_(subject.metadata), found_(std::move(other)) {
    for (const char* field : {"target", "variant"}) note(field, "", wanted_[field], found_[field]);
    compare_members("parameter", "constants", false);
    const auto [wanted_line, found_line] = std::ranges::mismatch(wanted_source_, found_source_);
    if (wanted_source_ != found_source_) {
      note("source", fmt::format("line {}", wanted_line - wanted_source_.begin() + 1),
           wanted_line != wanted_source_.end() ? Report(*wanted_line) : Report(),
           found_line != found_source_.end() ? Report(*found_line) : Report());
    }
    // Another back end has another compiler, and its own options and library headers.
    const bool same_backend = backend_of(wanted_) == backend_of(found_);
    compare_members("header", "headers", !same_backend);
    if (same_backend) compare_options();
    if (same_backend && !subject.any_compiler_will_do &&
        wanted_["compiler"]["identity"] != found_["compiler"]["identity"])
      note("compiler", "", plain_text(wanted_["compiler"]), plain_text(found_["compiler"]));
    if (differences.empty() && subject.key != other_key)
      note("config", "`entry`, `pass` or `source`", "changed", nullptr);
  }

  Report differences = Report::array();

 private:
  static Backend backend_of(const Report& metadata) {
    return Target::parse(metadata.value("target", "")).backend;
  }

  void note(const char* kind, const std::string& name, const Report& wanted, const Report& found) {
    if (wanted != found)
      differences.push_back({{"kind", kind}, {"name", name}, {"wanted", wanted}, {"found", found}});
  }

  void compare_members(const char* kind, const char* field, bool skip_library) {
    std::set<std::string> names;
    for (Report* side : {&wanted_, &found_}) {
      for (const auto& member : (*side)[field].items()) names.insert(member.key());
    }
    for (const std::string& name : names) {
      if (!skip_library || !name.starts_with("kiln/"))
        note(kind, name, wanted_[field].value(name, Report()), found_[field].value(name, Report()));
    }
  }

  void compare_options() {
    for (Report* side : {&wanted_, &found_}) {
      Report by_name = Report::object();
      for (const std::string flag : (*side)["options"]) {
        const std::size_t equals = flag.find('=');
        if (!flag.ends_with('=' + side->value("target", "")))
          by_name[flag.substr(0, equals)] = equals != std::string::npos ? flag.substr(equals + 1) : "on";
      }
      (*side)["options"] = by_name;
    }
    compare_members("option", "options", false);
  }

  Report wanted_;
  Report found_;
  std::vector<std::string> wanted_source_ = source_lines(wanted_);
  std::vector<std::string> found_source_ = source_lines(found_);
};

void print_reasons(const Report& report) {
  fmt::print("{}: {} for {} has the key {}.\n", report["hit"] ? "Hit" : "Miss", plain_text(report["module"]),
             plain_text(report["target"]), plain_text(report["key"]));
  for (const char* side : {"covered", "missing"}) {
    if (report.contains("sizes") && !plain_text(report["sizes"][side]).empty())
      fmt::print("Sizes that are {}: {}\n", side, plain_text(report["sizes"][side]));
  }
  if (report.contains("damaged")) fmt::print("{}\n", plain_text(report["damaged"]));
  if (report["hit"]) {
    fmt::print("It is in {}\n", plain_text(report["path"]));
  } else if (report["nearest"].is_null()) {
    fmt::print("No other entry is of that module: it was never compiled here, or was removed.\n");
  } else {
    fmt::print("The nearest other entry is {}, which differs so:\n\n", plain_text(report["nearest"]));
    print_table(report["differences"], {"kind", "name", "wanted", "found"});
  }
}

}  // namespace

// Of entries that differ equally, the most recently used is the likeliest to have been this kernel before a
// change.
int run_cache_why(Runtime& runtime, const Invocation& invocation) {
  const Subject subject = subject_of(runtime, invocation);
  Report report{{"key", subject.key},
                {"module", subject.metadata["module"]},
                {"target", subject.metadata["target"]},
                {"hit", false},
                {"nearest", nullptr},
                {"differences", Report::array()}};
  if (!subject.sizes.is_null()) report["sizes"] = subject.sizes;
  std::pair least(SIZE_MAX, 0.0);
  for_each_in_reach(runtime, invocation, [&](const Stored& stored, bool is_bundled) {
    const Report summary = summary_or_problem(stored);
    if (stored.key == subject.key && summary.contains("problem")) report["damaged"] = summary["problem"];
    const bool is_the_subject = stored.key == subject.key && stored.file.path == subject.stored_at;
    if (report["hit"] || is_the_subject || summary.value("module", "") != report.value("module", "")) return;
    Report differences = Comparison(subject, stored.key, stored.metadata()).differences;
    const std::string header = subject.serving_keys.contains(stored.key)
                                   ? changed_header_in(*subject.request, stored.metadata().dump())
                                   : "";
    if (!header.empty())
      differences.push_back(
          {{"kind", "header"}, {"name", header}, {"wanted", "changed"}, {"found", nullptr}});
    const bool same_compiler =
        std::ranges::none_of(differences, [](const Report& each) { return each["kind"] == "compiler"; });
    if (subject.serving_keys.contains(stored.key) && header.empty() && (same_compiler || is_bundled)) {
      report.update({{"hit", true},
                     {"path", stored.file.path},
                     {"nearest", stored.key},
                     {"differences", Report::array()}});
    } else if (const std::pair distance(differences.size() - (header.empty() ? 0 : 1),
                                        -stored.file.last_used);
               distance < least) {
      least = distance;
      report.update({{"nearest", stored.key}, {"differences", differences}});
    }
  });
  invocation.json ? print_json(report) : print_reasons(report);
  return 0;
}

}  // namespace kiln::core
