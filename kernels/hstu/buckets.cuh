// The bucket of a difference in time. It is the last whose edge, an integer, the difference reaches.
//
// A square root or logarithm in f32 finds the nearest edge, and one comparison with that settles the bucket.
// That takes 32-bit integers if a sequence has narrow times: within 2^30 of its first, under parameters for
// which the estimate is sure to be within half a bucket. Otherwise a walk along the 64-bit edges corrects it.
#pragma once

#include "workspace.cuh"

constexpr double kLeastTime = 1e-6;
constexpr i64 kLongest = 0x7fffffffffffffff;

// The least difference that lies in that bucket or a later one. Edges are worked out in f64, a step at a
// time.
KILN_DEVICE i64 edge_of(const Call& call, int bucket) {
  const double level = static_cast<double>(call.time_bucket_div) * bucket;
  const double time = call.time_bucket_incr * (LOG_BUCKETS ? exp(level) : level * level);
  if (bucket == 0 || time <= kLeastTime) return -kLongest - 1;
  // The minimum also keeps the product from fusing with the difference, which some targets would do.
  const double edge = ceil(fmin(time, 0x1p200) - call.time_delta);
  return edge >= 0x1p63 ? kLongest : static_cast<i64>(fmax(edge, -0x1p63));
}

KILN_DEVICE bool estimate_is_close(const Call& call) {
  const float delta = fabsf(call.time_delta), div = call.time_bucket_div;
  // A square root's argument is rounded by up to 2^-23 of delta, which must be little beside the first edge.
  const bool is_fine_enough =
      LOG_BUCKETS ? div >= 0x1p-10f : delta <= 0x1p18f * call.time_bucket_incr * div * div;
  return call.num_buckets <= 1 << 18 && delta <= 0x1p23f && is_fine_enough &&
         edge_of(call, 1) > -kLongest - 1;
}

// In global or shared memory: the estimate's two coefficients, and then for each bucket its edge, saturated
// to 32 bits, and its weight.
class TimeTable {
 public:
  struct Entry {
    int edge;
    float weight;
  };

  // Kept as its entry's offset in bytes, which saves each pair an instruction or two.
  struct Bucket {
    Bucket() = default;
    KILN_DEVICE explicit Bucket(u32 number) : offset(number * sizeof(Entry)) {}
    KILN_DEVICE u32 number() const { return offset / sizeof(Entry); }

    u32 offset;
  };

  KILN_DEVICE TimeTable(const Call& call, const u32* words) : call_(call), words_(words) {}

  static KILN_DEVICE void write_bucket(const Call& call, const Workspace& workspace, int bucket,
                                       float weight) {
    u32* words = workspace.time_table();
    const i64 edge = workspace.bucket_edges()[bucket] = edge_of(call, bucket);
    reinterpret_cast<Entry*>(words + 2)[bucket] = {
        static_cast<int>(clamp<i64>(edge, -0x80000000ll, 0x7fffffff)), weight};
    if (bucket > 0) return;
    const double incr = call.time_bucket_incr;
    const double range = static_cast<double>(call.time_bucket_div) * max(workspace.buckets() - 1, 1);
    const double slope = (LOG_BUCKETS ? kiln::kLn2 : 1 / incr / range) / range;
    words[0] = kiln::bit_cast<u32>(static_cast<float>(slope));
    words[1] =
        kiln::bit_cast<u32>(static_cast<float>(LOG_BUCKETS ? -log(incr) / range : call.time_delta * slope));
  }

  KILN_DEVICE Bucket find_narrow(int difference) const {
    Bucket bucket(kiln::round_share(share(static_cast<float>(difference)), last()));
    if (difference < entry(bucket).edge) bucket.offset -= sizeof(Entry);
    return bucket;
  }

  KILN_DEVICE Bucket find_wide(i64 difference, const i64* edges) const {
    int bucket =
        min(static_cast<int>(share(static_cast<float>(difference)) * static_cast<float>(last())), last());
    while (difference < edges[bucket]) --bucket;
    while (bucket < last() && difference >= edges[bucket + 1]) ++bucket;
    return Bucket(bucket);
  }

  KILN_DEVICE float weight(Bucket bucket) const { return entry(bucket).weight; }

 private:
  KILN_DEVICE const Entry& entry(Bucket bucket) const {
    return *reinterpret_cast<const Entry*>(reinterpret_cast<const kiln::u8*>(words_ + 2) + bucket.offset);
  }

  // By value, or NVRTC loads the word a byte at a time.
  static KILN_DEVICE float as_float(u32 word) { return kiln::bit_cast<float>(word); }

  KILN_DEVICE int last() const { return static_cast<int>(call_.num_buckets); }

  // How far through the buckets it lies, from 0 to 1. A negative time's logarithm is a NaN, which saturates
  // to 0.
  KILN_DEVICE float share(float difference) const {
    const auto scaled = [&](float x) {
      return __saturatef(fmaf(x, as_float(words_[0]), as_float(words_[1])));
    };
    return LOG_BUCKETS ? scaled(kiln::fast_log2(difference + call_.time_delta))
                       : kiln::fast_sqrt(scaled(difference));
  }

  const Call& call_;
  const u32* words_;
};
