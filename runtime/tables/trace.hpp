// A trace: the distinct calls that programs made, with nothing in it of their devices. Each line stands
// alone, so traces may be joined end to end.
//
//   {"kiln_trace":1,"module":"sample","variant":"","params":{},"call":{"T":"f32","B":"4","V":"128256"}}
#pragma once

#include <functional>
#include <set>

#include "runtime/base/files.hpp"
#include "runtime/base/hash.hpp"
#include "runtime/base/mutex.hpp"
#include "runtime/module/overrides.hpp"

namespace kiln::core {

struct TracedCall {
  std::string module;
  Overrides overrides;
  Assignments call;
};

constexpr std::size_t kMaxTraceBytes = std::size_t{256} << 20;
constexpr std::size_t kMaxTraceLineBytes = std::size_t{64} << 10;

std::string trace_line(const TracedCall& traced);

// An error, `visit`'s too, names the file and line. A line that a killed writer cut short is skipped with a
// warning; both return how many were.
std::size_t read_trace(const std::string& path, const std::function<void(const TracedCall&)>& visit);
std::size_t parse_trace(std::string bytes, const std::string& origin,
                        const std::function<void(const TracedCall&)>& visit);

// Stands for what a call runs: it is the same for calls that run the same.
using Selection = std::vector<const void*>;

// A tensor that was poorly aligned where it was recorded may be so everywhere, or may owe that to its
// allocator, and be fully aligned on a GPU. So this gives `visit` the call as it was recorded, and then with
// enough mixes of the two alignments to reach all that they can select.
void for_each_alignment(const Assignments& call, const std::function<Selection(const Assignments&)>& visit);

// Appends to a trace that other threads and processes append to as well. If it cannot, that costs one
// warning.
class TraceWriter {
 public:
  explicit TraceWriter(const fs::path& path) : path_(fs::absolute(path)) {}

  // Unless the file has it already.
  void append(const TracedCall& traced);

 private:
  void write(const std::string& line);
  bool catch_up(const FileDescriptor& file);

  fs::path path_;
  SlowMutex mutex_;
  Mutex known_mutex_;
  std::set<Digest> known_lines_;
  std::uint64_t bytes_read_ = 0;
  bool warned_ = false;
};

}  // namespace kiln::core
