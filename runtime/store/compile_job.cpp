#include "runtime/store/compile_job.hpp"

#include <set>

#include "runtime/base/new_file.hpp"
#include "runtime/base/stopwatch.hpp"
#include "runtime/base/text.hpp"
#include "runtime/module/includes.hpp"
#include "runtime/store/entry_metadata.hpp"

namespace kiln::core {
namespace {

constexpr std::array<std::string_view, 4> kBeforeFp8{"12.0", "12.1", "12.2", "12.3"};

// No path begins so. A source asks for two such, first and last, and what the compiler touches in between are
// headers.
constexpr std::string_view kProbes = "/kiln-probe";

std::string advice_on_headers(const std::string& log, const SearchPath& search) {
  constexpr auto kPackages = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"cute/ cutlass/",
        "CuTe and CUTLASS are in the Python package nvidia-cutlass; name its include folder in "
        "`include_dirs`."},
       {"cub/ thrust/ cuda/ nv/",
        "CUB and libcu++ are in the CUDA toolkit, and in the Python package nvidia-cuda-cccl "
        "(nvidia-cuda-cccl-cu12 for CUDA 12)."},
       {"cuda_ cooperative_groups mma.h crt/ vector_types.h",
        "CUDA's headers are in its toolkit, which CUDA_HOME names, and in the Python packages "
        "nvidia-cuda-runtime and nvidia-cuda-crt "
        "(nvidia-cuda-runtime-cu12 and nvidia-cuda-nvcc-cu12 for CUDA 12). They serve only NVIDIA's "
        "targets."},
       {"hip/",
        "HIP's headers are in ROCm's package hip-dev, under ROCM_PATH. They serve only AMD's targets."}});
  std::vector<std::string> folders;
  for (const std::string& folder : search.all()) {
    std::error_code ignored;
    const std::string described =
        folder + (fs::is_directory(folder, ignored) ? "" : " (which does not exist)");
    if (std::ranges::count(folders, described) == 0) folders.push_back(described);
  }
  std::string advice = fmt::format(
      "Headers are looked for beside the file that includes them, in the device library{}{}. A variant's "
      "`include_dirs` adds folders. "
      "Only the usual parts of the standard library exist.",
      folders.empty() ? "" : ", and in ", join(folders));
  for (const auto& [prefixes, package] : kPackages) {
    const auto is_missing = [&](const std::string& prefix) {
      return log.find("source file \"" + prefix) != std::string::npos ||
             log.find("error: '" + prefix) != std::string::npos;
    };
    if (std::ranges::any_of(split(prefixes, ' '), is_missing)) advice += fmt::format("\n{}", package);
  }
  return advice;
}

std::string hints_for(const KernelRequest& request, const CompileReply& reply, const SearchPath& search) {
  const auto says = [&](std::string_view words) { return reply.log.find(words) != std::string::npos; };
  std::vector<std::string> hints;
  if (says("file not found") || says("open source file"))
    hints.push_back(advice_on_headers(reply.log, search));
  if (says("cub/cub.cuh") || says("cub/device/"))
    hints.emplace_back(
        "NVRTC cannot compile CUB's host code. Include its headers in cub/block/ and cub/warp/, and not "
        "cub/cub.cuh.");
  // NVRTC converts 8-bit floats for sm_89 from 12.1 on, and has mma.sync for them from 12.4 on.
  const bool predates_fp8 = std::ranges::count(kBeforeFp8, reply.compiler_version) > 0;
  if (predates_fp8 && (says("e4m3x2") || says("instruction types specified for 'mma'"))) {
    hints.push_back(
        fmt::format("NVRTC {} lacks instructions for 8-bit floats on {}. Install 12.4 or later, such as the "
                    "Python package "
                    "nvidia-cuda-nvrtc-cu12, and name its libnvrtc.so with KILN_NVRTC.",
                    reply.compiler_version, request.unit.target.name));
  }
  if (const std::vector<std::string> changed = request.module.sources.changed_files(); !changed.empty()) {
    hints.push_back(fmt::format(
        "This runtime read the module before the last change to {}. Reload it, or make a new runtime.",
        join(changed)));
  }
  return join(hints, "\n");
}

// Tools find a line by the path in the binary, so each file is written out as it is compiled, and says where
// it is.
void write_out_sources(CompileRequest& job, const fs::path& folder) {
  const auto write = [&](std::string name, std::string_view text) {
    // The bounds checks know the device library's files by this folder.
    if (name.starts_with("kiln/") && !name.starts_with("kiln/hooks/")) name.insert(0, "~");
    for (std::size_t dots = 0; (dots = name.find("..", dots)) != std::string::npos;)
      name.replace(dots, 2, "__");
    const fs::path path = folder / fs::path(name).relative_path();
    fs::create_directories(path.parent_path());
    write_file_atomically(path, text);
    return fmt::format("#line 1 {:?}\n", path.native());
  };
  for (auto& [name, text] : job.headers) text.insert(0, write(name, text));
  constexpr std::string_view kLine = "#line 1 \"";
  std::string& source = job.source;
  const std::size_t directive = source.find(kLine), name = directive + kLine.size(),
                    text = source.find('\n', name) + 1;
  const std::size_t end = source.rfind(kLine);
  source.replace(
      directive, text - directive,
      write(source.substr(name, text - name - 2), std::string_view(source).substr(text, end - text - 2)));
}

