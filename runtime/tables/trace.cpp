#include "runtime/tables/trace.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "runtime/base/file_lock.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

constexpr std::int64_t kTraceVersion = 1;
constexpr std::string_view kLineStart = R"({"kiln_trace":)";
constexpr JsonLimits kLimits{.depth = 4, .values = 2048};

// Names are identifiers and values are numbers or identifiers, so nothing needs escaping.
template <class Pairs>
std::string json_object(
    const Pairs& pairs,
    fmt::format_string<const std::string&, const typename Pairs::value_type::second_type&> member) {
  std::vector<std::string> members;
  members.reserve(pairs.size());
  for (const auto& [name, value] : pairs) members.push_back(fmt::format(member, name, value));
  return '{' + join(members, ",") + '}';
}

bool could_begin_line(std::string_view text) {
  return text.starts_with(kLineStart) || kLineStart.starts_with(text);
}

TracedCall parse_line(std::string_view text) {
  if (text.size() > kMaxTraceLineBytes)
    fail(KILN_INVALID_ARGUMENT, "the limit is {} bytes a line", kMaxTraceLineBytes);
  if (text.find("kiln_trace") == std::string_view::npos)
    fail(KILN_INVALID_ARGUMENT, "this is not a line of a Kiln trace");
  const Json line = Json::parse(text, kLimits);
  if (const std::int64_t version = line.at("kiln_trace").integer(); version != kTraceVersion) {
    fail(KILN_INVALID_ARGUMENT, "the trace has format version {}, and this Kiln reads {}", version,
         kTraceVersion);
  }
  line.allow_keys({"kiln_trace", "module", "variant", "params", "call"});
  TracedCall traced{line.at("module").string(), {}, {}};
  if (const Json* variant = line.find("variant")) traced.overrides.variant = variant->string();
  for (const Json& param : line.members_at("params")) traced.overrides.params[param.key()] = param.integer();
  for (const Json& fact : line.at("call").members()) traced.call.emplace_back(fact.key(), fact.scalar_text());
  return traced;
}

bool is_cut_short(std::string_view line) {
  return line.size() <= kMaxTraceLineBytes && could_begin_line(line) &&
         std::ranges::count(line, '{') > std::ranges::count(line, '}');
}

// A config's first line may be a lone brace, just as a torn one of a trace is.
bool is_a_trace(const std::vector<std::string>& lines) {
  const auto telling = std::ranges::find_if(
      lines, [](const std::string& line) { return !kLineStart.starts_with(trimmed(line)); });
  return telling == lines.end() || telling->find("\"kiln_trace\"") != std::string::npos;
}

bool is_poor_alignment(const Assignments::value_type& fact) {
  return fact.first.starts_with("alignment(") && parse_number<std::int64_t>(fact.second) != kFullAlignment;
}

// Of the facts from `first` on.
Assignments fully_aligned(Assignments call, std::size_t first) {
  for (auto& fact : std::span(call).subspan(first)) {
    if (is_poor_alignment(fact)) fact.second = std::to_string(kFullAlignment);
  }
  return call;
}

}  // namespace

std::string trace_line(const TracedCall& traced) {
  return fmt::format(R"({}{},"module":"{}","variant":"{}","params":{},"call":{}}})", kLineStart,
                     kTraceVersion, traced.module, traced.overrides.variant,
                     json_object(traced.overrides.params, R"("{}":{})"),
                     json_object(traced.call, R"("{}":"{}")"));
}

std::size_t parse_trace(std::string bytes, const std::string& origin,
                        const std::function<void(const TracedCall&)>& visit) {
  std::size_t number = 0;
  std::size_t skipped = 0;
  try {
    const std::string text = decode_text(std::move(bytes));
    for (std::size_t start = 0, end = 0; start < text.size(); start = end + 1) {
      end = std::min(text.find_first_of("\r\n", start), text.size());
      const std::string_view line = trimmed(std::string_view(text).substr(start, end - start));
      end += text.compare(end, 2, "\r\n") == 0 ? 1 : 0;
      ++number;
      if (is_cut_short(line)) {
        ++skipped;
        log(LogLevel::kWarn, fmt::format("{}:{}: this line is cut short, and is skipped", origin, number));
      } else if (!line.empty()) {
        visit(parse_line(line));
      }
    }
  } catch (const Error& error) {
    fail_in(fmt::format("{}:{}", origin, number), error);
  }
  return skipped;
}

