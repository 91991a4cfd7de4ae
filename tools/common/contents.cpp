#include "tools/common/contents.hpp"

#include <cstring>

#include "runtime/base/error.hpp"

namespace kiln::core {
namespace {

// A view of a tensor of signed integers, as one row.
struct Integers {
  std::int64_t size() const { return std::ssize(tensor.bytes) / width(); }

  std::int64_t operator[](std::int64_t index) const {
    std::int64_t high = 0;
    std::memcpy(reinterpret_cast<char*>(&high) + sizeof(high) - width(), &tensor.bytes[index * width()],
                width());
    return high >> (64 - (8 * width()));
  }

  std::int64_t width() const { return tensor.layout.dtype->bytes(1); }
  std::int64_t length_of(std::int64_t sequence) const { return (*this)[sequence + 1] - (*this)[sequence]; }

  const std::string& name;
  const HostTensor& tensor;
};

void check_offsets(const Integers& offsets, const Contents& wanted, const Frame& call) {
  const std::int64_t total = evaluate(wanted.total, call);
  const std::int64_t longest = evaluate(wanted.longest, call);
  for (std::int64_t i = 0; i < offsets.size(); ++i) {
    if (offsets[i] < 0 || offsets[i] > total) {
      fail(KILN_INVALID_ARGUMENT, "{}[{}] is {}; offsets lie from 0 to the end, {} = {}", offsets.name, i,
           offsets[i], wanted.total.text, total);
    }
    if (i > 0 && offsets[i] < offsets[i - 1]) {
      fail(KILN_INVALID_ARGUMENT, "{}[{}] is {}, after {}; offsets must not decrease", offsets.name, i,
           offsets[i], offsets[i - 1]);
    }
  }
  for (std::int64_t i = 0; i + 1 < offsets.size(); ++i) {
    if (offsets.length_of(i) <= longest) continue;
    fail(KILN_INVALID_ARGUMENT, "{} gives sequence {} a length of {}, which is over {} = {}", offsets.name, i,
         offsets.length_of(i), wanted.longest.text, longest);
  }
}

void check_count(const Integers& counts, std::int64_t sequence, std::int64_t length) {
  if (counts[sequence] >= 0 && counts[sequence] <= length) return;
  fail(KILN_INVALID_ARGUMENT, "{}[{}] is {}; it must be from 0 to that sequence's length, {}", counts.name,
       sequence, counts[sequence], length);
}

void check_sorted(const Integers& rows, std::int64_t row, WideInteger used) {
  const std::int64_t width = rows.tensor.layout.shape.back();
  for (std::int64_t i = 1, at = (row * width) + 1; i < width && i < used; ++i, ++at) {
    if (rows[at] >= rows[at - 1]) continue;
    fail(KILN_INVALID_ARGUMENT, "{}[{}, {}] is {}, after {}; that row must be sorted over its first {}",
         rows.name, row, i, rows[at], rows[at - 1], used);
  }
}

}  // namespace

void check_contents(const Module& module, const Frame& call,
                    const std::map<std::size_t, HostTensor>& tensors) {
  using enum Contents::Kind;
  for (const auto& [position, tensor] : tensors) {
    const Contents& wanted = module.args[position].contents;
    const Integers values{module.args[position].name, tensor};
    if (wanted.kind == kOffsets) check_offsets(values, wanted, call);
    if (wanted.kind == kAny || wanted.kind == kOffsets || !tensors.contains(wanted.offsets)) continue;

    const Integers offsets{module.args[wanted.offsets].name, tensors.at(wanted.offsets)};
    for (std::int64_t i = 0; i < std::min(tensor.layout.shape.front(), offsets.size() - 1); ++i) {
      if (wanted.kind == kCounts) {
        check_count(values, i, offsets.length_of(i));
      } else {
        check_sorted(values, i, WideInteger{offsets.length_of(i)} + evaluate(wanted.extra, call));
      }
    }
  }
}

}  // namespace kiln::core
