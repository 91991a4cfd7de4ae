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
  return call.num_buckets <= 1 << 18 && fabsf(call.time_delta) <= 0x1p23f &&
         (!LOG_BUCKETS || call.time_bucket_div >= 0x1p-10f) && edge_of(call, 1) > -kLongest - 1;
}

// In global or shared memory: the estimate's two coefficients, the edges saturated to 32 bits, and the
// weights.
class TimeTable {
 public:
  KILN_DEVICE TimeTable(const Call& call, const u32* words) : call_(call), words_(words) {}

  static KILN_DEVICE void write_bucket(const Call& call, const Workspace& workspace, int bucket,
                                       float weight) {
    u32* words = workspace.time_table();
    const i64 edge = workspace.bucket_edges()[bucket] = edge_of(call, bucket);
    words[2 + bucket] = static_cast<u32>(clamp<i64>(edge, -0x80000000ll, 0x7fffffff));
    words[2 + workspace.buckets() + bucket] = kiln::bit_cast<u32>(weight);
    if (bucket > 0) return;
    const double incr = call.time_bucket_incr;
    const double range = static_cast<double>(call.time_bucket_div) * max(workspace.buckets() - 1, 1);
    words[0] = kiln::bit_cast<u32>(static_cast<float>((LOG_BUCKETS ? kiln::kLn2 : 1 / sqrt(incr)) / range));
    words[1] = kiln::bit_cast<u32>(static_cast<float>(LOG_BUCKETS ? -log(incr) / range : 0));
  }

  struct Found {
    int bucket;
    float weight;
  };

  KILN_DEVICE Found find_narrow(int difference) const {
    int bucket = kiln::round_share(share(static_cast<float>(difference)), last());
    const u32* edge = words_ + 2 + bucket;
    if (difference < static_cast<int>(*edge)) --bucket, --edge;
    return {bucket, as_float(edge[last() + 1])};
  }

  KILN_DEVICE int wide_bucket(i64 difference, const i64* edges) const {
    int bucket =
        min(static_cast<int>(share(static_cast<float>(difference)) * static_cast<float>(last())), last());
    while (difference < edges[bucket]) --bucket;
    while (bucket < last() && difference >= edges[bucket + 1]) ++bucket;
    return bucket;
  }

  KILN_DEVICE float weight(int bucket) const { return as_float(words_[3 + last() + bucket]); }

 private:
  // By value, or NVRTC loads the word a byte at a time.
  static KILN_DEVICE float as_float(u32 word) { return kiln::bit_cast<float>(word); }

  KILN_DEVICE int last() const { return static_cast<int>(call_.num_buckets); }

  // How far through the buckets it lies, from 0 to 1. A negative time gives a NaN, which saturates to 0.
  KILN_DEVICE float share(float difference) const {
    const float time = difference + call_.time_delta;
    const float level = LOG_BUCKETS ? kiln::fast_log2(time) : kiln::fast_sqrt(time);
    return __saturatef(fmaf(level, as_float(words_[0]), as_float(words_[1])));
  }

  const Call& call_;
  const u32* words_;
};
