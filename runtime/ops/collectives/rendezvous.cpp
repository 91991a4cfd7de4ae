#include "runtime/ops/collectives/rendezvous.hpp"

#include <algorithm>

#include "kiln/collectives.h"

namespace kiln::core::collectives {
namespace {

// Raise it with any change to a later message, to the heap's layout, or to how kernels use the heap.
constexpr int kProtocol = 2;

// The first message. It never changes, so that any two releases can tell that they differ.
struct Greeting {
  Text<56> release;
  std::int32_t rank;
  std::int32_t world;
};
static_assert(sizeof(Greeting) == 64);

struct Outcome {
  std::int32_t status;
  Text<508> message;
};

void check_greetings(const std::vector<Greeting>& greetings) {
  const Greeting& first = greetings.front();
  for (int place = 0; const Greeting& greeting : greetings) {
    if (greeting.release.view() != first.release.view()) {
      fail(KILN_INVALID_ARGUMENT, "the ranks disagree on the version: rank 0 has '{}', and rank {} has '{}'",
           first.release.view(), place, greeting.release.view());
    }
    if (greeting.world != first.world) {
      fail(KILN_INVALID_ARGUMENT, "the ranks disagree on the world size: rank 0 says {}, and rank {} says {}",
           first.world, place, greeting.world);
    }
    if (greeting.rank != place) {
      fail(KILN_INVALID_ARGUMENT, "the all-gather has in place {} one that says it is rank {}", place,
           greeting.rank);
    }
    ++place;
  }
  if (std::ssize(greetings) != first.world) {
    fail(KILN_INVALID_ARGUMENT, "the world size is given as {}, but the all-gather joins {} ranks",
         first.world, greetings.size());
  }
}

}  // namespace

Rendezvous::Rendezvous(int rank, int world, AllGather all_gather)
    : rank(rank), world(world), all_gather_(std::move(all_gather)) {
  const Greeting mine{Text<56>(fmt::format("Kiln {}, protocol {}", KILN_VERSION, kProtocol)), rank, world};
  std::vector<Greeting> greetings(KILN_MAX_WORLD_SIZE);
  all_gather_(&mine, greetings.data(), sizeof(mine));
  while (!greetings.empty() && greetings.back().release.view().empty()) greetings.pop_back();
  if (greetings.empty()) fail(KILN_INVALID_ARGUMENT, "the all-gather callback gathered nothing");
  check_greetings(greetings);
}

std::optional<Error> Rendezvous::attempt(const std::function<void()>& step) const {
  std::optional<Error> own;
  try {
    step();
  } catch (const Error& error) {
    own = error;
  } catch (const std::exception& error) {
    own.emplace(KILN_INTERNAL_ERROR, error.what());
  }
  const std::vector<Outcome> outcomes =
      gather(own ? Outcome{own->status(), Text<508>(own->what())} : Outcome{});
  const auto failed =
      std::ranges::find_if(outcomes, [](const Outcome& each) { return each.status != KILN_OK; });
  if (failed == outcomes.end()) return std::nullopt;
  const auto culprit = failed - outcomes.begin();
  return Error(
      static_cast<kiln_status>(failed->status),
      fmt::format("on rank {}: {}", culprit, own && culprit == rank ? own->what() : failed->message.view()));
}

}  // namespace kiln::core::collectives
