#pragma once

#include "runtime/base/files.hpp"
#include "runtime/compile/protocol.hpp"

namespace kiln::core {

// A request's files in its temporary folder, for as long as this lives.
//
// hipRTC would write in-memory headers to disk too, but under their names as they are: "../x.h" would land
// outside its folder. And its random path would reach the log and, through __FILE__, the binary.
class StagedSources {
 public:
  explicit StagedSources(const CompileRequest& request);
  StagedSources(const StagedSources&) = delete;
  StagedSources& operator=(const StagedSources&) = delete;
  ~StagedSources();

  // The same compile, with no headers of its own.
  const CompileRequest& request() const { return request_; }

  // For the compiler's own temporary files.
  const fs::path& scratch_folder() const { return scratch_; }

 private:
  fs::path root_;
  fs::path scratch_;
  CompileRequest request_;
};

}  // namespace kiln::core
