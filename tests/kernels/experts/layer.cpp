#include "tests/kernels/experts/layer.hpp"

namespace kiln::test {
namespace {

bool has_fp8(const Layer& layer) { return !layer.packed && layer.scaling != Scaling::kNone; }

// The values after a trip through 8 bits, where each run of that length shares a scale.
Numbers through_fp8(Numbers values, DType narrow, std::size_t length) {
  for (std::size_t first = 0; first < values.size(); first += length) {
    const std::span run = std::span(values).subspan(first, std::min(length, values.size() - first));
    float largest = 0;
    for (const double value : run) largest = std::max(largest, static_cast<float>(std::abs(value)));
    const float scale = std::max(largest / (narrow.code == KILN_F8_E4M3 ? 448.0F : 240.0F), 0x1p-126F);
    Numbers quotients;
    for (const double value : run) quotients.push_back(static_cast<float>(value) / scale);
    std::ranges::transform(rounded_to(narrow, quotients), run.begin(),
                           [&](double code) { return code * scale; });
  }
  return values;
}

// It is a share of a token's norm. Both h and d may be rounded to x's type, and so may an integer weight. In
// 8 bits, a last place of h may move an element by a whole step, which is up to an eighth of it.
double tolerance_for(const Layer& layer) {
  if (has_fp8(layer)) return 0.06;
  return (layer.packed && kind_of(layer.packed->format) == W4Kind::kInt4 ? 5 : 3) * precision_of(layer.type);
}

}  // namespace

Projection::Projection(const Runtime& runtime, Device device, const Layer& layer, const Dims& shape,
                       bool has_halves, std::mt19937_64& random)
    : rows(shape[1]) {
  const Dims by_row{shape[0], rows};
  if (layer.has_biases)
    create(bias, device, layer.type, by_row, uniform_numbers(random, shape[0] * rows, -1, 1));
  if (!layer.packed) {
    const ScaledOperand::Form form{has_fp8(layer) ? fp8_on(device) : layer.type, layer.scaling,
                                   1 / std::sqrt(shape[2]), 128, has_halves};
    dense = std::move(create(plain, device, shape, form, random).dense);
    (layer.scaling == Scaling::kBlocks ? block_scales : row_scales) = if_present(plain->scales);
    return;
  }
  dense = create(packed, runtime, device, shape, *layer.packed).dense();
  if (layer.scaling == Scaling::kNone) return;
  const double typical = packed->kind() == W4Kind::kNvfp4 ? 0x1p-8 : 1;
  row_scales = &create(tensor_scales, device, f32, by_row,
                       uniform_numbers(random, shape[0] * rows, typical / 2, 1.5 * typical));
  for (std::int64_t i = 0; i < std::ssize(dense); ++i) dense[i] *= tensor_scales->values()[i / shape[2]];
}

Numbers Projection::apply(std::int64_t expert, const Numbers& row, double factor) const {
  Numbers sums;
  for (std::int64_t n = expert * rows; n < (expert + 1) * rows; ++n)
    sums.push_back((factor * dot_product(row, row_in(dense, n, std::ssize(row)), 0).value) +
                   (bias ? bias->values()[n] : 0));
  return sums;
}

LayerCall::LayerCall(const Runtime& runtime, Device device, Layer layer)
    : p(std::move(layer)),
      op(runtime.op(p.packed ? "moe_experts_w4" : "moe_experts")),
      x(device, p.type, {p.tokens, p.hidden}, uniform_numbers(random, p.tokens * p.hidden, -2, 2), p.gap),
      ids(device, i32, {p.tokens, p.slots}, p.gap),
      weights(device, f32, ids.shape(), p.gap / 2),
      y(device, p.type, x.shape(), 2 * p.gap),
      residual(device, p.type, x.shape(), uniform_numbers(random, x.size(), -1, 1), 3 * p.gap),
      gate_up(runtime, device, p, {p.experts, p.gating.gate == Gate::kNone ? p.inner : 2 * p.inner, p.hidden},
              p.gating.gate == Gate::kHalves, random),
      down(runtime, device, p, {p.experts, p.hidden, p.inner}, false, random) {
  if (!p.expert_map.empty())
    create(expert_map, device, i32, Dims{std::ssize(p.expert_map)},
           Numbers(p.expert_map.begin(), p.expert_map.end()));
  if (p.live_tokens) create(live_tokens, device, i32, Dims{1}, Numbers(1, *p.live_tokens));
  reroute();
}

void LayerCall::reroute() {
  const std::int64_t known = expert_map ? expert_map->size() : p.experts;
  const std::uint64_t busy = random() % known;
  Numbers drawn(ids.size());
  for (double& id : drawn)
    id = static_cast<double>((random() % 2 == 0 ? busy + (random() % 2) : random()) % known);
  ids.write(drawn);
  weights.write(uniform_numbers(random, ids.size(), 0.2, 1));
}

ExpertWeights LayerCall::plain_weights() const {
  return {gate_up.plain->stored, down.plain->stored, gate_up.block_scales, down.block_scales};
}

ExpertWeightsW4 LayerCall::packed_weights() const {
  return {gate_up.packed->packed(), down.packed->packed(), static_cast<std::int32_t>(p.inner),
          down.packed->kind(), gate_up.packed->how.group_size};
}

MoeExpertsOptions LayerCall::options() const {
  const Tensor* added = p.residual == ResidualPlace::kInPlace ? &y : &residual;
  return {.gate_up_bias = if_present(gate_up.bias),
          .down_bias = if_present(down.bias),
          .activation = p.gating.activation,
          .gate = p.gating.gate,
          .alpha = p.gating.alpha,
          .limit = p.gating.limit,
          .up_offset = p.gating.up_offset,
          .weight_on = p.weight_on,
          .expert_map = if_present(expert_map),
          .residual = p.residual == ResidualPlace::kNone ? nullptr : added,
          .live_tokens = if_present(live_tokens),
          .gate_up_scale = gate_up.row_scales,
          .down_scale = down.row_scales};
}

std::vector<Arg> LayerCall::args() const {
  const auto listed = [](const auto& all) { return std::vector<Arg>(all.begin(), all.end()); };
  return p.packed ? listed(moe_experts_w4_args(inputs(), packed_weights(), y, options()))
                  : listed(moe_experts_args(inputs(), plain_weights(), y, options()));
}

Numbers LayerCall::run() {
  y.write(p.residual == ResidualPlace::kInPlace ? residual.values() : Numbers(y.size(), kUntouched));
  run_with_workspace(op, args(), y.device());
  return y.read();
}

Numbers LayerCall::expected(std::int64_t token) const {
  const std::span stored = row_in(x.values(), token, p.hidden);
  Numbers row(stored.begin(), stored.end()), sum(p.hidden);
  if (has_fp8(p)) row = through_fp8(row, fp8_on(x.device()), p.scaling == Scaling::kBlocks ? 128 : p.hidden);
  for (std::int64_t slot = token * p.slots; slot < (token + 1) * p.slots; ++slot) {
    std::int64_t expert = std::llround(ids.values()[slot]);
    if (expert_map) expert = expert >= 0 && expert < expert_map->size() ? p.expert_map[expert] : -1;
    if (expert < 0 || expert >= p.experts) continue;
    const bool is_on_input = p.weight_on == WeightOn::kInput;
    const double weight = weights.values()[slot];
    const Numbers z = gate_up.apply(expert, row, is_on_input ? weight : 1);
    Numbers h;
    for (std::int64_t j = 0; j < p.inner; ++j)
      h.push_back(gated(z[input_of(j, 0, p.gating.gate, gate_up.rows)],
                        z[input_of(j, 1, p.gating.gate, gate_up.rows)], p.gating));
    const Numbers d = down.apply(expert, has_fp8(p) ? through_fp8(h, fp8_on(x.device()), 128) : h);
    for (std::int64_t j = 0; j < p.hidden; ++j) sum[j] += (is_on_input ? 1 : weight) * d[j];
  }
  return sum;
}

void LayerCall::expect_right() const {
  const Numbers got = y.read();
  ASSERT_EQ(std::ranges::count_if(got, [](double value) { return std::isnan(value); }), 0);
  // Sampling by a quarter of the terms still checks several tokens of a large layer.
  for (const std::int64_t token : places_to_check(p.tokens, p.slots * p.hidden * p.inner * 3 / 4)) {
    const bool is_live = !live_tokens || static_cast<double>(token) < live_tokens->values()[0];
    const bool has_residual =
        is_live ? p.residual != ResidualPlace::kNone : p.residual == ResidualPlace::kInPlace;
    Numbers wanted = is_live ? expected(token) : Numbers(p.hidden, has_residual ? 0 : kUntouched);
    const bool is_exact = !is_live || wanted == Numbers(p.hidden);
    for (std::int64_t j = 0; has_residual && j < p.hidden; ++j)
      wanted[j] += residual.values()[(token * p.hidden) + j];
    const std::span row = row_in(got, token, p.hidden);
    ASSERT_LE(relative_error({row.begin(), row.end()}, wanted), is_exact ? 0 : tolerance_for(p))
        << "token " << token;
  }
}

void OnLayers::check(const Layer& layer) const {
  SCOPED_TRACE(fmt::format("{} tokens, {} x {}, {} bits, scaling {}, gate {}, format {}", layer.tokens,
                           layer.hidden, layer.inner, layer.type.bits, static_cast<int>(layer.scaling),
                           static_cast<int>(layer.gating.gate),
                           layer.packed ? static_cast<int>(layer.packed->format) : -1));
  LayerCall call(runtime, device, layer);
  call.op = op_for(layer.packed ? "moe_experts_w4" : "moe_experts");
  const Numbers first = call.run();
  call.expect_right();
  EXPECT_TRUE(!on_gpu() || call.run() == first) << "a second call gave other bits";
}

void OnLayers::check_both_paths(Layer layer) const {
  for (const std::int64_t tokens : kFewAndMany) layer.tokens = tokens, check(layer);
}

void OnLayers::check_ids_that_name_no_expert(Layer layer) const {
  for (const Indices& map : {Indices{}, Indices{4, -1, 5, 0, INT32_MIN, 2, INT32_MAX, 2}}) {
    for (const std::int64_t tokens : kFewAndMany) {
      SCOPED_TRACE(fmt::format("{} tokens, a map of {}", tokens, map.size()));
      layer.tokens = tokens, layer.expert_map = map;
      LayerCall call(runtime, device, layer);
      const Numbers wild{-1,        static_cast<double>(map.empty() ? layer.experts : std::ssize(map)),
                         INT32_MAX, INT32_MIN,
                         1 << 24,   -2};
      Numbers ids = call.ids.values(), weights = call.weights.values();
      // The first token is left with no slot, and the others lose about one each.
      for (std::int64_t i = 0, used = 0; i < call.ids.size(); ++i) {
        if (i < layer.slots || i % 4 == 0) ids[i] = wild[used++ % wild.size()], weights[i] = kNan;
      }
      call.ids.write(ids), call.weights.write(weights);
      call.x.fill_row(0, kNan);
      call.run();
      call.expect_right();
      call.ids.fill(-1);
      call.run();
      call.expect_right();
    }
  }
}

void OnLayers::check_that_a_nan_spoils_only_its_token(Layer layer) const {
  for (const std::int64_t tokens : kFewAndMany) {
    layer.tokens = tokens;
    LayerCall call(runtime, device, layer);
    const Numbers clean = call.run();
    Numbers x = call.x.values();
    x[layer.hidden + 5] = kNan;
    call.x.write(x);
    call.weights.fill_row(tokens - 1, kNan);
    const Numbers got = call.run();
    for (std::int64_t i = 0; i < call.y.size(); ++i) {
      const std::int64_t token = i / layer.hidden;
      ASSERT_TRUE(token == 1 || token == tokens - 1 ? std::isnan(got[i]) : got[i] == clean[i])
          << "token " << token << " of " << tokens;
    }
  }
}

void OnLayers::check_replays(Layer layer) const {
  for (const std::int64_t tokens : kFewAndMany) {
    layer.tokens = tokens, layer.live_tokens = 0;
    LayerCall call(runtime, device, layer);
    const auto change = [&] {
      call.reroute();
      call.live_tokens->fill(static_cast<double>(1 + (call.random() % tokens)));
      call.y.fill(LayerCall::kUntouched);
    };
    replay_with_changes(call.op, call.args(), device, change, [&] { call.expect_right(); });
  }
}

}  // namespace kiln::test