// Leaves the paths of the headers that the compiler found, or looked for, by itself.
void keep_headers_among(std::vector<std::string>& touched, const Compiler& compiler) {
  const auto first = std::ranges::find(touched, fmt::format("{}-first", kProbes)),
             last = std::ranges::find(touched, fmt::format("{}-last", kProbes));
  if (first >= last || last == touched.end())
    fail(KILN_UNAVAILABLE, "Kiln cannot see which headers {} reads, and so could not tell when they change",
         compiler.libraries.front().native());
  touched = std::vector(first + 1, last);
  std::erase_if(touched,
                [](const std::string& path) { return path.find(kTemporaryPrefix) != std::string::npos; });
}

// Only the preprocessor knows whether an #include of HIP's headers is in force. Those need hipRTC's own
// declarations, which take ten times as long as a small kernel. Returns whether it has changed the job.
bool turn_to_hips_header(CompileRequest& job, const CompileReply& failure) {
  if (failure.log.find("hip/hip_") == std::string::npos ||
      std::erase(job.flags, "--hiprtc-no-builtin-header") == 0)
    return false;
  job.flags.emplace_back("-DKILN_HIP_HEADER");
  // It has these two, whether or not ROCm's headers are installed.
  job.headers.insert(job.headers.end(), {{"hip/hip_runtime.h", "\n"}, {"hip/hip_fp16.h", "\n"}});
  return true;
}

// If the compiler has also reached one of the module's headers on disk, `#pragma once` takes the two copies
// for two files. Then Kiln's copies must lead to those on disk. Returns whether it has changed the job.
bool turn_to_headers_on_disk(CompileRequest& job, const CompileReply& failure, const Variant& variant) {
  if (!variant.sources.is_on_disk() || !variant.sources.changed_files().empty()) return false;
  std::error_code ignored;
  std::set<fs::path> touched;
  for (const std::string& path : failure.touched_files) touched.insert(fs::canonical(path, ignored));
  const fs::path folder = fs::path(variant.sources.describe(variant.source)).parent_path();
  std::vector<SourceFile> headers = job.headers;
  bool has_read_twice = false;
  for (auto& [name, text] : headers) {
    const fs::path place = fs::canonical(folder / name, ignored);
    const std::string forward = fmt::format("#include \"{}\"\n", place.native());
    if (name.starts_with("kiln/") || name.starts_with('/') || !fs::is_regular_file(place, ignored) ||
        text == forward)
      continue;
    has_read_twice |= touched.contains(place);
    text = forward;
  }
  if (has_read_twice) job.headers = std::move(headers);
  return has_read_twice;
}

// A host that only serves may lack them, so this is not checked when the config is read.
void check_include_dirs(const Variant& variant) {
  for (std::error_code ignored; const std::string& folder : variant.include_dirs) {
    if (!fs::is_directory(folder, ignored))
      fail(KILN_NOT_FOUND, "there is no folder {}, which `include_dirs` names", folder);
  }
}

}  // namespace

Entry compile_kernel(const KernelRequest& request, const Compiler& compiler, WorkerPool& workers,
                     double seconds, const fs::path& sources) {
  const TranslationUnit& unit = request.unit;
  const bool reads_files = unit.options.reads_files;
  const SearchPath search = reads_files ? SearchPath{unit.folders, compiler.header_folders} : SearchPath();
  CompileRequest job{.source = unit.source,
                     .headers = unit.headers,
                     .flags = compiler_flags(unit),
                     .folders = search.all(),
                     .names = names_to_look_up(unit)};
  if (unit.options.debugging.lines) write_out_sources(job, sources / request.key.hex());
  if (reads_files) {
    if (job.folders.empty()) job.folders.emplace_back(kProbes);
    job.source = fmt::format(
        "#if __has_include(\"{0}-first\")\n#endif\n#line 1\n{1}#if __has_include(\"{0}-last\")\n#endif\n",
        kProbes, job.source);
  }
  std::optional<std::vector<Dependency>> earlier;
  while (true) {
    const double began = seconds_since_1970();
    CompileReply reply = workers.compile(compiler, job, seconds);
    if (reply.status != KILN_OK) {
      if (reads_files &&
          (turn_to_hips_header(job, reply) || turn_to_headers_on_disk(job, reply, request.variant)))
        continue;
      throw Error(reply.status,
                  with_real_paths(reply.log, request.module.hooks) + hints_for(request, reply, search));
    }
    check_include_dirs(request.variant);
    if (reads_files) keep_headers_among(reply.touched_files, compiler);
    std::vector<Dependency> dependencies = dependencies_among(reply.touched_files, search);
    // A header that was saved during the compile may not be what the compiler read.
    if (dependencies == earlier || !changed_since(dependencies, search, began))
      return {request.key, compiler.identity, entry_metadata(request, compiler, reply, dependencies),
              std::move(reply.binary)};
    if (earlier) fail(KILN_COMPILE_FAILED, "its headers keep changing while it is compiled");
    earlier = std::move(dependencies);
  }
}

std::string changed_header(const KernelRequest& request, const std::vector<Dependency>& dependencies,
                           const Compiler* compiler) {
  return compiler != nullptr
             ? first_change(dependencies, {request.unit.folders, compiler->header_folders},
                            Strictness::kExact)
             : first_change(dependencies, {request.unit.folders, {}}, Strictness::kOwnThatExist);
}

}  // namespace kiln::core
