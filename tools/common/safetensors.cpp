#include "tools/common/safetensors.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "runtime/base/json.hpp"
#include "runtime/base/new_file.hpp"
#include "runtime/base/outputs.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

constexpr std::size_t kLengthBytes = 8;
constexpr std::size_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr JsonLimits kLimits{.depth = 4, .values = 1'000'000};

// The format's names are Kiln's in capitals.
const DType* dtype_called(std::string_view name) {
  const auto dtypes = all_dtypes();
  return find_named(dtypes, lower_case(name));
}

std::string name_in_file(const DType& dtype) {
  std::string name(dtype.name);
  std::ranges::transform(name, name.begin(),
                         [](char c) { return c >= 'a' ? static_cast<char>(c - 'a' + 'A') : c; });
  return name;
}

}  // namespace

SafetensorsFile::SafetensorsFile(const fs::path& path) : path_(path), file_(InputFile::open_existing(path)) {
  try {
    read_header();
  } catch (const Error& error) {
    fail(KILN_INVALID_ARGUMENT, "{} is damaged, or not a safetensors file: {}. Save or copy it again",
         path.native(), error.what());
  }
}

void SafetensorsFile::read_header() {
  if (file_.size() < kLengthBytes) fail(KILN_INVALID_ARGUMENT, "it has only {} bytes", file_.size());
  std::uint64_t length = 0;
  std::memcpy(&length, file_.read(0, kLengthBytes).data(), kLengthBytes);
  if (length > std::min(file_.size() - kLengthBytes, kMaxHeaderBytes)) {
    fail(KILN_INVALID_ARGUMENT, "its header claims {} bytes; the file has {}, and the limit is {}", length,
         file_.size(), kMaxHeaderBytes);
  }
  data_offset_ = kLengthBytes + length;

  std::vector<std::pair<std::size_t, std::size_t>> spans;
  const Json header = Json::parse(file_.read(kLengthBytes, length), kLimits);
  for (const Json& node : header.members()) {
    if (node.key() == "__metadata__") {
      if (node.kind() == Json::Kind::kNull) continue;
      for (const Json& item : node.members()) metadata_[item.key()] = item.scalar_text();
      continue;
    }
    const Json& offsets = node.at("data_offsets");
    const std::vector<Json>& ends = offsets.items();
    if (ends.size() != 2 || ends[0].integer() < 0 || ends[1].integer() < ends[0].integer()) {
      offsets.refuse("expected a beginning and an end");
    }
    const std::string& dtype = node.at("dtype").string();
    Stored stored{dtype,
                  {dtype_called(dtype), {}},
                  static_cast<std::size_t>(ends[0].integer()),
                  static_cast<std::size_t>(ends[1].integer())};
    for (const Json& extent : node.at("shape").items()) stored.layout.shape.push_back(extent.integer());
    if (stored.layout.dtype != nullptr &&
        node.blame([&] { return stored.layout.bytes(); }) != stored.end - stored.begin) {
      offsets.refuse(fmt::format("{} bytes do not fit {} of shape {}", stored.end - stored.begin, dtype,
                                 stored.layout.shape));
    }
    spans.emplace_back(stored.begin, stored.end);
    tensors_.emplace(node.key(), std::move(stored));
  }

  std::ranges::sort(spans);
  std::size_t covered = 0;
  for (const auto& [begin, end] : spans) {
    if (begin != covered)
      fail(KILN_INVALID_ARGUMENT, "its tensors overlap or leave a gap at byte {} of the data", covered);
    covered = end;
  }
  if (covered != file_.size() - data_offset_) {
    fail(KILN_INVALID_ARGUMENT, "its tensors take {} bytes, and it holds {}", covered,
         file_.size() - data_offset_);
  }
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& entry : tensors_) names.push_back(entry.first);
  return names;
}

HostTensor SafetensorsFile::read(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end())
    fail(KILN_NOT_FOUND, "{} has no tensor '{}'; {}", path_.native(), name, suggest(name, names()));
  const Stored& stored = found->second;
  if (stored.layout.dtype == nullptr) {
    fail(KILN_INVALID_ARGUMENT, "'{}' in {} has type {}, which Kiln does not know", name, path_.native(),
         stored.dtype_name);
  }
  return {stored.layout, file_.read(data_offset_ + stored.begin, stored.end - stored.begin)};
}

// No text has zeros where the header's length does.
void check_replaces_only_tensors(const std::string& path) {
  check_replaces_only(path, "a safetensors file", [](std::string_view start) {
    return start.size() > kLengthBytes && start[kLengthBytes - 1] == 0 && start[kLengthBytes] == '{';
  });
}

void write_safetensors(const fs::path& path, const std::map<std::string, HostTensor>& tensors) {
  // Widest first, which leaves every tensor aligned.
  std::string data;
  std::vector<std::string> entries;
  for (int bits = 64; bits > 0; bits /= 2) {
    for (const auto& [name, tensor] : tensors) {
      if (tensor.layout.dtype->bits() != bits) continue;
      entries.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name,
                                    name_in_file(*tensor.layout.dtype), tensor.layout.shape, data.size(),
                                    data.size() + tensor.bytes.size()));
      data += tensor.bytes;
    }
  }
  std::string header = '{' + join(entries, ",") + '}';
  header.append((kLengthBytes - (header.size() % kLengthBytes)) % kLengthBytes, ' ');
  const std::uint64_t length = header.size();
  data.insert(0, std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + header);

  // Renaming would put a file in the place of a device or a pipe.
  if (std::error_code absent; !fs::is_other(fs::status(path, absent)))
    return write_file_atomically(path, data);
  if (!(std::ofstream(path, std::ios::binary) << data << std::flush)) {
    fail(KILN_IO_ERROR, "cannot write {}: {}", path.native(), describe_errno(errno));
  }
}

}  // namespace kiln::core
