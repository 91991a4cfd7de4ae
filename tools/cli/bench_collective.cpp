// kiln bench all_reduce, and the other modules that take several ranks.
#include <cstdlib>
#include <set>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/measure/timing.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"
#include "tools/common/time_collectives.hpp"

namespace kiln::core {
namespace {

// The ranks are dealt out to the devices named, or else to all of the default one's back end.
std::vector<Device*> devices_of_ranks(const Invocation& invocation) {
  std::vector<Device*> devices;
  for (const std::string& name : split(invocation.device, ','))
    devices.push_back(&device_named(trimmed(name)));
  if (devices.empty()) {
    Device& first = device_named("");
    const auto backend = std::ranges::find(backends(), first.facts().target.backend, &BackendEntry::backend);
    devices = is_cpu(first) ? std::vector{&first} : backend->discover().devices;
  }
  std::vector<Device*> of_ranks(invocation.ranks > 0 ? invocation.ranks
                                                     : std::max<std::size_t>(devices.size(), 2));
  for (std::size_t rank = 0; rank < of_ranks.size(); ++rank) of_ranks[rank] = devices[rank % devices.size()];
  return of_ranks;
}

std::int64_t extent_set(const Assignments& settings, std::string_view name, std::int64_t fallback) {
  const std::string* text = assigned(settings, name);
  if (text == nullptr) return fallback;
  const std::int32_t extent = parse_number<std::int32_t>(*text).value_or(0);
  if (extent < 1 || extent > 1 << 28)
    fail(KILN_INVALID_ARGUMENT, "{} is '{}'; give from 1 to 2^28", name, *text);
  return extent;
}

CollectiveBench bench_for(const Invocation& invocation) {
  const Assignments settings = invocation.assignments();
  const bool sets_more = std::ranges::any_of(
      settings, [](const auto& each) { return each.first != "T" && each.first != "M" && each.first != "N"; });
  if (sets_more || !invocation.overrides().empty() || !invocation.report.empty())
    fail(KILN_INVALID_ARGUMENT, "for a collective, only T, M and N can be set, and there is no --report");
  const bool is_fused = invocation.module == "all_reduce_rmsnorm";
  const std::string* type = assigned(settings, "T");
  CollectiveBench bench{invocation.module,
                        devices_of_ranks(invocation),
                        dtype_named(type != nullptr ? *type : "bf16"),
                        {},
                        extent_set(settings, "N", is_fused ? 7168 : 2048)};
  const std::int64_t most_rows = is_cpu(*bench.devices.front()) ? 16 : is_fused ? 128 : 65536;
  for (std::int64_t rows = 1; rows <= most_rows; rows *= 2) bench.row_counts.push_back(rows);
  if (const std::int64_t rows = extent_set(settings, "M", 0); rows > 0) bench.row_counts = {rows};
  return bench;
}

std::vector<double> column(const CollectiveTimes& times, const std::string& route) {
  const auto place = std::ranges::find(times.routes, route);
  std::vector<double> seconds;
  for (const CollectiveTimes::Row& row : times.rows) {
    if (place != times.routes.end()) seconds.push_back(row.seconds[place - times.routes.begin()]);
  }
  return seconds;
}

Report thresholds_from(const CollectiveTimes& times) {
  Report thresholds = Report::object();
  const std::vector<double> one = column(times, "one_shot"), two = column(times, "two_shot"),
                            nccl = column(times, "nccl");
  if (one.size() < 2) return thresholds;
  std::vector<std::int64_t> sizes;
  std::vector<double> peer;
  for (std::size_t i = 0; i < one.size(); ++i) {
    sizes.push_back(times.rows[i].bytes);
    peer.push_back(std::min(one[i], two[i]));
  }
  thresholds["KILN_ONE_SHOT_MAX"] = best_threshold(sizes, one, two);
  if (!nccl.empty()) thresholds["KILN_PEER_MAX"] = best_threshold(sizes, peer, nccl);
  return thresholds;
}

Report rows_from(const CollectiveBench& bench, const CollectiveTimes& times) {
  Report rows = Report::array();
  for (std::size_t i = 0; const auto& [bytes, seconds] : times.rows) {
    Report& row = rows.emplace_back(Report{{"M", bench.row_counts[i++]}, {"bytes", bytes}});
    for (std::size_t route = 0; route < seconds.size(); ++route)
      row[times.routes[route] + "_us"] = 1e6 * seconds[route];
    if (times.routes.back() == "apart") row["speed_up"] = seconds[1] / seconds[0];
    if (times.routes.back() == "nccl" && seconds.size() > 1)
      row["over_nccl"] = seconds.back() / std::min(seconds[0], seconds[seconds.size() > 2 ? 1 : 0]);
  }
  return rows;
}

}  // namespace

int run_bench_collective(Runtime& runtime, const Invocation& invocation) {
  // Streams that share one of the GPU's queues would wait for each other. The drivers read these as they
  // start.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  ::setenv("GPU_MAX_HW_QUEUES", "16", 0);
  const CollectiveBench bench = bench_for(invocation);
  const CollectiveTimes times = bench.run(runtime);
  const bool is_simulated =
      std::set(bench.devices.begin(), bench.devices.end()).size() < bench.devices.size();
  const Report rows = rows_from(bench, times), thresholds = thresholds_from(times);
  const DeviceFacts& facts = bench.devices.front()->facts();
  if (invocation.json) {
    print_json({{"module", bench.module},
                {"model", facts.model},
                {"ranks", bench.devices.size()},
                {"simulated", is_simulated},
                {"results", rows},
                {"thresholds", thresholds}});
    return 0;
  }
  fmt::print("{} of {}[M, {}] among {} ranks ({})\n", bench.module, bench.dtype.name, bench.width,
             bench.devices.size(), facts.model);
  std::vector<std::string> columns;
  for (const auto& item : rows.front().items()) columns.push_back(item.key());
  print_table(rows, columns);
  if (!thresholds.empty()) fmt::print("Best here: {}\n", plain_text(thresholds));
  if (!times.why_no_peer_memory.empty()) fmt::print("No peer memory: {}\n", times.why_no_peer_memory);
  if (!times.why_no_nccl.empty()) fmt::print("No NCCL: {}\n", times.why_no_nccl);
  if (is_simulated) fmt::print("Ranks share a device, so this says nothing of the links between GPUs.\n");
  return 0;
}

}  // namespace kiln::core
