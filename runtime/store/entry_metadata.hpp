// The JSON that is stored beside a binary. It holds no time and no path, so the same compile gives the same
// entry.
#pragma once

#include <string>

#include "cache/entry.hpp"
#include "runtime/compile/compiler.hpp"
#include "runtime/compile/dependencies.hpp"
#include "runtime/compile/protocol.hpp"
#include "runtime/compile/resources.hpp"
#include "runtime/device/device.hpp"
#include "runtime/store/kernel_request.hpp"

namespace kiln::core {

std::string entry_metadata(const KernelRequest& request, const Compiler& compiler, const CompileReply& reply,
                           const std::vector<Dependency>& dependencies = {});

// Empty for a kernel whose compiler read no files.
std::vector<Dependency> dependencies_in(std::string_view metadata);

// The short fields, up to the options, as an object of their own: a tenth of the whole to parse.
std::string metadata_summary(std::string_view metadata);

// The release of NVRTC that made the binary, such as "13.0"; empty for another compiler. Parses nothing.
std::string_view nvrtc_release_in(std::string_view metadata);

// What the compiler reported of each of the entry's kernels.
std::vector<KernelResources> resources_in(const Entry& entry);

// What tells a binary from its module's others, and what it takes to load it without the module.
struct KernelSummary {
  std::string module;
  std::string variant;
  Target target;
  Assignments constants;
  std::vector<EntryPoint> entries;
};

KernelSummary summary_in(std::string_view metadata);

// Parses nothing unless the compiler had something to add to what the variant says.
std::vector<EntryPoint> entry_points(const Variant& variant, std::string_view metadata);

}  // namespace kiln::core
