// kiln cache ls, kiln cache show KEY
#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"
#include "runtime/compile/resources.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/output.hpp"

namespace kiln::core {
namespace {

Report describe_kernels(const Entry& entry, const Report& metadata) {
  const Backend backend = Target::parse(metadata.value("target", "")).backend;
  Report rows = Report::array();
  for (const KernelResources& kernel : resources_of(backend, entry.binary, metadata.value("log", ""))) {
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

// The file's facts, followed by its metadata. Throws if it is damaged or gone.
Report describe(const DiskCache::File& file) {
  const std::optional<Entry> entry = DiskCache::read(file.path);
  const Report metadata = entry ? Report::parse(entry->metadata, nullptr, false) : Report();
  if (!entry || !metadata.is_object())
    fail(KILN_IO_ERROR, "the cache entry {} is gone or unreadable", file.path.native());
  Report report{{"key", file.key},
                {"path", file.path},
                {"bytes", file.bytes()},
                {"binary_bytes", entry->binary.size()},
                {"kernels", describe_kernels(*entry, metadata)}};
  report.update(metadata);
  return report;
}

}  // namespace

int run_cache_ls(Runtime& runtime, const Invocation& invocation) {
  Report rows = Report::array();
  for (const DiskCache::File& file : runtime.store().cache().list()) {
    Report row{{"key", file.key},   {"module", nullptr}, {"variant", nullptr},
               {"target", nullptr}, {"path", file.path}, {"bytes", file.bytes()}};
    try {
      const Report whole = describe(file);
      for (const char* field : {"module", "variant", "target", "constants"})
        row[field] = whole.value(field, Report());
    } catch (const Error& error) {
      row["problem"] = error.what();
      fmt::print(stderr, "kiln: {}; the next call that needs it replaces it\n", error.what());
    }
    rows.push_back(std::move(row));
  }
  if (invocation.json) {
    print_json(rows);
  } else {
    print_table(rows, {"key", "module", "variant", "target", "bytes", "constants"});
  }
  return 0;
}

int run_cache_show(Runtime& runtime, const Invocation& invocation) {
  const DiskCache& cache = runtime.store().cache();
  const std::vector<DiskCache::File> files = cache.list(lower_case(invocation.key));
  if (files.empty()) {
    fail(KILN_NOT_FOUND, "no key in {} begins with '{}'; `kiln cache ls` lists them", cache.root().native(),
         invocation.key);
  }
  if (files.size() > 1) {
    fail(KILN_INVALID_ARGUMENT, "'{}' fits {} entries, such as {} and {}; give more of one", invocation.key,
         files.size(), files[0].path.stem().native(), files[1].path.stem().native());
  }
  const Report report = describe(files.front());
  if (invocation.json) {
    print_json(report);
    return 0;
  }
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
  return 0;
}

}  // namespace kiln::core
