#include "runtime/dispatch/fresh_seed.hpp"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

// 0 until the first draw, and again in a forked child, which would otherwise repeat its parent's seeds. Each
// thread has its own, since an atomic addition would be a noticeable part of a warm call.
thread_local std::uint64_t state = 0;
[[maybe_unused]] const int kForgetsInChildren = ::pthread_atfork(nullptr, nullptr, [] { state = 0; });

[[gnu::noinline]] std::uint64_t read_entropy() {
  std::uint64_t entropy = 0;
  if (::getentropy(&entropy, sizeof(entropy)) != 0)
    fail(KILN_UNAVAILABLE, "the system gave no random seed ({}); pass one", describe_errno(errno));
  return entropy;
}

}  // namespace

// SplitMix64 (Steele et al., "Fast splittable pseudorandom number generators").
std::uint64_t draw_seed() {
  std::uint64_t bits = state != 0 ? state : read_entropy();
  state = bits + 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

void refuse_capture_without(std::string_view seed) {
  fail(KILN_INVALID_ARGUMENT,
       "a captured graph would draw the same noise at each replay; pass '{}' as a tensor, and change it on "
       "the device between replays",
       seed);
}

}  // namespace kiln::core
