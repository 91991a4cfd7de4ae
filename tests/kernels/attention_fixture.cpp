#include "tests/kernels/attention_fixture.hpp"

#include <cmath>
#include <numeric>

namespace kiln::test {
namespace {

void* moved_by(const Tensor& tensor, std::int64_t elements) {
  return static_cast<char*>(tensor.data()) + (elements * tensor.dtype().bits / 8);
}

Rows regrouped(const Rows& rows, std::size_t width) {
  Rows result;
  for (const Numbers& row : rows) {
    for (const double value : row) {
      if (result.empty() || result.back().size() == width) result.emplace_back();
      result.back().push_back(value);
    }
  }
  return result;
}

bool is_ever_seen(const AttentionProblem& problem, const AttentionSequence& sequence, int key) {
  const auto keys = static_cast<int>(sequence.k.size()), queries = static_cast<int>(sequence.q.size());
  return queries > 0 && problem.shows(std::clamp(key, keys - queries, keys - 1), key);
}

}  // namespace

AttentionTensors::AttentionTensors(Device device, const AttentionProblem& problem,
                                   const AttentionSetup& setup)
    : device_(device), problem_(problem), setup_(setup) {
  const AttentionRules& rules = problem.rules;
  const auto given = [&](const Numbers& values) {
    return values.empty() ? nullptr : &add(f32, values, {std::ssize(values)});
  };
  options = {.scale = rules.scale,
             .causal = rules.causal,
             .window_left = rules.window_left,
             .window_right = rules.window_right,
             .softcap = rules.softcap,
             .alibi_slopes = given(rules.slopes),
             .sinks = given(rules.sinks),
             .max_q_len = setup.max_q_len,
             .batch_invariant = setup.batch_invariant};
  if (!rules.k_scale.empty())
    options.k_scale = *given(rules.k_scale), options.v_scale = *given(rules.v_scale);
  add_queries();
  add_cache();
}

const Tensor& AttentionTensors::add(DType dtype, const Numbers& values, const Dims& shape) {
  return views_.emplace_back(memory_.emplace_back(device_, dtype, Rows{values}).data(), device_, dtype,
                             shape);
}

void AttentionTensors::add_queries() {
  const std::int64_t heads = problem_.heads, width = problem_.query_size();
  Rows tokens(problem_.rows_before, Numbers(heads * width, kNan));
  Numbers offsets{static_cast<double>(tokens.size())};
  for (const AttentionSequence& sequence : problem_.sequences) {
    tokens.insert(tokens.end(), sequence.q.begin(), sequence.q.end());
    offsets.push_back(static_cast<double>(tokens.size()));
  }
  tokens.insert(tokens.end(), problem_.rows_after, Numbers(heads * width, kNan));
  options.q_offsets = &add(i32, offsets, {std::ssize(offsets)});

  const std::int64_t count = std::ssize(tokens);
  const auto heads_of = [&](const Matrix& matrix, std::int64_t first, std::int64_t size) {
    const std::int64_t stride = matrix.view().strides[0];
    return &views_.emplace_back(moved_by(matrix, first), device_, setup_.type, Dims{count, heads, size},
                                Dims{heads * stride, stride, 1});
  };
  const Matrix& q = memory_.emplace_back(device_, setup_.type, regrouped(tokens, width), setup_.gaps);
  q_ = heads_of(q, 0, problem_.size);
  q_latent_ = heads_of(q, problem_.size, width - problem_.size);
  out_rows_ = &memory_.emplace_back(device_, setup_.type, count * heads, problem_.value_size, setup_.gaps);
  out_ = heads_of(*out_rows_, 0, problem_.value_size);
  options.lse = lse_rows_ = &memory_.emplace_back(device_, f32, count, heads, Gaps{1});
}

// It also adds the tensors that lead to those slots.
std::vector<Numbers> AttentionTensors::slots_of_keys(std::int64_t& pages, std::int64_t& page_rows) {
  const std::int64_t count = std::ssize(problem_.sequences);
  Numbers lengths, starts, offsets{0};
  std::int64_t longest = 1;
  for (const AttentionSequence& sequence : problem_.sequences) {
    starts.push_back(static_cast<double>(setup_.padding * std::ssize(starts)));
    lengths.push_back(static_cast<double>(sequence.k.size()));
    offsets.push_back(offsets.back() + starts.back() + lengths.back() + 1);
    longest = std::max(longest, std::int64_t{std::llround(starts.back() + lengths.back() + 1)});
  }
  options.kv_lens = &add(i32, lengths, {count});
  if (setup_.padding > 0) options.kv_starts = &add(i64, starts, {count});
  const bool is_paged = setup_.form == CacheForm::kPaged, is_packed = setup_.form == CacheForm::kPacked;
  page_rows = is_paged ? setup_.page_rows : is_packed ? std::llround(offsets.back()) : longest;
  const std::int64_t width = (longest + page_rows - 1) / page_rows;
  pages = is_packed ? 1 : count * width;

  Numbers order(pages), table(pages);
  std::iota(order.begin(), order.end(), 0);
  if (is_paged) std::ranges::shuffle(order, std::mt19937_64(pages));
  for (std::int64_t i = 0; i < pages; ++i) table[i] = i % 2 == 0 ? -1 : INT32_MAX;
  std::vector<Numbers> slots(count);
  for (std::int64_t b = 0; b < count; ++b) {
    for (int key = 0; key < lengths[b]; ++key) {
      const std::int64_t x = std::llround(starts[b] + (is_packed ? offsets[b] : 0)) + key;
      const std::int64_t entry = is_packed ? 0 : (b * width) + (x / page_rows);
      const bool is_seen = is_ever_seen(problem_, problem_.sequences[b], key);
      slots[b].push_back(is_seen ? (order[entry] * static_cast<double>(page_rows)) +
                                       static_cast<double>(x % page_rows)
                                 : -1);
      if (is_seen) table[entry] = order[entry];
    }
  }
  if (is_paged) options.page_table = &add(i32, table, {count, width});
  if (is_packed) options.kv_offsets = &add(i32, offsets, {count + 1});
  return slots;
}

void AttentionTensors::add_cache() {
  std::int64_t pages = 0, page_rows = 0;
  const std::vector<Numbers> slots = slots_of_keys(pages, page_rows);
  const std::int64_t heads = problem_.kv_heads, size = problem_.size, value_size = problem_.value_size;
  const std::int64_t row_step = setup_.heads_first ? 1 : heads,
                     head_step = setup_.heads_first ? page_rows : 1;
  Rows cache(pages * page_rows * heads, Numbers(size + value_size, kNan));
  for (std::size_t b = 0; b < slots.size(); ++b) {
    for (std::size_t key = 0; key < slots[b].size(); ++key) {
      const std::int64_t slot = std::llround(slots[b][key]);
      for (std::int64_t head = 0; head < heads && slot >= 0; ++head) {
        Numbers& row = cache[(slot / page_rows * page_rows * heads) + (slot % page_rows * row_step) +
                             (head * head_step)];
        std::copy_n(problem_.sequences[b].k[key].begin() + (head * size), size, row.begin());
        std::copy_n(problem_.sequences[b].v[key].begin() + (head * value_size), value_size,
                    row.begin() + size);
      }
    }
  }
  const Matrix& matrix = memory_.emplace_back(device_, setup_.cache_type, cache, setup_.gaps);
  const std::int64_t stride = matrix.view().strides[0];
  const auto view = [&](std::int64_t first, std::int64_t columns) {
    std::vector shape{pages, page_rows, heads, columns};
    std::vector<std::int64_t> strides{page_rows * heads * stride, row_step * stride, head_step * stride, 1};
    const std::ptrdiff_t left_out = problem_.is_mla ? 2 : 0;
    if (problem_.is_mla || setup_.form == CacheForm::kPacked)
      shape.erase(shape.begin() + left_out), strides.erase(strides.begin() + left_out);
    return &views_.emplace_back(moved_by(matrix, first), device_, setup_.cache_type, shape, strides);
  };
  k_ = view(0, size), v_ = view(size, value_size);
}

std::vector<Arg> AttentionTensors::args() const {
  const auto listed = [](const auto& args) { return std::vector(args.begin(), args.end()); };
  if (!problem_.is_mla) return listed(attention_args(*q_, *k_, *v_, *out_, options));
  return listed(mla_decode_args(
      {*q_latent_, *q_, *v_, *k_, *options.page_table, *options.kv_lens, options.scale, options.q_offsets,
       options.k_scale, options.causal, options.lse, options.max_q_len, options.batch_invariant},
      *out_));
}

AttentionResults AttentionTensors::results() const {
  return {regrouped(out_rows_->rows(), static_cast<std::size_t>(problem_.heads) * problem_.value_size),
          lse_rows_->rows()};
}

void AttentionFixture::SetUp() {
  OnDevice::SetUp();
  if (!IsSkipped()) skip_unless_served("attention");
}

AttentionProblem AttentionFixture::drawn(AttentionProblem problem, const std::vector<Lengths>& lengths,
                                         const AttentionSetup& setup) {
  const auto rows = [&](int count, int heads, std::size_t size, DType type) {
    Rows made(count);
    for (Numbers& row : made) row = rounded_to(type, normal_numbers(random, heads * size));
    return made;
  };
  for (const auto [queries, keys] : lengths)
    problem.sequences.push_back({rows(queries, problem.heads, problem.query_size(), setup.type),
                                 rows(keys, problem.kv_heads, problem.size, setup.cache_type),
                                 rows(keys, problem.kv_heads, problem.value_size, setup.cache_type)});
  return problem;
}

void AttentionFixture::call(const std::string& module, Args args, const AttentionSetup& setup) {
  const Op op = op_for(module, setup.params);
  const std::size_t bytes = op.query(args).workspace_bytes;
  EXPECT_LE(bytes, 64 << 20);
  const Buffer workspace = poisoned(u8, {static_cast<std::int64_t>(bytes) + 256});
  op(args, nullptr, workspace.as_workspace().first(bytes));
  EXPECT_EQ(bytes_of(workspace).substr(bytes), std::string(256, '\xff'));
}

AttentionResults AttentionFixture::run(const AttentionProblem& problem, const AttentionSetup& setup) {
  const AttentionTensors tensors(device, problem, setup);
  call(problem.is_mla ? "mla_decode" : "attention", tensors.args(), setup);
  return tensors.results();
}

// Token by token, since a norm over all of them would hide one wrong row.
void AttentionFixture::expect_near(const AttentionResults& got, const AttentionResults& wanted, DType type) {
  const double limit = type.bits == 32 ? 1e-5 : type.code == KILN_BFLOAT ? 1e-2 : 2e-3;
  ASSERT_EQ(got.out.size(), wanted.out.size());
  for (std::size_t token = 0; token < wanted.out.size(); ++token) {
    ASSERT_LE(relative_error(got.out[token], wanted.out[token]), limit) << "token " << token;
    ASSERT_TRUE(are_near(got.lse[token], wanted.lse[token], 1e-4, 1e-4)) << "token " << token;
  }
}

void AttentionFixture::check(const AttentionProblem& problem, const AttentionSetup& setup) {
  std::string lengths;
  for (const AttentionSequence& sequence : problem.sequences)
    lengths += fmt::format(" {}/{}", sequence.q.size(), sequence.k.size());
  SCOPED_TRACE(fmt::format("lengths{}, causal {}, window {} {}, hint {}", lengths, problem.rules.causal,
                           problem.rules.window_left, problem.rules.window_right, setup.max_q_len));
  expect_near(run(problem, setup), attention_reference(problem), setup.type);
}

std::vector<Place> attention_places() {
  return {{"cpu", "portable"},      {"cpu:wave64", "mfma"}, {"cpu:sm_90a", "mma"},
          {"cpu:sm_90a", "hopper"}, {"cuda", "portable"},   {"cuda", "mma"},
          {"cuda", "hopper"},       {"hip", "portable"},    {"hip", "mfma"}};
}

}  // namespace kiln::test
