#include "runtime/ops/disco/table.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "runtime/base/error.hpp"
#include "runtime/base/host_floats.hpp"
#include "runtime/ops/disco/psi.hpp"

namespace kiln::core::disco {
namespace {

constexpr int kRun = 4;
constexpr int kChunk = 8;
constexpr int kMostTaps = 40;
constexpr std::size_t kMostSegments = std::size_t{1} << 21;

using Integers = std::vector<std::int32_t>;

struct Tap {
  // A group's taps sort by these, and are repeats if all agree.
  auto key() const { return std::tuple(row, longitude, slot); }

  int slot;
  int row;
  int longitude;
  double value;
};

Tap tap_of(const kiln_disco_psi& psi, std::size_t entry, Direction direction) {
  const int coarse_row = (psi.row[entry] * psi.kernel_size) + psi.ker[entry];
  const int row = psi.col[entry] / psi.nlon_in, longitude = psi.col[entry] % psi.nlon_in;
  if (direction == Direction::kForward) return {coarse_row, row, longitude, psi.val[entry]};
  const int stride = psi.nlon_in / psi.nlon_out;
  return {(row * stride) + (longitude % stride), coarse_row,
          (psi.nlon_out - (longitude / stride)) % psi.nlon_out, psi.val[entry]};
}

// Sorted, with repeats added up and zeros left out. Each group is sorted by itself, to stay in the cache.
std::vector<Tap> taps_of(const kiln_disco_psi& psi, Direction direction, int group_count) {
  std::vector<std::vector<Tap>> groups(group_count);
  for (std::size_t entry = 0; entry < psi.count; ++entry) {
    const Tap tap = tap_of(psi, entry, direction);
    groups[tap.slot / kSlots].push_back(tap);
  }
  std::vector<Tap> taps;
  taps.reserve(psi.count);
  for (std::vector<Tap>& group : groups) {
    std::ranges::sort(group, {}, &Tap::key);
    for (const Tap& tap : std::exchange(group, {})) {
      if (!taps.empty() && taps.back().key() == tap.key())
        taps.back().value += tap.value;
      else
        taps.push_back(tap);
    }
  }
  std::erase_if(taps, [](const Tap& tap) { return tap.value == 0; });
  return taps;
}

// Psi's values may lie far below what f16 holds, so there they are stored as multiples of a power of two.
float scale_for(const std::vector<Tap>& taps, const DType& dtype) {
  constexpr int kExponentOfLargest = 13;
  constexpr double kLargestOfBf16 = 0x1.fep127;
  if (taps.empty()) return 1;
  const double largest = std::ranges::max(taps, {}, [](const Tap& tap) { return std::abs(tap.value); }).value;
  if (std::abs(largest) > kLargestOfBf16)
    fail(KILN_INVALID_ARGUMENT, "psi's entries at one place add up to {}, which is too large", largest);
  if (dtype.name != "f16") return 1;
  return std::ldexp(1.0F, std::max(std::ilogb(largest) - kExponentOfLargest, -126));
}

class Segments {
 public:
  Segments(int groups, int width) : width_(width), offsets_(groups + 1), runs_(groups) {}

  // One group's taps on one row. The row is a circle, so they are taken from after the widest gap.
  void add(std::span<Tap> taps) {
    std::size_t start = 0;
    int widest = taps.front().longitude + width_ - taps.back().longitude;
    for (std::size_t i = 1; i < taps.size(); ++i) {
      if (const int gap = taps[i].longitude - taps[i - 1].longitude; gap > widest) widest = gap, start = i;
    }
    std::ranges::rotate(taps, taps.begin() + static_cast<std::ptrdiff_t>(start));
    while (!taps.empty()) taps = taps.subspan(add_segment(taps));
  }

