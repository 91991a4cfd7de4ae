#pragma once

#include "runtime/base/files.hpp"
#include "tools/cluster/job.hpp"

namespace kiln::core {

// An array job that runs `kiln` in `folder`. Run by a shell instead, it submits itself, and then the merge of
// `output` unless that is empty; it prints each job's id on a line. Throws for a bad option.
std::string slurm_script(const Job& job, const fs::path& kiln, const fs::path& folder,
                         const std::string& output);

}  // namespace kiln::core
