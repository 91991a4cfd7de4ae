// kiln cache show KEY
#include "runtime/base/new_file.hpp"
#include "runtime/base/outputs.hpp"
#include "runtime/base/process.hpp"
#include "runtime/base/text.hpp"
#include "runtime/store/entry_metadata.hpp"
#include "tools/cli/cache/stored.hpp"

namespace kiln::core {
namespace {

Report describe_kernels(const Entry& entry, const Report& metadata) {
  const Backend backend = Target::parse(metadata.value("target", "")).backend;
  Report rows = Report::array();
  for (const KernelResources& kernel : resources_in(entry)) {
    Report& row = rows.emplace_back(Report{{"name", kernel.name},
                                           {"registers", kernel.registers},
                                           {"spill_bytes", kernel.spill_bytes},
                                           {"stack_bytes", kernel.stack_bytes},
                                           {"shared_bytes", kernel.shared_bytes}});
    if (backend != Backend::kHip) continue;
    row["accumulator_registers"] = kernel.accumulator_registers;
    row["scalar_registers"] = kernel.scalar_registers;
    row["scalar_spills"] = kernel.scalar_spills;
  }
  return rows;
}

std::vector<std::vector<std::string>> disassemblers_for(Backend backend) {
  if (backend == Backend::kCuda)
    return {{"nvdisasm"}, {"/usr/local/cuda/bin/nvdisasm"}, {"cuobjdump", "-sass"}};
  // LLVM 14's, which some distributions have under the plain name, does not know gfx942.
  std::vector<std::vector<std::string>> programs{
      {"/opt/rocm/llvm/bin/llvm-objdump", "-d"}, {"llvm-objdump-19", "-d"}, {"llvm-objdump", "-d"}};
  if (backend == Backend::kCpu) programs.push_back({"objdump", "-d"});
  return programs;
}

std::string disassemble(const Entry& entry, Backend backend) {
  const TemporaryFolder folder(fs::temp_directory_path(), "kiln-");
  const std::string file = folder.path() / entry.key.hex();
  write_file_atomically(file, entry.binary);
  std::vector<std::string> failures;
  for (std::vector<std::string> command : disassemblers_for(backend)) {
    command.push_back(file);
    try {
      Process::Outcome outcome = Process(command).wait();
      if (outcome.status == 0) return std::move(outcome.out);
      failures.push_back(fmt::format("{} failed: {}", command[0], trimmed(outcome.err)));
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  }
  fail(KILN_UNAVAILABLE, "no disassembler would do; install one, or use --extract:\n  {}",
       join(failures, "\n  "));
}

void print_for_people(const Report& report) {
  for (const auto& field : report.items()) {
    if (field.key() == "kernels") {
      for (const Report& kernel : field.value()) fmt::print("{:<16} {}\n", "kernel", plain_text(kernel));
    } else if (field.key() == "headers") {
      fmt::print("\n[headers]\n");
      for (const auto& header : field.value().items())
        fmt::print("{}  {}\n", plain_text(header.value()), header.key());
    } else if (field.key() == "log" || field.key() == "source") {
      fmt::print("\n[{}]\n{}", field.key(), plain_text(field.value()));
    } else {
      fmt::print("{:<16} {}\n", field.key(), plain_text(field.value()));
    }
  }
}

}  // namespace

int run_cache_show(Runtime& runtime, const Invocation& invocation) {
  const Stored stored = stored_with_key(runtime, invocation);
  const Entry entry = stored.read();
  const Report metadata = stored.metadata();
  Report report{{"key", stored.key},
                {"path", stored.file.path},
                {"bytes", stored.file.bytes},
                {"binary_bytes", entry.binary.size()},
                {"kernels", describe_kernels(entry, metadata)}};
  report.update(metadata);
  if (!invocation.output.empty()) {
    invocation.protect({stored.file.path});
    check_replaces_only(invocation.output, "a binary of that kind",
                        [&](std::string_view start) { return start.starts_with(entry.binary.substr(0, 4)); });
    write_file_atomically(invocation.output, entry.binary);
  }
  if (invocation.disassemble)
    report["disassembly"] = disassemble(entry, Target::parse(metadata.value("target", "")).backend);
  if (invocation.json) {
    print_json(report);
  } else if (invocation.disassemble) {
    fmt::print("{}", plain_text(report["disassembly"]));
  } else if (!invocation.output.empty()) {
    fmt::print("Wrote {}: {} bytes\n", invocation.output, entry.binary.size());
  } else {
    print_for_people(report);
  }
  return 0;
}

}  // namespace kiln::core
