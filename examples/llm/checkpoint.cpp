// Reads safetensors files. Each is a little-endian u64, that many bytes of JSON, and the tensors' data.
#include <fmt/ranges.h>

#include <map>
#include <set>

#include "json.hpp"
#include "weights.hpp"

namespace llm {
namespace {

namespace fs = std::filesystem;

// The first is the format's own limit. The second bounds the host memory that a tensor passes through.
constexpr Size kMostHeaderBytes = 100'000'000, kPieceBytes = 8 << 20;

struct Entry {
  fs::path file;
  std::string type;
  std::vector<Size> shape;
  Size start, bytes;
};

std::vector<char> read_bytes(const fs::path& path, Size start, Size count) {
  std::vector<char> bytes(count);
  require(std::ifstream(path, std::ios::binary).seekg(start).read(bytes.data(), count).good(),
          "{} is truncated or unreadable", path.string());
  return bytes;
}

void add_entries(const fs::path& file, std::map<std::string, Entry>& entries) try {
  require(is_regular_file(file), "{} is missing", file.string());
  const auto size = static_cast<Size>(file_size(file));
  Size length = 0;
  std::memcpy(&length, read_bytes(file, 0, 8).data(), 8);
  require(length >= 0 && length <= std::min(size - 8, kMostHeaderBytes),
          "{} is truncated, or not safetensors", file.string());
  const Json header = Json::parse(read_bytes(file, 8, length));
  for (const auto& [name, tensor] : header.items()) {
    if (name == "__metadata__") continue;
    const Size first = tensor.at("data_offsets").at(0), last = tensor.at("data_offsets").at(1);
    require(first >= 0 && first <= last && last <= size - 8 - length,
            "{} is truncated: {} does not lie within it", file.string(), name);
    const Entry entry{file, tensor.at("dtype"), tensor.at("shape"), 8 + length + first, last - first};
    require(entries.emplace(name, entry).second, "{} repeats {}", file.string(), name);
  }
} catch (const Json::exception& error) {
  throw std::runtime_error(fmt::format("{} has a damaged header: {}", file.string(), error.what()));
}

std::set<std::string> files_in(const fs::path& folder) {
  const fs::path index = folder / "model.safetensors.index.json";
  if (!exists(index)) return {"model.safetensors"};
  std::set<std::string> names;
  for (const Json& name : member(read_json(index), "weight_map")) {
    // Links are followed, since Hugging Face's cache is made of them.
    require(name.is_string() && name != ".." && !fs::path(name.get<std::string>()).has_parent_path(),
            "{} names the shard {}, which is not a file in its folder", index.string(), name.dump());
    names.insert(name.get<std::string>());
  }
  return names;
}

void copy_part(const Entry& entry, const Part& part, const Tensor& to) {
  const std::map<int, std::string> types{
      {KILN_BFLOAT, "BF16"}, {KILN_FLOAT, "F32"}, {KILN_INT, "I32"}, {KILN_F8_E4M3, "F8_E4M3"}};
  // Scales are often stored as bf16, which is the upper half of an f32.
  const bool widens = to.dtype().code == KILN_FLOAT && entry.type == "BF16";
  const Size element = widens ? 2 : to.dtype().bits / 8, stride = part.columns * element;
  const std::vector<Size> shape =
      entry.shape.size() == 1 ? std::vector<Size>{1, entry.shape[0]} : entry.shape;
  require(
      (widens || entry.type == types.at(to.dtype().code)) && shape == std::vector{part.rows, part.columns},
      "{} is {} {}, but config.json implies {} [{}, {}]", part.name, entry.type, entry.shape,
      types.at(to.dtype().code), part.rows, part.columns);
  require(entry.bytes == part.rows * stride, "{} has {} bytes, which is not what its shape takes", part.name,
          entry.bytes);

  const Size rows = to.shape()[0], columns = to.shape()[1], step = std::max<Size>(kPieceBytes / stride, 1);
  for (Size first = 0; first < rows; first += step) {
    const Size count = std::min(step, rows - first);
    const std::vector<char> stored =
        read_bytes(entry.file, entry.start + ((part.first_row + first) * stride), count * stride);
    std::vector<char> own(count * columns * to.dtype().bits / 8);
    for (Size row = 0; row < count; ++row) {
      const char* from = &stored[(row * stride) + (part.first_column * element)];
      if (!widens) std::memcpy(&own[row * columns * element], from, columns * element);
      for (Size i = 0; widens && i < columns; ++i)
        std::memcpy(&own[(4 * ((row * columns) + i)) + 2], from + (2 * i), 2);
    }
    upload(own, view(to, {count, columns}, first * columns));
  }
}

}  // namespace

Weights read_checkpoint(const Platform& platform, const Config& config, const fs::path& folder) {
  std::map<std::string, Entry> unread;
  for (const std::string& name : files_in(folder)) add_entries(folder / name, unread);
  Weights weights = load_weights(platform, config, [&](const Part& part, const Tensor& to) {
    const auto found = unread.extract(part.name);
    require(!found.empty(), "the checkpoint in {} lacks {}", folder.string(), part.name);
    copy_part(found.mapped(), part, to);
  });
  // Any other tensor, such as a bias or one more layer, would change the results.
  constexpr std::array kNeedless{"lm_head.weight", ".inv_freq", ".weight_shape",
                                 ".input_scale",   ".k_scale",  ".v_scale"};
  for (const auto& entry : unread) {
    require(std::ranges::any_of(kNeedless, [&](const char* end) { return entry.first.ends_with(end); }),
            "the checkpoint has {}, for which config.json has no use", entry.first);
  }
  return weights;
}

}  // namespace llm
