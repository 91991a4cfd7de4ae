#include "tests/stand_in/machine.hpp"

#include <elf.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <list>
#include <mutex>
#include <set>
#include <sstream>
#include <utility>

namespace kiln::test::stand_in {
namespace {

using Graph = std::vector<Work>;
using Event = std::optional<std::chrono::steady_clock::time_point>;

constexpr int kGlobal = 0, kRelaxed = 2;
constexpr Result kNotReady = 600;

struct Machine {
  std::mutex mutex;
  std::list<Stream> streams;
  std::set<std::pair<int, int>> peers;
  std::atomic<int> global_captures = 0;
  std::atomic<int> refusals = number_in("STAND_IN_REFUSALS", 0);
};

Machine& machine() {
  static auto* const instance = new Machine;
  return *instance;
}

thread_local int threads_capture_mode = kGlobal;
thread_local int threads_strict_captures = 0;

bool may_allocate() {
  if (threads_capture_mode == kRelaxed) return true;
  return threads_strict_captures == 0 && (threads_capture_mode != kGlobal || machine().global_captures == 0);
}

void count_capture(int mode, int change) {
  if (mode == kGlobal) machine().global_captures += change;
  if (mode != kRelaxed) threads_strict_captures += change;
}

void drain(Stream& stream) {
  for (const Work& work : std::exchange(stream.pending, {})) work();
}

Stream& created(void* stream) { return *static_cast<Stream*>(stream); }

Result begin_capture(void* handle, int mode) {
  Stream& stream = created(handle);
  if (stream.captured) return kBarredInCapture;
  stream.captured.emplace();
  stream.capture_mode = mode;
  count_capture(mode, 1);
  return kOk;
}

Result end_capture(void* handle, void** graph) {
  Stream& stream = created(handle);
  const std::optional<Graph> captured = std::exchange(stream.captured, std::nullopt);
  if (!captured) return kInvalidValue;
  count_capture(stream.capture_mode, -1);
  return give(graph, new Graph(*captured));
}

Result elapsed_milliseconds(float* milliseconds, void* start, void* stop) {
  const Event& first = *static_cast<Event*>(start);
  const Event& second = *static_cast<Event*>(stop);
  return first && second
             ? give(milliseconds, std::chrono::duration<float, std::milli>(*second - *first).count())
             : kNotReady;
}

}  // namespace

TwinFinder find_twin = nullptr;
std::atomic<bool> streams_are_stuck = false;

std::vector<std::string> list_in(const char* variable, const char* fallback) {
  if (std::getenv("STAND_IN_FORBIDDEN") != nullptr) std::abort();
  const char* listed = std::getenv(variable);
  std::istringstream text(listed != nullptr ? listed : fallback);
  std::vector<std::string> items;
  for (std::string item; std::getline(text, item, ',');) items.push_back(item);
  return items;
}

int number_in(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : fallback;
}

std::string_view accept_image(const void* image) {
  if (!may_allocate() || std::memcmp(image, ELFMAG, SELFMAG) != 0 || machine().refusals-- > 0) return {};
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof(header));
  return {static_cast<const char*>(image), header.e_shoff + (header.e_shnum * sizeof(Elf64_Shdr))};
}

bool is_any_capture_under_way() { return machine().global_captures + threads_strict_captures > 0; }

Stream* new_stream(int ordinal, void* context) {
  const std::scoped_lock lock(machine().mutex);
  return &machine().streams.emplace_back(Stream{ordinal, context});
}

Result submit(Stream& stream, Work work) {
  const std::scoped_lock lock(machine().mutex);
  (stream.captured ? *stream.captured : stream.pending).push_back(std::move(work));
  return kOk;
}

Result copy(void* to, const void* from, std::size_t bytes, Stream& stream) {
  return submit(stream, [=] { std::memcpy(to, from, bytes); });
}

Result synchronize(Stream& stream) {
  const std::scoped_lock lock(machine().mutex);
  if (stream.captured) return kBarredInCapture;
  drain(stream);
  return kOk;
}

Result allocate(void** memory, std::size_t bytes) {
  if (!may_allocate()) return kBarredInCapture;
  return ::posix_memalign(memory, 256, bytes) == 0 ? kOk : kOutOfMemory;
}

Result release(void* memory) {
  const std::scoped_lock lock(machine().mutex);
  std::ranges::for_each(machine().streams, drain);
  std::free(memory);
  return kOk;
}

Result query(Stream& stream) { return streams_are_stuck ? kNotReady : synchronize(stream); }

Result can_access_peer(int* can, int ordinal, int peer) {
  return give(can, ordinal != peer ? number_in("STAND_IN_PEER_ACCESS", 1) : 0);
}

Result enable_peer_access(int ordinal, int peer) {
  constexpr Result kAlreadyEnabled = 704;
  if (int can = 0; can_access_peer(&can, ordinal, peer) != kOk || can == 0) return kInvalidValue;
  const std::scoped_lock lock(machine().mutex);
  return machine().peers.emplace(ordinal, peer).second ? kOk : kAlreadyEnabled;
}

GraphCalls graph_calls() {
  return {
      .destroy_stream = [](void* stream) { return synchronize(created(stream)); },
      .exchange_capture_mode = [](int* mode) { return std::swap(*mode, threads_capture_mode), kOk; },
      .capture_status =
          [](void* stream, int* status) {
            return give(status,
                        reinterpret_cast<std::uintptr_t>(stream) > 2 && created(stream).captured ? 1 : 0);
          },
      .begin_capture = begin_capture,
      .end_capture = end_capture,
      .instantiate =
          [](void** ready, void* graph, unsigned long long) {
            return may_allocate() ? give(ready, new Graph(*static_cast<Graph*>(graph))) : kBarredInCapture;
          },
      .launch_graph =
          [](void* graph, void* stream) {
            for (const Work& work : *static_cast<Graph*>(graph)) submit(created(stream), work);
            return kOk;
          },
      .destroy_graph = [](void* graph) { return delete static_cast<Graph*>(graph), kOk; },
      .create_event = [](void** event, unsigned) { return give(event, new Event); },
      .destroy_event = [](void* event) { return delete static_cast<Event*>(event), kOk; },
      .record_event =
          [](void* event, void* stream) {
            static_cast<Event*>(event)->reset();
            return submit(created(stream),
                          [=] { *static_cast<Event*>(event) = std::chrono::steady_clock::now(); });
          },
      .elapsed_milliseconds = elapsed_milliseconds,
  };
}

}  // namespace kiln::test::stand_in
