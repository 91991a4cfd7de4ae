// Chooses each token's experts. A wave has a token, with its experts' choice values in registers as ordered
// keys.
//
// A group of experts lies in neighbouring lanes, each with a RUN of them, so that a lower lane has lower
// experts. The best groups, and then the best experts, are taken one at a time by a reduction over the wave.
// Lane j ends with the j-th expert, and works out its score afresh: the bias never reaches a weight.
#include "kiln/math.cuh"
#include "kiln/overlap.cuh"
#include "kiln/size.cuh"
#include "kiln/vector.cuh"
#include "kiln/wave.cuh"

using namespace kiln;

// Under every ordered_key().
constexpr u32 kOut = 0;  // not an expert, not in a kept group, or taken already
constexpr u32 kNan = 1;
constexpr u32 kPartlyNan = 2;

using Keys = u32[GROUPS_A_LANE * RUN];
using Values = float[GROUPS_A_LANE * RUN];

KILN_DEVICE u32 key_of(float value) { return value != value ? kNan : ordered_key(value); }

// Where a lane's slot lies: its group, and its place in that.
struct Layout {
  KILN_DEVICE explicit Layout(const Call& call)
      : experts(call.E),
        groups(call.groups),
        group_size(experts / groups),
        group_lanes(kWaveSize / next_pow2(groups)) {}

  KILN_DEVICE int group_of(int lane, int slot) const {
    return lane / group_lanes * GROUPS_A_LANE + slot / RUN;
  }
  KILN_DEVICE int place_of(int lane, int slot) const { return lane % group_lanes * RUN + slot % RUN; }
  KILN_DEVICE int expert_of(int lane, int slot) const {
    return group_of(lane, slot) * group_size + place_of(lane, slot);
  }

  KILN_DEVICE bool is_expert(int slot) const {
    return group_of(lane_index(), slot) < groups && place_of(lane_index(), slot) < group_size;
  }

  Size<FIXED_E> experts;
  Size<FIXED_GROUPS> groups;
  Size<FIXED_GROUP_SIZE> group_size;
  Size<FIXED_GROUP_LANES> group_lanes;
};

// Slots that are no expert's get -inf.
template <class Element>
KILN_DEVICE void load(Layout layout, const Element* row, Values& values) {
  constexpr int kAtOnce = RUN % 4 == 0 && kIsMultiple<FIXED_GROUP_SIZE, 4> ? 4 : 1;
#pragma unroll
  for (int slot = 0; slot < GROUPS_A_LANE * RUN; slot += kAtOnce) {
    const int expert = layout.is_expert(slot) ? layout.expert_of(lane_index(), slot) : int{layout.experts};
    if constexpr (kAtOnce == 1) {
      values[slot] = expert < layout.experts ? row[expert] : -infinity();
    } else {
      const auto four = Vector<Element, 4>::load_within(row, expert, layout.experts, Element(-infinity()));
#pragma unroll
      for (int i = 0; i < 4; ++i) values[slot + i] = four[i];
    }
  }
}

KILN_DEVICE float sigmoid(float logit) { return fast_reciprocal(1.0f + fast_exp2(-kLog2E * logit)); }

// Finite, unless the logit is NaN.
class Scores {
 public:
  KILN_DEVICE explicit Scores(const Values& logits) {
    if constexpr (score == score_softmax) weigh(logits);
  }

  KILN_DEVICE float operator()(float logit) const {
    if constexpr (score == score_softmax) return weight(logit) * factor_;
    if constexpr (score == score_sigmoid) return sigmoid(logit);
    return sqrtf(logit > 20.0f ? fminf(logit, kFloatMax) : log1pf(expf(logit)));
  }

  // Without a bias, logits are in the order of their scores, but for where those reach 0 or 1 in f32, and
  // tie.
  KILN_DEVICE float rank(float logit) const {
    constexpr float kVanishes = -104.0f;
    constexpr float kSaturates = 16.64f;
    if ((score == score_softmax ? logit - top_ : logit) < kVanishes) return -infinity();
    return score == score_sigmoid && logit > kSaturates ? infinity() : logit;
  }

 private:
  KILN_DEVICE void weigh(const Values& logits) {
#pragma unroll
    for (int i = 0; i < GROUPS_A_LANE * RUN; ++i) top_ = fmaxf(top_, logits[i]);
    top_ = wave_reduce(top_, Max{});
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < GROUPS_A_LANE * RUN; ++i) sum += fmaxf(weight(logits[i]), 0.0f);
    factor_ = 1.0f / fmaxf(wave_reduce(sum, Sum{}), 1.0f);
  }

  KILN_DEVICE float weight(float logit) const {
    return logit == top_ ? 1.0f : fast_exp2((logit - top_) * kLog2E);
  }

  float top_ = -kFloatMax;  // not -inf, which would tie with what has no weight
  float factor_ = 0.0f;
};

