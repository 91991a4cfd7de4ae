#include "tools/cli/invocation.hpp"
#include "runtime/base/cores.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/outputs.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"
#include "runtime/base/warn.hpp"
#include "runtime/deploy/workload.hpp"
#include "runtime/dispatch/problem.hpp"

namespace kiln::core {

Assignments Invocation::assignments() const { return split_pairs("--set", settings); }

Overrides Invocation::overrides() const {
  Overrides overrides{variant, {}};
  const std::string all = join(params, " ");
  overrides.read_params(all);
  split_pairs("--param", split(all, ' '));
  return overrides;
}

// Schedulers count from 0 and people from 1, so N/N is 0/N.
Shard Invocation::shard() const {
  if (shard_text.empty()) return {};
  const std::size_t slash = shard_text.find('/');
  const auto index = parse_number<std::size_t>(shard_text.substr(0, slash));
  const auto count =
      slash != std::string::npos ? parse_number<std::size_t>(shard_text.substr(slash + 1)) : std::nullopt;
  if (!index || !count || *count == 0 || *index > *count)
    fail(KILN_INVALID_ARGUMENT, "--shard is '{}'; give I/N, with I from 0 to N-1, or from 1 to N",
         shard_text);
  return {*index % *count, *count};
}

unsigned Invocation::compiles_at_once() const { return jobs != 0 ? jobs : cores(); }

double Invocation::timeout_seconds() const {
  if (timeout.empty()) return 0;
  const double seconds = parse_seconds(timeout, "--timeout");
  if (seconds == 0) fail(KILN_INVALID_ARGUMENT, "--timeout must be more than 0");
  return seconds;
}

Destination Invocation::destination_named(const std::string& name) const {
  if (!name.empty() && name != "native") return {Target::parse(name)};
  return Destination::of(device_named(device).facts());
}

std::vector<Target> Invocation::targets() const { return targets_named(archs, device); }

CallSet Invocation::calls() const { return {modules, traces, assignments(), overrides(), generic}; }

Assignments Invocation::first_case_of(const Module& of) const { return cases_of(of, assignments()).front(); }

Destination Invocation::destination_for(const Operator& op) const {
  const Destination named = destination_named(arch);
  return named.multiprocessors != 0 ? named : op.destinations_for(named.target).front();
}

void Invocation::report_failure(const std::string& message) const {
  warn("{}", message);
  if (on_failure) on_failure(message);
}

void Invocation::protect(const std::vector<std::string>& paths) const {
  std::error_code missing;
  const auto resolved = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(path), missing);
  };
  for (const std::string& path : paths) {
    for (const std::string& written : {output, report}) {
      if (path.empty() || written.empty()) continue;
      if (fs::equivalent(path, written, missing) ||
          (!resolved(path).empty() && resolved(path) == resolved(written)))
        fail(KILN_INVALID_ARGUMENT, "the output is the input {}, which would be lost; name another", path);
    }
  }
}

void Invocation::check_report() const {
  if (report.empty()) return;
  check_writable(report);
  check_replaces_only(report, "a report", [](std::string_view start) {
    return lower_case(start).starts_with("<!doctype html>");
  });
}

void Invocation::warn_of_layouts(const Module& of) const {
  for (const auto& [name, text] : assignments()) {
    if (name.starts_with("alignment(") || find_named(of.strides, name) != nullptr)
      warn("{} is ignored: this command's tensors are packed and aligned", name);
  }
}

int exit_status_for(const Error& error) {
  const kiln_status status = error.status();
  const bool is_bad_input =
      status == KILN_INVALID_ARGUMENT || status == KILN_NOT_FOUND || status == KILN_INVALID_CONFIG;
  return is_bad_input ? kExitBadInput : kExitFailed;
}

}  // namespace kiln::core
