// Rotates queries and keys by their positions, appends keys and values to a cache, or does both.
//
// LANES lanes have one head of one token (head.cuh). A token's heads of q come first, then those of k, and
// then those of v. Each is read once, and written to its own place, to the cache, or to both.
#include "head.cuh"
#include "kiln/overlap.cuh"

using kiln::i64;

// The functions are templates because each module's Call has only its own members.
template <class AnyCall, class AnyHead>
KILN_DEVICE void append(const AnyCall& call, i64 slot, i64 head, bool is_value, AnyHead& values) {
  if (slot < 0 || slot >= call.P * call.N) return;
  const i64 page = slot / call.N, row = slot - page * call.N;
  if (is_value)
    values.store_divided(
        call.v_cache + page * call.v_cache_page + row * call.v_cache_row + head * call.v_cache_head,
        call.v_scale[head]);
  else
    values.store_divided(
        call.k_cache + page * call.k_cache_page + row * call.k_cache_row + head * call.k_cache_head,
        call.k_scale[head]);
}

template <class AnyCall>
KILN_DEVICE void copy_to_cache(const AnyCall& call, i64 token, i64 head, bool is_value) {
  i64 slot = -1;
  const auto find_slot = [&] { slot = call.slots.at(token); };
  if (is_value) {
    Head<FIXED_DV, VALUE_PIECE> values(call.Dv);
    values.load(call.v + token * call.v_token + head * call.v_head, false, find_slot);
    append(call, slot, head, true, values);
  } else if constexpr (!ROTATES) {
    Head<FIXED_D, HEAD_PIECE> values(call.D);
    values.load(call.k + token * call.k_token + head * call.k_head, false, find_slot);
    append(call, slot, head, false, values);
  }
}

// Lanes that have no head of q or k still join the norm's reduction.
template <class AnyCall>
KILN_DEVICE void rotate(const AnyCall& call, i64 token, i64 head, bool exists) {
  const bool is_key = head >= call.H;
  if (is_key) head -= call.H;
  T* place = is_key ? call.k + token * call.k_token + head * call.k_head
                    : call.q + token * call.q_token + head * call.q_head;
  const T* weight = !NORMALIZES || !exists ? nullptr : is_key ? call.k_weight : call.q_weight;
  i64 position = 0;
  [[maybe_unused]] i64 slot = -1;
  const auto find_places = [&] {
    position = call.positions.at(token);
    if constexpr (APPENDS) slot = is_key ? call.slots.at(token) : -1;
  };

  Head<FIXED_D, HEAD_PIECE, FIXED_OFFSET, FIXED_R, FIXED_STYLE> values(call.D, call.rotary_offset, call.R,
                                                                       call.style != 0);
  if (exists) values.load(place, /*only_rotated=*/weight == nullptr && !(APPENDS && is_key), find_places);
  if constexpr (NORMALIZES) values.normalize(weight, call.weight_offset, call.epsilon);
  if (!exists) return;
  values.rotate(call.cos_sin + kiln::clamp<i64>(position, 0, call.M - 1) * call.cos_sin_row);
  values.store(place, /*only_rotated=*/weight == nullptr);
  if constexpr (APPENDS) append(call, slot, head, false, values);
}

template <class AnyCall>
KILN_DEVICE void run(const AnyCall& call, i64 heads) {
  const i64 number = i64{blockIdx.x} * (THREADS / LANES) + threadIdx.x / LANES;
  const i64 token = min(number / heads, call.L - 1), head = number - token * heads;
  const i64 first_value = APPENDS ? heads - call.Hkv : heads;
  if constexpr (ROTATES) rotate(call, token, head, head < first_value);
  if constexpr (APPENDS) {
    if (head < heads)
      copy_to_cache(call, token, head < first_value ? head : head - first_value, head >= first_value);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) rope(const Call call, i64 heads) {
  kiln::await_previous_kernel(call);
  run(call, heads);
}
