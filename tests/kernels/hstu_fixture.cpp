#include "tests/kernels/hstu_fixture.hpp"

#include <cmath>

namespace kiln::test {
namespace {

Rows rows_of(const Numbers& values, std::int64_t width) {
  Rows rows;
  for (auto first = values.begin(); first != values.end(); first += width)
    rows.emplace_back(first, first + width);
  return rows;
}

}  // namespace

HstuTensors::HstuTensors(Device device, const HstuProblem& problem, const HstuSetup& setup, int last_queries)
    : device_(device), problem_(problem), last_queries_(last_queries) {
  const auto add_input = [&](const std::string& name, const Numbers& values, std::int64_t width) {
    add_heads(name, {device, setup.type, rows_of(values, width), setup.gaps});
  };
  const auto add_output = [&](const std::string& name, std::size_t rows, std::size_t width) {
    add_heads(name, {device, setup.type, rows, width, setup.gaps});
  };
  add_input("q", problem.q, problem.qk_size);
  add_input("k", problem.k, problem.qk_size);
  add_input("v", problem.v, problem.v_size);
  add_input("dout", problem.dout, problem.v_size);
  add_output("out", problem.q.size() / problem.qk_size, problem.v_size);
  add_output("dq", problem.tokens() * problem.heads, problem.qk_size);
  add_output("dk", problem.tokens() * problem.heads, problem.qk_size);
  add_output("dv", problem.tokens() * problem.heads, problem.v_size);
  add_table("ts_weights", problem.ts_weights, setup.table_type);
  add_table("pos_weights", problem.pos_weights, setup.table_type);
  add_integers("seq_offsets", problem.offsets, setup.index_type, {problem.batch() + 1});
  add_integers("num_targets", problem.targets, setup.index_type, {problem.batch()});
  add_integers("timestamps", problem.timestamps, i64, {problem.batch(), problem.max_seq_len + 1});
}

void HstuTensors::add_heads(const std::string& name, Matrix rows) {
  const std::int64_t heads = problem_.heads;
  const std::int64_t stride = rows.view().strides[0];
  tensors_.emplace(
      name, Tensor(rows.data(), device_, rows.dtype(), {rows.shape()[0] / heads, heads, rows.shape()[1]},
                   {heads * stride, stride, 1}));
  matrices_.emplace(name, std::move(rows));
}

void HstuTensors::add_table(const std::string& name, const Numbers& weights, DType dtype) {
  if (weights.empty()) return;
  const auto add = [&](const std::string& as, Matrix row) {
    tensors_.emplace(as, Tensor(row.data(), device_, dtype, {std::ssize(weights)}));
    matrices_.emplace(as, std::move(row));
  };
  add(name, {device_, dtype, Rows{weights}, {1, 1}});
  add("d_" + name, {device_, dtype, 1, weights.size(), {1, 1}});
}

void HstuTensors::add_integers(const std::string& name, const Integers& values, DType dtype,
                               const Dims& shape) {
  if (values.empty()) return;
  Buffer& buffer = integers_.emplace_back(device_, dtype, shape);
  if (dtype.bits == 64) {
    buffer.upload(values);
  } else {
    buffer.upload(std::vector<std::int32_t>(values.begin(), values.end()));
  }
  tensors_.emplace(name, buffer);
}

const Tensor* HstuTensors::find(const std::string& name) const {
  return tensors_.contains(name) ? &tensors_.at(name) : nullptr;
}

HstuInputs HstuTensors::inputs() const {
  return {.q = tensors_.at("q"),
          .k = tensors_.at("k"),
          .v = tensors_.at("v"),
          .seq_offsets = tensors_.at("seq_offsets"),
          .max_seq_len = problem_.max_seq_len,
          .alpha = problem_.alpha,
          .num_targets = find("num_targets"),
          .max_attn_len = problem_.window,
          .contextual_seq_len = problem_.context,
          .timestamps = find("timestamps"),
          .ts_weights = find("ts_weights"),
          .pos_weights = find("pos_weights"),
          .bucket_fn = problem_.time.is_log ? TimeBuckets::kLog : TimeBuckets::kSqrt,
          .time_bucket_incr = problem_.time.incr,
          .time_bucket_div = problem_.time.div,
          .time_delta = problem_.time.delta,
          .causal = problem_.causal};
}

HstuGradients HstuTensors::gradients() const {
  return {tensors_.at("dout"), tensors_.at("dq"),    tensors_.at("dk"),
          tensors_.at("dv"),   find("d_ts_weights"), find("d_pos_weights")};
}

Numbers HstuTensors::read(const std::string& name) const {
  Numbers values;
  for (const Numbers& row : matrices_.at(name).rows()) values.insert(values.end(), row.begin(), row.end());
  return values;
}

void HstuFixture::SetUp() {
  OnDevice::SetUp();
  if (!IsSkipped()) skip_unless_served("hstu_attention");
}

HstuProblem HstuFixture::random_problem(const HstuShape& shape) {
  HstuProblem problem{
      .heads = shape.heads,
      .qk_size = shape.qk_size,
      .v_size = shape.v_size,
      .max_seq_len = static_cast<int>(std::ranges::max(shape.lengths) + (random() % 2 == 0 ? 0 : 5)),
      .window = shape.window,
      .context = shape.context,
      .alpha = 1 / std::sqrt(static_cast<float>(shape.qk_size)),
      .time = shape.time,
      .offsets = {0},
      .targets = shape.targets,
      .causal = shape.causal};
  for (const std::int64_t length : shape.lengths) {
    problem.offsets.push_back(problem.offsets.back() + length);
    std::int64_t time = 1'700'000'000 + static_cast<std::int64_t>(random() % (1ULL << 34));
    for (int i = 0; shape.buckets > 0 && i <= problem.max_seq_len; ++i) {
      time += random() % 4 == 0 ? 0 : static_cast<std::int64_t>(random() % shape.longest_pause);
      problem.timestamps.push_back(i <= length ? time : INT64_MIN);
    }
  }
  const auto numbers = [&](std::int64_t count) {
    return rounded_to(f16, rounded_to(bf16, normal_numbers(random, count)));
  };
  const std::int64_t rows = problem.offsets.back() * shape.heads;
  problem.q = numbers(rows * shape.qk_size);
  problem.k = numbers(rows * shape.qk_size);
  problem.v = numbers(rows * shape.v_size);
  problem.dout = numbers(rows * shape.v_size);
  if (shape.buckets > 0) problem.ts_weights = numbers(shape.buckets + 1);
  if (shape.positions > 0) problem.pos_weights = numbers((2 * shape.positions) - 1);
  return problem;
}

// The workspace starts poisoned, and has a guard after it.
void HstuFixture::call(const std::string& module, Args args, const HstuSetup& setup) {
  const Op op = op_for(module, setup.params);
  const std::size_t bytes = op.query(args).workspace_bytes;
  const Buffer workspace = poisoned(u8, {static_cast<std::int64_t>(bytes) + 256});
  op(args, nullptr, workspace.as_workspace().first(bytes));
  EXPECT_EQ(bytes_of(workspace).substr(bytes), std::string(256, '\xff'));
}

Numbers HstuFixture::forward(const HstuProblem& problem, const HstuSetup& setup, int last_queries) {
  const HstuTensors tensors(device, problem, setup, last_queries);
  HstuSetup unfused = setup;
  std::erase_if(unfused.params, [](const kiln_param& param) { return param.name == std::string("FUSED"); });
  call("hstu_attention", hstu_args(tensors.inputs(), tensors.output()), unfused);
  return tensors.read("out");
}

HstuResults HstuFixture::backward(const HstuProblem& problem, const HstuSetup& setup) {
  const HstuTensors tensors(device, problem, setup);
  call("hstu_attention_backward", hstu_args(tensors.inputs(), tensors.gradients()), setup);
  HstuResults results;
  for (const char* name : {"dq", "dk", "dv"}) results[name] = tensors.read(name);
  if (!problem.ts_weights.empty()) results["d_ts_weights"] = tensors.read("d_ts_weights");
  if (!problem.pos_weights.empty()) results["d_pos_weights"] = tensors.read("d_pos_weights");
  return results;
}

HstuResults HstuFixture::both_ways(const HstuProblem& problem, const HstuSetup& setup) {
  HstuResults results = backward(problem, setup);
  results["out"] = forward(problem, setup);
  return results;
}

// A norm would hide one wrong pair, so each element is also held to a share of the largest.
void HstuFixture::expect_results(const HstuProblem& problem, const HstuSetup& setup,
                                 const HstuResults& wanted) {
  const double limit = setup.type.bits == 32 ? 1e-5 : setup.type.code == KILN_BFLOAT ? 1e-2 : 2e-3;
  const HstuResults got = both_ways(problem, setup);
  EXPECT_EQ(got.size(), wanted.size());
  for (const auto& [name, values] : wanted) {
    EXPECT_LE(relative_error(got.at(name), values), limit) << name;
    const double largest =
        std::abs(std::ranges::max(values, {}, [](double value) { return std::abs(value); }));
    EXPECT_TRUE(are_near(got.at(name), values, 0, limit * largest)) << name;
  }
}

void HstuFixture::check_problem(const HstuProblem& problem, const HstuSetup& setup) {
  SCOPED_TRACE(fmt::format("offsets {}, targets {}, window {}, context {}, heads {} of {} and {}",
                           fmt::join(problem.offsets, " "), fmt::join(problem.targets, " "), problem.window,
                           problem.context, problem.heads, problem.qk_size, problem.v_size));
  expect_results(problem, setup, hstu_reference(problem));
}

std::vector<Place> hstu_places() {
  return {{"cpu", "portable"},   {"cpu:wave64", "portable"}, {"cpu:wave64", "mfma"},
          {"cpu:sm_90a", "mma"}, {"cpu:sm_90a", "hopper"},   {"cuda", "portable"},
          {"cuda", "mma"},       {"cuda", "hopper"},         {"hip", "portable"},
          {"hip", "mfma"}};
}

}  // namespace kiln::test
