#pragma once

#include "runtime/dispatch/problem.hpp"
#include "tools/common/safetensors.hpp"

namespace kiln::core {

// What `kiln run` works out for a module, in place of reading it.
struct DerivedInputs {
  std::map<std::string, HostTensor> tensors;
  Assignments settings;
  std::vector<std::string> sources;  // the file's tensors that they come from
};

// For a DISCO contraction whose file holds psi, the table that a plan would give it. Sizes that neither the
// input nor the settings give come from the file's metadata. For anything else, nothing.
DerivedInputs disco_inputs(const Module& module, const SafetensorsFile& file, const Assignments& settings);

}  // namespace kiln::core
