#pragma once

#include <unistd.h>

#include <map>
#include <string>
#include <vector>

#include "runtime/base/error.hpp"
#include "runtime/base/files.hpp"

namespace kiln::core {

using Environment = std::map<std::string, std::string>;

// Another program, started with no shell, in this process's environment with some changes. It is killed if it
// outlives this object. A forked child inherits the object, but the process stays its parent's.
class Process {
 public:
  struct Outcome {
    // "exit status 3" or "signal 9, Killed", and the last of what it printed.
    std::string describe(std::size_t most_shown) const;

    int status;  // 128 and the signal, if it was killed
    int signal;  // 0 if it exited
    std::string out;
    std::string err;
    std::uint64_t peak_bytes;  // resident
  };

  class StartError : public Error {
   public:
    StartError(const std::string& program, int number);

    int number;  // the errno
  };

  enum class Input : std::uint8_t { kShared, kSocket };

  // With `kSocket`, the program's standard input is the other end of `socket()`.
  explicit Process(std::vector<std::string> argv, const Environment& changes = {},
                   Input input = Input::kShared);
  // Its standard input is that file.
  Process(std::vector<std::string> argv, const Environment& changes, const FileDescriptor& input);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { reap(true); }

  int id() const { return id_; }
  int socket() const { return socket_.get(); }
  bool is_own_child() const { return parent_ == ::getpid(); }

  Outcome wait() { return finish(false); }
  // Kills it first, unless it has ended.
  Outcome stop() { return finish(true); }

 private:
  void start(std::vector<std::string> argv, const Environment& changes, const FileDescriptor& input);
  void reap(bool kills);
  Outcome finish(bool kills);

  FileDescriptor out_ = memory_file();
  FileDescriptor err_ = memory_file();
  FileDescriptor socket_;
  pid_t parent_ = ::getpid();
  pid_t id_ = 0;
  int status_ = 0;
  std::uint64_t peak_bytes_ = 0;
};

}  // namespace kiln::core