std::size_t read_trace(const std::string& path, const std::function<void(const TracedCall&)>& visit) {
  std::optional<std::string> bytes = read_file(path, kMaxTraceBytes);
  if (!bytes) fail(KILN_NOT_FOUND, "there is no trace {}; record one with KILN_RECORD", path);
  return parse_trace(std::move(*bytes), path, visit);
}

// Configs ask only for alignments of at least so much. So where the worst and the best of some mixes select
// the same, all between them do, and most of the mixes need not be tried.
void for_each_alignment(const Assignments& call, const std::function<Selection(const Assignments&)>& visit) {
  const Selection recorded = visit(call);
  std::vector<std::pair<Assignments, Selection>> open{{call, recorded}};
  for (std::size_t i = 0; i < call.size(); ++i) {
    if (!is_poor_alignment(call[i])) continue;
    std::set<std::pair<Selection, Selection>> seen;
    for (auto& [mix, worst] : std::exchange(open, {})) {
      const Selection best = visit(fully_aligned(mix, i));
      if (best == worst || !seen.emplace(worst, best).second) continue;
      open.emplace_back(mix, worst);
      mix[i].second = std::to_string(kFullAlignment);
      open.emplace_back(mix, visit(mix));
    }
  }
}

// Learns the lines that others have added. False if the file ends in the middle of one.
bool TraceWriter::catch_up(const FileDescriptor& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode))
    fail(KILN_IO_ERROR, "it is not a regular file");
  const auto size = static_cast<std::uint64_t>(status.st_size);
  if (size > kMaxTraceBytes - kMaxTraceLineBytes)
    fail(KILN_IO_ERROR, "it has reached the limit of {} bytes", kMaxTraceBytes);
  const std::uint64_t from = size >= bytes_read_ ? bytes_read_ : 0;
  std::string text(size - from, '\0');
  if (::pread(file.get(), text.data(), text.size(), static_cast<off_t>(from)) < 0)
    throw Error(KILN_IO_ERROR, describe_errno(errno));
  const std::vector<std::string> lines = split(text, '\n');
  if (from == 0 && !is_a_trace(lines)) fail(KILN_IO_ERROR, "it holds something other than a trace");
  const std::scoped_lock whole_across_a_fork(known_mutex_);
  if (from == 0) known_lines_.clear();
  for (const std::string& line : lines) known_lines_.insert(Digest::of(trimmed(line)));
  bytes_read_ = from + text.rfind('\n') + 1;
  return bytes_read_ == size;
}

// One write in append mode keeps lines whole by itself, but for NFS. The lock covers that, and avoids
// repeats.
void TraceWriter::write(const std::string& line) {
  std::error_code reported_next;
  fs::create_directories(path_.parent_path(), reported_next);
  const FileLock lock(fs::weakly_canonical(path_, reported_next), 0, FileLock::for_seconds(1));
  if (!lock.file()) throw Error(KILN_IO_ERROR, describe_errno(errno));
  const bool at_line_start = catch_up(lock.file());
  if (known_lines_.contains(Digest::of(line))) return;
  if (::fcntl(lock.file().get(), F_SETFL, O_APPEND) != 0 ||
      !write_all(lock.file(), (at_line_start ? "" : "\n") + line + '\n'))
    throw Error(KILN_IO_ERROR, describe_errno(errno));
}

void TraceWriter::append(const TracedCall& traced) {
  const std::scoped_lock lock(mutex_);
  try {
    write(trace_line(traced));
  } catch (const Error& error) {
    if (!std::exchange(warned_, true))
      log(LogLevel::kWarn,
          fmt::format("cannot record to {}: {}; check KILN_RECORD", path_.native(), error.what()));
  }
}

}  // namespace kiln::core
