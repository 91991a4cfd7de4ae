// libFuzzer targets for every parser in Kiln; KILN_FUZZ names one. Any outcome but a result or an Error is a
// fault.
//
// A checksum would stop nearly every mutation at the door, so each input is tried as it is, and with its
// checksums made right.
#include <map>

#include "cache/bundle.hpp"
#include "runtime/base/csv.hpp"
#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/settings.hpp"
#include "runtime/compile/resources.hpp"
#include "runtime/dispatch/binder.hpp"
#include "runtime/dispatch/plan.hpp"
#include "runtime/dispatch/problem.hpp"
#include "runtime/module/config.hpp"
#include "runtime/module/includes.hpp"
#include "runtime/module/registry.hpp"
#include "runtime/store/entry_metadata.hpp"
#include "runtime/tables/trace.hpp"
#include "runtime/tables/tuned_csv.hpp"
#include "runtime/tune/shapes.hpp"
#include "tools/common/safetensors.hpp"

namespace kiln::core {
namespace {

template <class Action>
void tolerating_errors(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.status() == KILN_INTERNAL_ERROR) throw;
  }
}

void require(bool condition) {
  if (!condition) std::abort();
}

void fuzz_entry(const std::string& input) {
  const std::string body = input.substr(0, input.size() - std::min(input.size(), sizeof(Digest)));
  for (const std::string& bytes : {input, body + std::string(Digest::of(body).raw())}) {
    tolerating_errors([&] {
      const Entry entry = decode_entry(bytes);
      require(encode_entry(entry) == bytes);
      nvrtc_release_in(entry.metadata);
      tolerating_errors([&] { summary_in(entry.metadata); });
      resources_of(Backend::kCuda, "", entry.metadata);
      resources_of(Backend::kHip, entry.binary, "");
    });
  }
}

std::string resealed(std::string bytes) {
  using namespace bundle_format;
  const auto reseal = [&](auto record, bundle_format::Frame& (*frame_of)(decltype(record)&),
                          std::size_t offset, std::uint64_t place) {
    std::memcpy(&record, &bytes[offset], sizeof(record));
    auto& frame = frame_of(record);
    if (frame.offset <= bytes.size())
      frame.checksum = checksum(std::string_view(bytes).substr(frame.offset, frame.bytes));
    record.seal = seal_of(record, place);
    bytes.replace(offset, sizeof(record), bytes_of(record));
    return record;
  };
  if (bytes.size() < sizeof(Header)) return bytes;
  bytes.replace(offsetof(Header, file_bytes), 8, bytes_of(std::uint64_t{bytes.size()}));
  const Header header = reseal(Header{}, [](Header& each) -> auto& { return each.tuned; }, 0, 0);
  const std::uint64_t slots =
      std::min<std::uint64_t>(header.slots, (bytes.size() - sizeof(Header)) / sizeof(bundle_format::Slot));
  for (std::uint64_t i = 0; i < slots; ++i) {
    reseal(
        bundle_format::Slot{}, [](bundle_format::Slot& each) -> auto& { return each.entry; },
        sizeof(Header) + (i * sizeof(bundle_format::Slot)), i);
  }
  return bytes;
}

void fuzz_bundle(const std::string& input) {
  for (const std::string& bytes : {input, resealed(input)}) {
    const FileDescriptor file = memory_file(bytes);
    tolerating_errors([&] {
      const Bundle bundle(path_of(file));
      tolerating_errors([&] { bundle.tuned_rows(); });
      bundle.for_each_slot(
          [&](const Bundle::Slot& slot) { tolerating_errors([&] { bundle.find(slot.key); }); });
    });
  }
}

void fuzz_trace(const std::string& input) {
  static Registry modules("");
  parse_trace(input, "trace", [](const TracedCall& traced) {
    const Module& module = modules.find("sample");
    Frame frame;
    bind_call(module, PlaceholderCall(module, traced.call).args(), frame);
  });
}

void fuzz_expression(const std::string& input) {
  if (input.find_first_of("\"\\") != std::string::npos) return;
  const auto module = parse_config(R"({"schema": 1, "name": "m", "types": {"T": ["f32", "i8"]},
    "args": [{"name": "x", "in": "T[M, N]"}, {"name": "k", "scalar": "i64", "default": -9223372036854775808}],
    "let": {"E": ")" + input + R"("}, "require": ["E == E"],
    "variants": [{"name": "v", "source": "s", "entry": "e", "pass": [], "launch": {"grid": [1], "block": [1]}}]})",
                                   "config", {});
  Frame frame;
  bind_call(*module, PlaceholderCall(*module, {{"M", "0"}, {"N", "7"}}).args(), frame);
}

// Form feeds part the input into files.
std::vector<SourceFile> files_in(const std::string& input, std::initializer_list<const char*> names) {
  std::vector<SourceFile> files;
  std::size_t start = 0;
  for (const char* name : names) {
    const std::size_t end = std::min(input.find('\f', start), input.size());
    files.push_back({name, input.substr(start, end - start)});
    start = std::min(end + 1, input.size());
  }
  return files;
}

void fuzz_includes(const std::string& input) {
  resolve_includes(SourceTree(files_in(input, {"src/main.cu", "src/a.h", "src/sub/b.h", "c.h"})),
                   "src/main.cu", {});
}

// The first config may include the second, and extend or call the third.
void fuzz_config(const std::string& input) {
  const std::vector<SourceFile> files = files_in(input, {"m.json", "a.json", "base.json"});
  Registry modules("");
  tolerating_errors([&] { modules.add(files[2].text, SourceTree(files)); });
  const Module& module = modules.add(files[0].text, SourceTree(files));
  Frame frame;
  bind_call(module, PlaceholderCall(module, {{"N", "7"}}).args(), frame);
  plan_for(module, {}, Target::parse("sm_90a"), 132, frame);
}

void fuzz_safetensors(const std::string& input) {
  const FileDescriptor file = memory_file(input);
  const SafetensorsFile tensors(path_of(file));
  for (const std::string& name : tensors.names()) {
    tolerating_errors([&] {
      const HostTensor tensor = tensors.read(name);
      require(tensor.bytes.size() == tensor.layout.bytes());
    });
  }
}

void fuzz_table(const std::string& input) {
  format_tuned_table(canonical_rows(parse_tuned_table(input, "table", [](const std::string&) {})));
}

void fuzz_shapes(const std::string& input) {
  static Registry modules("");
  ShapeList(modules.find("sample"), {}).add_csv(input, "shapes");
}

}  // namespace
}  // namespace kiln::core

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace kiln::core;
  static const auto target = [] {
    set_log_level("off");
    const std::map<std::string, void (*)(const std::string&)> targets{
        {"entry", fuzz_entry},           {"bundle", fuzz_bundle},     {"trace", fuzz_trace},
        {"expression", fuzz_expression}, {"includes", fuzz_includes}, {"safetensors", fuzz_safetensors},
        {"table", fuzz_table},           {"shapes", fuzz_shapes},     {"config", fuzz_config}};
    return targets.at(environment("KILN_FUZZ"));
  }();
  tolerating_errors([&] { target({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
