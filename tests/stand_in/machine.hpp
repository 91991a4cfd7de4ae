// What the stand-in drivers share: memory, streams, events and graphs, with the rules that the real ones
// enforce.
//
// Device memory is host memory. Work waits in its stream until something synchronises, so a missing wait
// shows as a wrong result. A kernel runs nothing, unless `find_twin` is set.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/base/geometry.hpp"

namespace kiln::test::stand_in {

// The two vendors' codes agree.
using Result = int;
constexpr Result kOk = 0;
constexpr Result kInvalidValue = 1;
constexpr Result kOutOfMemory = 2;
constexpr Result kNoDevice = 100;
constexpr Result kInvalidImage = 200;
constexpr Result kInvalidContext = 201;
constexpr Result kNoBinaryForGpu = 209;
constexpr Result kInvalidHandle = 400;
constexpr Result kNotFound = 500;
constexpr Result kNotSupported = 801;
constexpr Result kBarredInCapture = 900;

using Work = std::function<void()>;

// The same source as a GPU's kernel, compiled for the CPU.
struct Twin {
  std::function<Work(const core::Geometry<std::uint32_t>&, void* const* parameters)> bind;
  int static_shared = 0;
};

using TwinFinder = Twin (*)(std::string_view binary, const std::string& entry);
extern TwinFinder find_twin;

struct Stream {
  int ordinal = 0;
  void* context = nullptr;
  std::vector<Work> pending{};
  std::optional<std::vector<Work>> captured{};
  int capture_mode = 0;
};

template <class Out, class Value>
Result give(Out* out, Value value) {
  *out = value;
  return kOk;
}

template <class Signature>
struct Unsupported;
template <class Answer, class... Parameters>
struct Unsupported<Answer(Parameters...)> {
  static Answer call(Parameters... /*unused*/) {
    if constexpr (std::is_pointer_v<Answer>)
      return "the stand-in refused";
    else
      return kNotSupported;
  }
};

// A driver's GPUs, which it reads when it starts. With STAND_IN_FORBIDDEN set, starting one aborts.
std::vector<std::string> list_in(const char* variable, const char* fallback);
int number_in(const char* variable, int fallback);

// An ELF file that a driver is handed with no length, up to the end of its section table. Empty if it is no
// ELF file, if a capture forbids loading, or if STAND_IN_REFUSALS says to refuse one more.
std::string_view accept_image(const void* image);

bool is_any_capture_under_way();

Stream* new_stream(int ordinal, void* context = nullptr);
Result submit(Stream& stream, Work work);
Result copy(void* to, const void* from, std::size_t bytes, Stream& stream);
Result synchronize(Stream& stream);
Result allocate(void** memory, std::size_t bytes);
Result release(void* memory);

// A stream's work is done when it is asked about, unless this is set.
extern std::atomic<bool> streams_are_stuck;
Result query(Stream& stream);

// With STAND_IN_PEER_ACCESS=0, no GPU has access to another.
Result can_access_peer(int* can, int ordinal, int peer);
Result enable_peer_access(int ordinal, int peer);

// The calls that are the same in both drivers. Their streams are ones that were created.
struct GraphCalls {
  Result (*destroy_stream)(void*);
  Result (*exchange_capture_mode)(int*);
  Result (*capture_status)(void*, int*);
  Result (*begin_capture)(void*, int);
  Result (*end_capture)(void*, void**);
  Result (*instantiate)(void**, void*, unsigned long long);
  Result (*launch_graph)(void*, void*);
  Result (*destroy_graph)(void*);
  Result (*create_event)(void**, unsigned);
  Result (*destroy_event)(void*);
  Result (*record_event)(void*, void*);
  Result (*elapsed_milliseconds)(float*, void*, void*);
};

GraphCalls graph_calls();

template <class Driver>
void add_graph_calls(Driver& driver) {
  const GraphCalls calls = graph_calls();
  driver.destroy_stream = calls.destroy_stream;
  driver.exchange_capture_mode = calls.exchange_capture_mode;
  driver.capture_status = calls.capture_status;
  driver.begin_capture = calls.begin_capture;
  driver.end_capture = calls.end_capture;
  driver.instantiate = calls.instantiate;
  driver.launch_graph = calls.launch_graph;
  driver.destroy_graph = driver.destroy_graph_exec = calls.destroy_graph;
  driver.create_event = calls.create_event;
  driver.destroy_event = calls.destroy_event;
  driver.record_event = calls.record_event;
  driver.elapsed_milliseconds = calls.elapsed_milliseconds;
}

}  // namespace kiln::test::stand_in

// Each symbol resolves, when it is looked up, to its member of the table that implement() gives.
// NOLINTBEGIN(bugprone-macro-parentheses,readability-identifier-naming): declares a vendor's names
#define KILN_EXPORT_MEMBER(member, symbol, signature)                                         \
  extern "C" std::add_pointer_t<signature> stand_in_##symbol() { return implement().member; } \
  extern "C" std::type_identity_t<signature> symbol __attribute__((ifunc("stand_in_" #symbol)));
// NOLINTEND(bugprone-macro-parentheses,readability-identifier-naming)