  // `taps` are all that were added, as that left them.
  void move_to(Table& table, const std::vector<Tap>& taps, const DType& dtype) {
    const auto add_integers = [&](const std::string& name, const Integers& values,
                                  std::vector<std::int64_t> shape) {
      table.tensors[name] = {
          {&dtype_named("i32"), std::move(shape)},
          {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(std::int32_t)}};
    };
    add_integers("group_order", heavy_first(table.heavy_groups), {std::ssize(runs_)});
    std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
    add_integers("group_offsets", offsets_, {std::ssize(offsets_)});
    add_integers("segment_rows", rows_, {std::ssize(rows_)});
    add_integers("segment_spans", spans_, {std::ssize(rows_), 2});

    std::vector<double> values(taps.size());
    std::ranges::transform(taps, values.begin(), [&](const Tap& tap) { return tap.value / table.scale; });
    const std::string encoded = encode_floats(values, dtype);
    HostTensor& padded = table.tensors["taps"] = {{&dtype, {std::ssize(rows_), kMostTaps, kSlots}}, {}};
    padded.bytes.resize(padded.layout.bytes());
    for (std::size_t i = 0; i < places_.size(); ++i)
      encoded.copy(&padded.bytes[dtype.bytes(places_[i])], dtype.bytes(1), dtype.bytes(i));
  }

 private:
  // Returns how many of the taps it holds.
  std::size_t add_segment(std::span<const Tap> taps) {
    if (rows_.size() == kMostSegments)
      fail(KILN_INVALID_ARGUMENT,
           "psi is too large or too scattered: it has over {} stretches of {} longitudes", kMostSegments,
           kMostTaps);
    const int first = taps.front().longitude / kRun * kRun;
    std::size_t count = 0;
    int runs = 0;
    for (const Tap& tap : taps) {
      const int place = (tap.longitude - first + width_) % width_;
      if (place >= kMostTaps - (first % kChunk)) break;
      places_.push_back((((rows_.size() * kMostTaps) + place) * kSlots) + (tap.slot % kSlots));
      runs = std::max(runs, (place / kRun) + 1);
      ++count;
    }
    const int group = taps.front().slot / kSlots;
    rows_.push_back(taps.front().row);
    spans_.insert(spans_.end(), {first / kRun, runs});
    ++offsets_[group + 1];
    runs_[group] += runs;
    return count;
  }

  // A heavy group has three times the mean work, in enough segments to share out. The rest keep their order.
  Integers heavy_first(int& heavy_groups) const {
    constexpr int kFewestSegments = 16;
    const std::int64_t all = std::reduce(runs_.begin(), runs_.end());
    const auto is_heavy = [&](int group) {
      return runs_[group] * std::ssize(runs_) > 3 * all && offsets_[group + 1] >= kFewestSegments;
    };
    Integers order(runs_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {},
                      [&](int group) { return std::pair(is_heavy(group) ? -runs_[group] : 0, group); });
    heavy_groups = static_cast<int>(std::ranges::count_if(order, is_heavy));
    return order;
  }

  int width_;
  Integers offsets_;  // until they are summed, each group's count, one place on
  std::vector<std::int64_t> runs_;
  Integers rows_;
  Integers spans_;
  std::vector<std::size_t> places_;
};

}  // namespace

Table::Table(const kiln_disco_psi& psi, Direction direction, const DType& dtype) {
  if (dtype.name != "bf16" && dtype.name != "f16" && dtype.name != "f32")
    fail(KILN_INVALID_ARGUMENT, "DISCO takes bf16, f16 or f32, not {}", dtype.name);
  check_psi(psi);
  const bool is_forward = direction == Direction::kForward;
  const int slots = is_forward ? psi.kernel_size * psi.nlat_out : psi.nlat_in * (psi.nlon_in / psi.nlon_out);
  const int groups = (slots + kSlots - 1) / kSlots;
  std::vector<Tap> taps = taps_of(psi, direction, groups);
  scale = scale_for(taps, dtype);
  entries = std::ssize(taps);

  Segments segments(groups, is_forward ? psi.nlon_in : psi.nlon_out);
  for (auto first = taps.begin(); first != taps.end();) {
    const auto end = std::find_if(first, taps.end(), [&](const Tap& tap) {
      return tap.row != first->row || tap.slot / kSlots != first->slot / kSlots;
    });
    segments.add({first, end});
    first = end;
  }
  segments.move_to(*this, taps, dtype);
}

}  // namespace kiln::core::disco
