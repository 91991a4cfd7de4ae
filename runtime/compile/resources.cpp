#include "runtime/compile/resources.hpp"

#include <elf.h>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

// 0 if the line does not have that unit.
std::int64_t number_before(std::string_view line, std::string_view unit) {
  const std::size_t end = line.find(unit);
  if (end == std::string_view::npos) return 0;
  const std::string_view head = line.substr(0, end);
  return parse_number<std::int64_t>(head.substr(head.rfind(' ') + 1)).value_or(0);
}

// The functions that an entry calls are reported after it, and count as its own.
std::vector<KernelResources> from_ptxas_log(std::string_view log) {
  constexpr std::string_view kEntry = "Compiling entry function '";
  std::vector<KernelResources> kernels;
  for (const std::string& line : split(log, '\n')) {
    if (const std::size_t at = line.find(kEntry); at != std::string::npos) {
      const std::size_t name = at + kEntry.size();
      kernels.push_back({.name = line.substr(name, line.find('\'', name) - name)});
    } else if (!kernels.empty()) {
      KernelResources& kernel = kernels.back();
      kernel.registers = std::max(kernel.registers, number_before(line, " registers"));
      kernel.shared_bytes = std::max(kernel.shared_bytes, number_before(line, " bytes smem"));
      kernel.stack_bytes = std::max(kernel.stack_bytes, number_before(line, " bytes stack frame"));
      kernel.spill_bytes += number_before(line, " bytes spill stores");
    }
  }
  return kernels;
}

std::string_view slice(std::string_view bytes, std::uint64_t offset, std::uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset)
    fail(KILN_IO_ERROR, "the code object is cut short");
  return bytes.substr(offset, size);
}

template <class Record>
Record record_at(std::string_view bytes, std::uint64_t offset) {
  Record record;
  slice(bytes, offset, sizeof(Record)).copy(reinterpret_cast<char*>(&record), sizeof(Record));
  return record;
}

// LLVM's "User Guide for AMDGPU Backend" describes this note, which holds MessagePack.
std::string_view metadata_note(std::string_view elf) {
  constexpr Elf64_Word kAmdgpuMetadata = 32;
  const auto padded = [](std::uint64_t size) { return (size + 3) / 4 * 4; };
  const auto header = record_at<Elf64_Ehdr>(elf, 0);
  for (std::uint64_t i = 0; i < header.e_shnum; ++i) {
    const auto section = record_at<Elf64_Shdr>(elf, header.e_shoff + (i * sizeof(Elf64_Shdr)));
    if (section.sh_type != SHT_NOTE) continue;
    const std::string_view notes = slice(elf, section.sh_offset, section.sh_size);
    for (std::uint64_t at = 0; at < notes.size();) {
      const auto note = record_at<Elf64_Nhdr>(notes, at);
      at += sizeof(note) + padded(note.n_namesz);
      if (note.n_type == kAmdgpuMetadata) return slice(notes, at, note.n_descsz);
      at += padded(note.n_descsz);
    }
  }
  fail(KILN_IO_ERROR, "the code object has no metadata");
}

std::vector<KernelResources> from_code_object(std::string_view elf) try {
  const auto metadata = nlohmann::json::from_msgpack(metadata_note(elf));
  std::vector<KernelResources> kernels;
  for (const nlohmann::json& kernel : metadata.at("amdhsa.kernels")) {
    const auto count = [&](const char* key) -> std::int64_t { return kernel.value(key, 0U); };
    kernels.push_back({.name = kernel.at(".name"),
                       .registers = count(".vgpr_count"),
                       .spill_bytes = 4 * count(".vgpr_spill_count"),
                       .stack_bytes = count(".private_segment_fixed_size"),
                       .shared_bytes = count(".group_segment_fixed_size"),
                       .accumulator_registers = count(".agpr_count"),
                       .scalar_registers = count(".sgpr_count"),
                       .scalar_spills = count(".sgpr_spill_count")});
  }
  return kernels;
} catch (const nlohmann::json::exception& error) {
  fail(KILN_IO_ERROR, "the code object's metadata is malformed: {}", error.what());
}

}  // namespace

std::vector<KernelResources> resources_of(Backend backend, std::string_view binary, std::string_view log) {
  if (backend == Backend::kCpu) return {};
  return backend == Backend::kCuda ? from_ptxas_log(log) : from_code_object(binary);
}

}  // namespace kiln::core
