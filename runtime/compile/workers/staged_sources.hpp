#pragma once

#include "runtime/base/files.hpp"
#include "runtime/compile/protocol.hpp"

namespace kiln::core {

// A request's files in its temporary folder, for as long as this lives.
//
// hipRTC would write in-memory headers to disk too, but under their names as they are: "../x.h" would land
// outside its folder. And its random path would reach the log and, through __FILE__, the binary. NVRTC
// would take an in-memory header even where a header on disk has a neighbour of that name.
class StagedSources {
 public:
  // How a header whose name is an absolute path reaches the compiler.
  enum class Absolute : std::uint8_t { kInMemory, kRemappedByClang };

  StagedSources(const CompileRequest& request, Absolute absolute);
  StagedSources(const StagedSources&) = delete;
  StagedSources& operator=(const StagedSources&) = delete;
  ~StagedSources();

  // The same compile, from those files.
  const CompileRequest& request() const { return request_; }

  // For the compiler's own temporary files.
  const fs::path& scratch_folder() const { return scratch_; }

 private:
  fs::path root_;
  fs::path scratch_;
  CompileRequest request_;
};

}  // namespace kiln::core
