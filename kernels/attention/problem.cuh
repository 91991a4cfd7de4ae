// The arguments of attention and of mla_decode, under one set of names.
//
// MLA is attention with one key head, whose keys are the rotated parts and whose values are the latents. Its
// queries have a second part, which meets the values, so that a latent is loaded once for both products.
#pragma once

#include "kiln/math.cuh"
#include "kiln/size.cuh"

using kiln::cdiv;
using kiln::clamp;
using kiln::i64;
using kiln::u32;
using kiln::u64;

// Keys and rows are counted in 32 bits.
constexpr int kLongest = 1'000'000'000;

// A tensor of [tokens, heads, columns].
template <class Element>
struct Heads {
  KILN_DEVICE Element* at(int token, int head) const {
    return data + token * token_stride + head * head_stride;
  }

  Element* data;
  i64 token_stride;
  i64 head_stride;
};

// A tensor of [pages, rows, heads, columns].
struct Cache {
  const KV* data;
  i64 page_stride;
  i64 row_stride;
  i64 head_stride;
};

// The sizes that are compiled in. In the generic form they are the call's.
template <bool ARE_FIXED>
struct SizesIf {
  KILN_DEVICE void read_sizes(const Call&) {}

  static constexpr int size = FIXED_D;  // of a head's keys
  static constexpr int value_size = FIXED_DV;
  static constexpr int group = FIXED_GROUP;          // So many heads share a key head.
  static constexpr int page_rows = FIXED_PAGE_ROWS;  // 0 without a table
};

template <>
struct SizesIf<false> {
  KILN_DEVICE void read_sizes(const auto& call) {
    if constexpr (MLA)
      size = call.R, value_size = call.C, group = call.H;
    else
      size = call.D, value_size = call.Dv, group = static_cast<u32>(call.H) / static_cast<u32>(call.Hkv);
    page_rows = call.page_table != nullptr ? call.N : 0;
  }

  int size = 0, value_size = 0, group = 0, page_rows = 0;
};

struct Problem : SizesIf<FIXED_D != kiln::kAnySize> {
  // It is a template because each module's Call has only its own members.
  template <class AnyCall>
  static KILN_DEVICE Problem of(const AnyCall& call) {
    const int page_rows = KILN_SIZE(FIXED_PAGE_ROWS, call.page_table != nullptr ? call.N : 0);
    Problem problem{.out = {call.out, call.out_token, call.out_head},
                    .lse = {call.lse, call.lse_token, call.lse_head},
                    .q_offsets = call.q_offsets,
                    .kv_lens = call.kv_lens,
                    .page_table = call.page_table,
                    .table_stride = call.table_stride,
                    .tokens = static_cast<int>(call.L),
                    .sequences = static_cast<int>(call.B),
                    .pages = static_cast<int>(call.P),
                    .capacity = static_cast<int>(page_rows > 0 ? (call.P > 0 ? call.W * page_rows : 0)
                                                 : call.page_table == nullptr ? call.N
                                                                              : 0),
                    .scale = call.scale,
                    .window_right = call.causal ? 0 : -1};
    problem.read_sizes(call);
    if constexpr (MLA) {
      problem.q = {call.q_rope, call.q_rope_token, call.q_rope_head};
      problem.q_latent = {call.q_latent, call.q_latent_token, call.q_latent_head};
      problem.k = {call.rope, call.rope_page, call.rope_row, 0};
      problem.v = {call.latent, call.latent_page, call.latent_row, 0};
      problem.k_scale = problem.v_scale = call.kv_scale;
    } else {
      problem.q = {call.q, call.q_token, call.q_head};
      problem.k = {call.k, call.k_page, call.k_row, call.k_head};
      problem.v = {call.v, call.v_page, call.v_row, call.v_head};
      problem.k_scale = call.k_scale, problem.v_scale = call.v_scale;
      if (page_rows == 0) problem.kv_offsets = call.kv_offsets;
      problem.kv_starts = call.kv_starts;
      problem.kv_heads = call.Hkv;
      if (call.page_table == nullptr && !call.kv_offsets && !call.q_offsets) problem.sequences = call.P;
      if (call.scale == 0.0f) problem.scale = 1.0f / sqrtf(static_cast<float>(problem.size));
      problem.window_left = call.window_left;
      if (!call.causal) problem.window_right = call.window_right;
      problem.softcap = call.softcap, problem.slopes = call.alibi_slopes, problem.sinks = call.sinks;
    }
    problem.even_queries = static_cast<u32>(problem.tokens) / max(problem.sequences, 1);
    return problem;
  }

  Heads<const T> q = {}, q_latent = {};
  Cache k = {}, v = {};
  Heads<T> out;
  Heads<float> lse;
  kiln::Indices<const void> q_offsets, kv_offsets = {}, kv_lens, kv_starts = {};
  const int* page_table;
  i64 table_stride;
  int tokens;
  int sequences;
  int even_queries = 0;  // what each sequence has without q_offsets
  int kv_heads = 1;
  int pages;
  int capacity;  // the most keys that one sequence can have
  float scale;
  kiln::PerRow<float> k_scale = {}, v_scale = {};
  int window_left = -1;
  int window_right;  // 0 if attention is causal
  float softcap = 0.0f;
  const float* slopes = nullptr;
  const float* sinks = nullptr;
};
