#include "runtime/compile/resources.hpp"

#include <elf.h>

#include <array>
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

std::vector<Elf64_Shdr> sections_of(std::string_view elf) {
  const auto header = record_at<Elf64_Ehdr>(elf, 0);
  std::vector<Elf64_Shdr> sections;
  sections.reserve(header.e_shnum);
  for (std::uint64_t i = 0; i < header.e_shnum; ++i)
    sections.push_back(record_at<Elf64_Shdr>(elf, header.e_shoff + (i * sizeof(Elf64_Shdr))));
  return sections;
}

// Empty if there is none.
std::string_view section_named(std::string_view elf, const std::string& name) {
  const std::vector<Elf64_Shdr> sections = sections_of(elf);
  const std::size_t of_names = record_at<Elf64_Ehdr>(elf, 0).e_shstrndx;
  if (of_names >= sections.size()) return {};
  const std::string_view names = slice(elf, sections[of_names].sh_offset, sections[of_names].sh_size);
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_name < names.size() && names.substr(section.sh_name).starts_with(name + '\0'))
      return slice(elf, section.sh_offset, section.sh_size);
  }
  return {};
}

// The log leaves launch bounds out. They are the attribute that cuobjdump shows as EIATTR_MAX_THREADS. NVIDIA
// does not publish its layout, so one that looks otherwise counts as no bound.
std::int64_t launch_bound_in(std::string_view cubin, const std::string& kernel) {
  struct Attribute {
    std::uint8_t format;
    std::uint8_t kind;
    std::uint16_t value;
  };
  using Extents = std::array<std::uint32_t, 3>;
  constexpr std::uint8_t kValueIsASize = 4, kMaxThreads = 5;
  const std::string_view attributes = section_named(cubin, ".nv.info." + kernel);
  for (std::uint64_t at = 0; at + sizeof(Attribute) + sizeof(Extents) <= attributes.size();) {
    const auto attribute = record_at<Attribute>(attributes, at);
    at += sizeof(Attribute);
    if (attribute.format != kValueIsASize) continue;
    if (attribute.kind == kMaxThreads && attribute.value == sizeof(Extents)) {
      std::int64_t threads = 1;
      for (const std::uint32_t extent : record_at<Extents>(attributes, at))
        threads = std::min(threads * extent, kMaxBlockThreads);
      return threads;
    }
    at += attribute.value;
  }
  return kMaxBlockThreads;
}

std::vector<KernelResources> from_cubin(std::string_view cubin, std::string_view log) {
  std::vector<KernelResources> kernels = from_ptxas_log(log);
  for (KernelResources& kernel : kernels) kernel.most_threads = launch_bound_in(cubin, kernel.name);
  return kernels;
}

// LLVM's "User Guide for AMDGPU Backend" describes this note, which holds MessagePack.
std::string_view metadata_note(std::string_view elf) {
  constexpr Elf64_Word kAmdgpuMetadata = 32;
  const auto padded = [](std::uint64_t size) { return (size + 3) / 4 * 4; };
  for (const Elf64_Shdr& section : sections_of(elf)) {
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
                       .most_threads = count(".max_flat_workgroup_size"),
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
  return backend == Backend::kCuda ? from_cubin(binary, log) : from_code_object(binary);
}

}  // namespace kiln::core