struct Taken {
  u32 key;
  int lane;
  int slot;
};

// The wave's largest key, the first of equals, for every lane. It becomes kOut.
template <int COUNT>
KILN_DEVICE Taken take_best(u32 (&keys)[COUNT]) {
  u32 own = kOut;
#pragma unroll
  for (const u32 key : keys) own = max(own, key);
  int slot = 0;
#pragma unroll
  for (int i = COUNT - 1; i >= 0; --i) slot = keys[i] == own ? i : slot;
  const u32 best = whole_wave(own, Max{});
  const u32 first = whole_wave(own == best ? static_cast<u32>(lane_index() * COUNT + slot) : ~0u, Min{});
#pragma unroll
  for (int i = 0; i < COUNT; ++i) keys[i] = lane_index() * COUNT + i == first ? kOut : keys[i];
  return {best, static_cast<int>(first / COUNT), static_cast<int>(first % COUNT)};
}

// The sum of the group's two largest choice values if there is a bias and it has two, and else the largest.
KILN_DEVICE u32 group_key(Layout layout, const u32* run, bool biased) {
  u32 first = kOut;
  u32 second = kOut;
#pragma unroll
  for (int i = 0; i < RUN; ++i) second = max(second, min(first, run[i])), first = max(first, run[i]);
  for (int distance = 1; distance < layout.group_lanes; distance *= 2) {
    const u32 other = shuffle_xor(first, distance);
    second = max(max(second, shuffle_xor(second, distance)), min(first, other));
    first = max(first, other);
  }
  if (!biased || layout.group_size == 1 || first <= kNan) return first;
  return second <= kNan ? kPartlyNan : key_of(from_ordered_key(first) + from_ordered_key(second));
}

KILN_DEVICE void keep_best_groups(Layout layout, Keys& keys, int kept, bool biased) {
  u32 of_groups[GROUPS_A_LANE];
#pragma unroll
  for (int g = 0; g < GROUPS_A_LANE; ++g) {
    const u32 key = group_key(layout, keys + g * RUN, biased);
    of_groups[g] = lane_index() % layout.group_lanes == 0 ? key : kOut;
  }
#pragma unroll 1
  for (int i = 0; i < kept; ++i) take_best(of_groups);
#pragma unroll
  for (int g = 0; g < GROUPS_A_LANE; ++g) {
    const bool was_taken =
        shuffle(of_groups[g], lane_index() / layout.group_lanes * layout.group_lanes) == kOut;
#pragma unroll
    for (int i = 0; i < RUN; ++i) keys[g * RUN + i] = was_taken ? keys[g * RUN + i] : kOut;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) moe_route(const Call call) {
  await_previous_kernel();
  const i64 token = i64{blockIdx.x} * (THREADS / kWaveSize) + wave_index();
  if (token >= call.T) return;
  const int lane = lane_index();
  const L* row = call.logits + token * call.logits_stride;
  const bool biased = call.bias != nullptr;

  const Layout layout(call);
  Values logits;
  Values biases = {};
  load(layout, row, logits);
  if (biased) load(layout, call.bias, biases);
  const Scores scores(logits);
  Keys keys;
#pragma unroll
  for (int slot = 0; slot < GROUPS_A_LANE * RUN; ++slot) {
    const float choice = biased ? scores(logits[slot]) + biases[slot] : scores.rank(logits[slot]);
    keys[slot] = layout.is_expert(slot) ? key_of(choice) : kOut;
  }
  if (layout.groups > 1) keep_best_groups(layout, keys, call.groups_kept, biased);

  Taken mine{kOut, 0, 0};
#pragma unroll 1
  for (int j = 0; j < call.k; ++j) {
    const Taken best = take_best(keys);
    if (j == lane) mine = best;
  }
  const int expert = layout.expert_of(mine.lane, mine.slot);
  float weight = mine.key > kNan ? scores(row[expert]) : 0.0f;
  if (call.renormalize) weight /= fmaxf(wave_reduce(weight, Sum{}), 1e-20f);

  float* weights = call.weights + token * call.weights_stride;
  if (lane < call.k) {
    weights[lane] = fminf(fmaxf(weight * call.scale, -kFloatMax), kFloatMax);
    call.ids.set(token, lane, expert);
    if (call.source_rows) call.source_rows.set(token, lane, lane * call.T + token);
  }
  if (lane < call.SHARED)
    weights[call.k + lane] =
        fmaxf(sigmoid(call.shared_logits[token * call.shared_logits_stride + lane]), 0.0f);
}
