#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/base/files.hpp"

namespace kiln::core {

using Environment = std::map<std::string, std::string>;

// Another program, started with no shell, in this process's environment with some changes. It is killed if it
// outlives this.
class Process {
 public:
  struct Outcome {
    int status;  // 128 and the signal, if it was killed
    std::string out;
    std::string err;
    std::uint64_t peak_bytes;  // resident
  };

  // Throws if the program cannot be started. Without `input`, it shares this process's.
  explicit Process(std::vector<std::string> argv, const Environment& changes = {},
                   const FileDescriptor& input = FileDescriptor());
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  int id() const { return id_; }
  Outcome wait();

 private:
  FileDescriptor out_ = memory_file();
  FileDescriptor err_ = memory_file();
  int id_ = 0;
};

}  // namespace kiln::core
