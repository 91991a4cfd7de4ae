#include "runtime/compile/workers/staged_sources.hpp"

#include <algorithm>
#include <fstream>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kSpareDepth = 4;

// Deep enough that every name which begins with "../" stays inside the root.
fs::path nested_in(fs::path folder, const std::vector<SourceFile>& headers) {
  std::size_t depth = 0;
  for (const SourceFile& header : headers) {
    const fs::path name = header.name;
    depth = std::max<std::size_t>(depth, std::count(name.begin(), name.end(), ".."));
  }
  for (std::size_t i = 0; i < depth + kSpareDepth; ++i) folder /= "~";
  return folder;
}

void stage(const fs::path& path, const SourceFile& file) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  std::ofstream out(path, std::ios::binary);
  out << fmt::format("#line 1 {:?}\n", file.name) << file.text << std::flush;
  if (!out)
    fail(KILN_IO_ERROR, "cannot write {}: {}; set TMPDIR to a folder with room", path.native(),
         describe_errno(errno));
}

}  // namespace

StagedSources::StagedSources(const CompileRequest& request, Absolute absolute)
    : root_(request.temporary_folder),
      scratch_(nested_in(root_, request.headers)),
      request_{"#line 1 \"kiln\"\n#include <kiln-staged>\n", {}, request.flags} {
  if (root_.empty()) fail(KILN_INTERNAL_ERROR, "the request has no temporary folder");
  const fs::path folder = scratch_ / "~";
  request_.flags.insert(request_.flags.begin(), "-I" + folder.native());
  request_.names = request.names;
  stage(folder / "kiln-staged", {"kiln-prelude", request.source});
  for (const SourceFile& header : request.headers) {
    if (header.name.starts_with('/') && absolute == Absolute::kInMemory) {
      request_.headers.push_back(header);
    } else if (header.name.starts_with('/')) {
      const fs::path copy = root_ / std::to_string(request_.flags.size());
      stage(copy, header);
      request_.flags.insert(request_.flags.end(),
                            {"-Xclang", "-remap-file", "-Xclang", header.name + ';' + copy.native()});
    } else {
      stage(folder / header.name, header);
    }
  }
}

// The library removes the folder too, but may be gone by now.
StagedSources::~StagedSources() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

}  // namespace kiln::core
