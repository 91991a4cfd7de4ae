#include "runtime/ops/collectives/terms.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "kernels/lib/heap_head.h"
#include "runtime/base/settings.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"

namespace kiln::core::collectives {
namespace {

constexpr std::size_t kUsualHeapBytes = std::size_t{32} << 20;
constexpr double kUsualTimeout = 60, kLongestTimeout = 86400;

// One rank's.
struct Proposal {
  std::uint64_t heap_bytes, reserved_bytes, one_shot_max, peer_max, blocks, device_type, has_own_nccl;
  std::uint64_t refuses_nccl, multiprocessors;
  Digest host;
  Digest kind_of_device;
  GpuId gpu;
};

// Machines that were cloned may have one name, and containers on one machine have one boot.
Digest this_host() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return FieldHasher().add(name.data()).add(boot).digest();
}

std::size_t size_setting(const char* variable, const char* option, const char* fallback) {
  return parse_size(resolve(variable, option, fallback).value, variable);
}

Proposal propose(const kiln_comm_options& options, int world) {
  if (!(options.timeout_seconds >= 0) || options.timeout_seconds > kLongestTimeout) {
    fail(KILN_INVALID_ARGUMENT, "timeout_seconds is {}; give up to {}", options.timeout_seconds,
         kLongestTimeout);
  }
  if (options.blocks < 0 || options.blocks > heap_head::kMostBlocks)
    fail(KILN_INVALID_ARGUMENT, "blocks is {}; give up to {}", options.blocks, heap_head::kMostBlocks);
  Device& device = device_with_id(options.device);
  const DeviceFacts& facts = device.facts();
  const int usual_blocks = facts.target.backend == Backend::kCpu ? 4 : 64;
  // With two ranks, one shot moves no more than two would.
  const char* usual_one_shot_max = world <= 2 ? "1024G" : world <= 4 ? "160K" : "80K";
  return {.heap_bytes = options.heap_bytes != 0 ? options.heap_bytes : kUsualHeapBytes,
          .reserved_bytes = options.reserved_bytes,
          .one_shot_max = size_setting("KILN_ONE_SHOT_MAX", options.one_shot_max, usual_one_shot_max),
          .peer_max = size_setting("KILN_PEER_MAX", options.peer_max, "64M"),
          .blocks = static_cast<std::uint64_t>(options.blocks != 0 ? options.blocks : usual_blocks),
          .device_type = static_cast<std::uint64_t>(facts.id.type),
          .has_own_nccl = options.nccl_comm != nullptr,
          .refuses_nccl = nccl_setting(options) == "off",
          .multiprocessors = static_cast<std::uint64_t>(facts.multiprocessors),
          .host = this_host(),
          .kind_of_device = Digest::of(fmt::format("{} {}", facts.target.processor, facts.target.wave_size)),
          .gpu = device.peer_memory().gpu_id()};
}

template <class Member>
auto first_to_differ(const std::vector<Proposal>& all, Member member) {
  return std::ranges::find_if(all, [&](const Proposal& each) { return each.*member != all.front().*member; });
}

void check_agreement(const std::vector<Proposal>& all) {
  constexpr std::array kShared{std::pair{"the type of device", &Proposal::device_type},
                               std::pair{"heap_bytes", &Proposal::heap_bytes},
                               std::pair{"reserved_bytes", &Proposal::reserved_bytes},
                               std::pair{"blocks", &Proposal::blocks},
                               std::pair{"KILN_ONE_SHOT_MAX", &Proposal::one_shot_max},
                               std::pair{"KILN_PEER_MAX", &Proposal::peer_max},
                               std::pair{"whether they bring an NCCL communicator", &Proposal::has_own_nccl},
                               std::pair{"whether KILN_NCCL is off", &Proposal::refuses_nccl}};
  for (const auto& [name, member] : kShared) {
    if (const auto other = first_to_differ(all, member); other != all.end()) {
      fail(KILN_INVALID_ARGUMENT, "the ranks disagree on {}: rank 0 has {}, and rank {} has {}", name,
           all.front().*member, other - all.begin(), (*other).*member);
    }
  }
}

std::string why_not_peers(const std::vector<Proposal>& all) {
  if (first_to_differ(all, &Proposal::host) != all.end()) return "the ranks are on several hosts";
  if (all.size() > heap_head::kMostRanks)
    return fmt::format("it serves at most {} ranks", heap_head::kMostRanks);
  if (first_to_differ(all, &Proposal::kind_of_device) != all.end()) return "the ranks have unlike devices";
  return {};
}

}  // namespace

double timeout_of(const kiln_comm_options& options) {
  return options.timeout_seconds > 0 ? options.timeout_seconds : kUsualTimeout;
}

std::string nccl_setting(const kiln_comm_options& options) {
  const std::string value = resolve("KILN_NCCL", options.nccl, "").value;
  return lower_case(trimmed(value)) == "off" ? "off" : value;
}

Terms::Terms(const Rendezvous& rendezvous, const kiln_comm_options& options) {
  Proposal mine{};
  rendezvous.together([&] { mine = propose(options, rendezvous.world); });
  const std::vector<Proposal> all = rendezvous.gather(mine);
  check_agreement(all);
  heap_bytes = mine.heap_bytes, reserved_bytes = mine.reserved_bytes;
  one_shot_max = mine.one_shot_max, peer_max = mine.peer_max;
  blocks = static_cast<int>(mine.blocks);
  why_no_peer_memory = why_not_peers(all);

  std::map<std::pair<Digest, GpuId>, int> tenants;
  for (const Proposal& each : all) {
    if (each.device_type == KILN_DEVICE_CPU) continue;
    const int count = ++tenants[{each.host, each.gpu}];
    blocks = std::clamp(static_cast<int>(each.multiprocessors) / count, 1, blocks);
    if (count > 1) why_no_nccl = "it takes only one rank on each GPU";
  }
  if (mine.refuses_nccl != 0) why_no_nccl = "KILN_NCCL is off";
}

}  // namespace kiln::core::collectives
