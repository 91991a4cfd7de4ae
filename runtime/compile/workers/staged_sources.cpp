#include "runtime/compile/workers/staged_sources.hpp"

#include <fstream>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kSpareDepth = 4;

// Comgr writes some sixty files for each compile, which takes a tenth of a small one's time on a disk.
TemporaryFolder make_root(const std::string& preferred) {
  constexpr std::uintmax_t kRoomToSpare = std::uintmax_t{48} << 20;
  std::error_code absent;
  const bool has_room = fs::space("/dev/shm", absent).available > kRoomToSpare && !absent;
  std::string problems;
  for (const std::string& parent :
       {preferred, std::string(has_room ? "/dev/shm" : ""), std::string("/tmp")}) {
    try {
      if (!parent.empty()) return TemporaryFolder(parent, "kiln-hiprtc-");
    } catch (const Error& error) {
      problems += fmt::format("{}; ", error.what());
    }
  }
  fail(KILN_IO_ERROR, "{}hipRTC needs one: set TMPDIR to a writable folder", problems);
}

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

StagedSources::StagedSources(const CompileRequest& request, const std::string& temporary_folder)
    : root_(make_root(temporary_folder)),
      scratch_(nested_in(root_.path(), request.headers)),
      request_{"#line 1 \"kiln\"\n#include <kiln-prelude>\n", {}, request.flags} {
  const fs::path folder = scratch_ / "~";
  request_.flags.push_back("-I" + folder.native());
  stage(folder / "kiln-prelude", {"kiln-prelude", request.source});
  for (const SourceFile& header : request.headers) {
    if (header.name.starts_with('/')) {
      const fs::path copy = root_.path() / std::to_string(request_.flags.size());
      stage(copy, header);
      request_.flags.insert(request_.flags.end(),
                            {"-Xclang", "-remap-file", "-Xclang", header.name + ';' + copy.native()});
    } else {
      stage(folder / header.name, header);
    }
  }
}

}  // namespace kiln::core
