// What the manual's C++ samples take for granted.
#pragma once

#include <array>
#include <cstdio>
#include <kiln/kiln.hpp>
#include <span>

extern const kiln::Runtime runtime;
extern const kiln::Device device;
extern const kiln::Stream stream;
extern const std::span<std::byte> workspace;
extern void *logits_pointer, *tokens_pointer;
extern const std::int64_t batch, vocabulary, row_stride;
extern const std::uint64_t step;
extern const int rank, world_size, next_n;

extern const kiln::Tensor x, y, weight, bias, residual, scales;
extern const kiln::Tensor logits, tokens, values, indices, scores, lengths;
extern const kiln::Tensor weights, ids, entries, block_experts, totals;
extern const kiln::Tensor a, w, a8, w8, token_scales, channel_scales;
extern const kiln::Tensor w_gate_up, w_down, qweight, qzeros;
extern const kiln::Tensor q, k, v, out, offsets, times, time_table, position_table;
extern const kiln::Tensor k_cache, v_cache, page_table, slots, positions, cos_sin;
extern const kiln::Tensor dout, dq, dk, dv, d_time_table, d_position_table;
extern const kiln::Tensor input, output, grad_output, grad_input, grad_weight, grad_bias;
