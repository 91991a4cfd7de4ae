#include "tests/stand_in/nccl.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/vendor/nccl_api.hpp"
#include "tests/stand_in/machine.hpp"

// NOLINTBEGIN(readability-identifier-naming): the vendors' names
extern "C" int cuGetProcAddress_v2(const char*, void**, int, unsigned long long, int*);
extern "C" int hipGetDevice(int*);
// NOLINTEND(readability-identifier-naming)

namespace kiln::core::nccl {
namespace {

using test::stand_in::give;

constexpr Result kInvalidUsage = 5;

struct Operation {
  std::string name;
  const void* from;
  void* to;
  std::size_t count;
  int peer = -1;
};
using Operations = std::vector<Operation>;

// The groups that each rank has ended, and that are not carried out yet.
using Team = std::vector<std::deque<Operations>>;

struct Member {
  Team& team;
  int rank;
  int device;
  bool is_in_progress = true;  // until it is seen not to be
};

std::mutex mutex;
std::map<UniqueId, Team> teams;
std::list<Member> members;
thread_local Member* grouped = nullptr;
thread_local std::optional<Operations> group;
thread_local std::vector<std::string> calls;

Member& member(Comm comm) { return *static_cast<Member*>(comm); }

int current_device() {
  int (*context_device)(int*) = nullptr;
  cuGetProcAddress_v2("cuCtxGetDevice", reinterpret_cast<void**>(&context_device), 2000, 0, nullptr);
  int device = 0;
  if (context_device(&device) != 0) hipGetDevice(&device);
  return device;
}

// The n-th receive from a rank takes its n-th send to this one.
void receive(std::vector<Operations>& all, int rank, const Operation& wanted) {
  for (Operation& sent : all.at(wanted.peer)) {
    if (sent.name != "send" || sent.peer != rank) continue;
    if (sent.count != wanted.count) break;
    std::memcpy(wanted.to, sent.from, sent.count);
    sent.peer = -1;
    return;
  }
  std::abort();
}

std::string result_of(const std::vector<Operations>& all, int rank, std::size_t index) {
  const Operation& own = all[rank][index];
  std::string gathered;
  std::vector<float> sums(own.count);
  for (const Operations& of_peer : all) {
    const Operation& theirs = of_peer.at(index);
    if (theirs.name != own.name || theirs.count != own.count) std::abort();
    if (own.name == "all_gather") {
      gathered.append(static_cast<const char*>(theirs.from), own.count);
      continue;
    }
    const float* terms =
        static_cast<const float*>(theirs.from) + (own.name == "all_reduce" ? 0 : rank * own.count);
    for (std::size_t i = 0; i < own.count; ++i) sums[i] += terms[i];
  }
  return own.name == "all_gather" ? gathered
                                  : std::string(reinterpret_cast<char*>(sums.data()), 4 * own.count);
}

void carry_out(Team& team) {
  std::vector<Operations> all;
  for (std::deque<Operations>& ended : team) all.push_back(ended.front()), ended.pop_front();
  std::vector<std::pair<void*, std::string>> results;
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    for (std::size_t i = 0; i < all[rank].size(); ++i) {
      const Operation& each = all[rank][i];
      if (each.name == "receive")
        receive(all, rank, each);
      else if (each.name != "send")
        results.emplace_back(each.to, result_of(all, rank, i));
    }
  }
  for (const auto& [to, bytes] : results) bytes.copy(static_cast<char*>(to), bytes.size());
}

Result post(Member& poster, Operations operations) {
  const std::scoped_lock lock(mutex);
  poster.is_in_progress = true;
  poster.team[poster.rank].push_back(std::move(operations));
  if (std::ranges::none_of(poster.team, &std::deque<Operations>::empty)) carry_out(poster.team);
  return kInProgress;
}

Result add(Comm comm, StreamHandle stream, int type, Operation operation) {
  if (!group || member(comm).is_in_progress || member(comm).device != current_device()) return kInvalidUsage;
  const std::map<int, std::string> types{{kU8, "u8"}, {kF16, "f16"}, {kF32, "f32"}, {kBf16, "bf16"}};
  calls.push_back(operation.name + ' ' + std::to_string(operation.count) + ' ' + types.at(type) +
                  (operation.peer >= 0 ? " with " + std::to_string(operation.peer) : "") +
                  (stream != nullptr ? "" : " on default"));
  grouped = &member(comm);
  if (type == kU8 || type == kF32) group->push_back(std::move(operation));
  return kSuccess;
}

Result note(const char* call) {
  calls.emplace_back(call);
  return kSuccess;
}

Api implement() {
  Api api;
  api.error_string = [](Result) { return "invalid usage"; };
  api.last_error = [](Comm) { return "the stand-in refused"; };
  api.unique_id = [](UniqueId* id) {
    const std::scoped_lock lock(mutex);
    *id = {static_cast<char>(teams.size())};
    teams[*id];
    return kSuccess;
  };
  api.join = [](Comm* comm, int world, UniqueId id, int rank, Config* config) {
    calls.push_back("join as " + std::to_string(rank) + " of " + std::to_string(world) + " on GPU " +
                    std::to_string(current_device()) + (config->blocking != 0 ? ", blocking" : ""));
    {
      const std::scoped_lock lock(mutex);
      teams.at(id).resize(world);
      *comm = &members.emplace_back(Member{teams.at(id), rank, current_device()});
    }
    return post(member(*comm), {});
  };
  api.finalize = [](Comm comm) { return note("finalize"), post(member(comm), {}); };
  api.destroy = [](Comm comm) { return member(comm).is_in_progress ? kInvalidUsage : note("destroy"); };
  api.abort = [](Comm) { return test::stand_in::streams_are_stuck = false, kSuccess; };
  api.state = [](Comm comm, Result* state) {
    const std::scoped_lock lock(mutex);
    member(comm).is_in_progress = !member(comm).team[member(comm).rank].empty();
    return give(state, member(comm).is_in_progress ? kInProgress : kSuccess);
  };
  api.world_size = [](Comm comm, int* world) {
    return give(world, static_cast<int>(member(comm).team.size()));
  };
  api.rank = [](Comm comm, int* rank) { return give(rank, member(comm).rank); };
  api.device = [](Comm comm, int* device) { return give(device, member(comm).device); };
  api.start_group = [] { return group.emplace(), kSuccess; };
  api.end_group = [] {
    const Operations operations = std::exchange(group, std::nullopt).value_or(Operations());
    return grouped == nullptr ? kSuccess : (note("end"), post(*std::exchange(grouped, nullptr), operations));
  };
  api.all_reduce = [](const void* from, void* to, std::size_t count, int type, int op, Comm comm,
                      StreamHandle stream) {
    return op == kSum ? add(comm, stream, type, {"all_reduce", from, to, count}) : kInvalidUsage;
  };
  api.reduce_scatter = [](const void* from, void* to, std::size_t count, int type, int op, Comm comm,
                          StreamHandle stream) {
    return op == kSum ? add(comm, stream, type, {"reduce_scatter", from, to, count}) : kInvalidUsage;
  };
  api.all_gather = [](const void* from, void* to, std::size_t count, int type, Comm comm,
                      StreamHandle stream) {
    return add(comm, stream, type, {"all_gather", from, to, count});
  };
  api.send = [](const void* from, std::size_t count, int type, int peer, Comm comm, StreamHandle stream) {
    return add(comm, stream, type, {"send", from, nullptr, count, peer});
  };
  api.receive = [](void* to, std::size_t count, int type, int peer, Comm comm, StreamHandle stream) {
    return add(comm, stream, type, {"receive", nullptr, to, count, peer});
  };
  return api;
}

}  // namespace

KILN_NCCL_FUNCTIONS(KILN_EXPORT_MEMBER)

}  // namespace kiln::core::nccl

std::vector<std::string>* kiln::test::nccl_calls() { return &kiln::core::nccl::calls; }
