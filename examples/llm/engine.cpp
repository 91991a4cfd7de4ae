#include "engine.hpp"

#include <kiln/ops/embedding.hpp>

namespace llm {
namespace {

// With attention's workspace of up to 64 MiB and the small tensors, this comes to 256 MiB.
constexpr Size kScratchBytes = 188 << 20;

Settings fitted(Settings settings, const Config& c) {
  const Size token_bytes = 2 * ((2 * c.width) + c.q_width() + std::max(c.qkv_width(), c.intermediate) +
                                (c.experts_a_token * (c.width + c.intermediate)));
  settings.context = std::min(settings.context, c.max_positions);
  // A chunk's activations get what the logits and the rotation's table leave.
  const Size room =
      kScratchBytes - (4 * settings.batch * c.vocabulary) - (4 * settings.context * c.head_size);
  settings.chunk =
      std::min({settings.chunk, settings.context, std::max<Size>(room / token_bytes / 64 * 64, 64)});
  if (settings.cache_tokens == 0)
    settings.cache_tokens = settings.batch * pages_for(settings.context) * kPageSize;
  require(settings.cache_tokens <= INT32_MAX - kPageSize, "a cache of {} tokens is too large",
          settings.cache_tokens);
  return settings;
}

}  // namespace

Engine::Engine(Platform& platform, const Weights& weights, const Settings& settings)
    : platform_(platform),
      weights_(weights),
      settings_(fitted(settings, weights.config)),
      model_(platform, weights, std::max(settings_.chunk, settings_.batch), settings_.context,
             pages_for(settings_.cache_tokens)),
      tokens_(platform.device, kiln::i32, {std::max(settings_.chunk, settings_.batch)}),
      positions_(platform.device, kiln::i32, tokens_.shape()),
      slots_(platform.device, kiln::i32, tokens_.shape()),
      q_offsets_(platform.device, kiln::i32, {2}),
      kv_lens_(platform.device, kiln::i32, {settings_.batch}),
      page_table_(platform.device, kiln::i32, {settings_.batch, pages_for(settings_.context)}),
      seeds_(platform.device, kiln::i64, {settings_.batch}),
      history_(platform.device, kiln::i32, {settings_.batch, kMostSteps}),
      logits_(platform.device, kiln::f32, {settings_.batch, weights.config.vocabulary}) {
  model_.prepare([&] {
    queue_step();
    for (Size tokens = 0; tokens < settings_.chunk;) queue_chunk(tokens = padded(tokens + 1));
    queue_sampling(model_.x(1), view(positions_, {1}));
  });
  step_ = platform.capture([this] { queue_step(); });
}

// Chunks are padded to a few sizes, so that the kernels which are prepared, or recorded, serve any prompt.
Size Engine::padded(Size tokens) const {
  const Size unit = tokens <= 64 ? 64 : tokens <= 512 ? 256 : 1024;
  return std::min((tokens + unit - 1) / unit * unit, settings_.chunk);
}

void Engine::queue_chunk(Size tokens) {
  model_.run("embedding", {view(tokens_, {tokens}), weights_.embedding, model_.x(tokens)});
  model_.forward({view(positions_, {tokens}), view(slots_, {tokens}),
                  view(page_table_, {1, page_table_.shape()[1]}), view(kv_lens_, {1}), &q_offsets_});
}

// The noise depends on a sequence's seed and position, and so not on the batch or the rank.
void Engine::queue_sampling(const Tensor& x, const Tensor& positions) {
  const Size rows = x.shape()[0];
  const Tensor logits = view(logits_, {rows, weights_.config.vocabulary});
  model_.head(x, logits);
  model_.run("sample", {logits, view(tokens_, {rows}), /*valid=*/{}, settings_.temperature, settings_.top_k,
                        settings_.top_p, /*min_p=*/{}, view(seeds_, {rows}), /*offset=*/positions});
}

// All that changes from step to step is on the device, and each step leaves the next one's tokens there.
void Engine::queue_step() {
  const Size rows = settings_.batch;
  const Batch batch{view(positions_, {rows}), view(slots_, {rows}), page_table_, kv_lens_};
  const kiln::DecodeState state{kv_lens_, page_table_, kPageSize, batch.positions, batch.slots, &history_};
  model_.run("decode_inputs",
             kiln::decode_inputs_args(view(tokens_, {rows}), weights_.embedding, model_.x(rows), state));
  model_.forward(batch);
  queue_sampling(model_.x(rows), batch.positions);
}

// The rows that are left over get the length 0, which keeps them idle.
void Engine::upload_sequences(std::span<Sequence* const> sequences) {
  const Size rows = settings_.batch, width = page_table_.shape()[1];
  std::vector<int> tokens(rows, -1), lengths(rows), table(rows * width, -1);
  std::vector<Size> seeds(rows);
  for (Size row = 0; const Sequence* sequence : sequences) {
    tokens[row] = sequence->tokens.back(), seeds[row] = sequence->seed;
    lengths[row] = static_cast<int>(sequence->tokens.size() - 1);
    std::ranges::copy(sequence->pages, &table[row++ * width]);
  }
  upload(tokens, tokens_, platform_.stream), upload(lengths, kv_lens_, platform_.stream);
  upload(table, page_table_, platform_.stream), upload(seeds, seeds_, platform_.stream);
}

// Waits for the device, and returns the tokens that were sampled last.
std::vector<int> Engine::collect(std::span<Sequence* const> sequences) {
  platform_.synchronize();
  if (settings_.keeps_logits) {
    const std::vector<float> logits = logits_.download<float>(platform_.stream);
    auto row = logits.begin();
    for (Sequence* sequence : sequences)
      sequence->logits.emplace_back(row, row + logits_.shape()[1]), row += logits_.shape()[1];
  }
  return tokens_.download<int>(platform_.stream);
}

void Engine::prefill(Sequence& sequence) {
  const std::array alone{&sequence};
  upload_sequences(alone);
  const auto length = static_cast<int>(sequence.tokens.size());
  int count = 0;
  for (int first = 0; first < length; first += count) {
    count = std::min(length - first, static_cast<int>(settings_.chunk));
    // Padding has no token and no slot, and no sequence owns its queries.
    std::vector<int> tokens(padded(count), -1), slots = tokens, positions = tokens;
    for (int i = 0, at = first; i < count; ++i, ++at) {
      tokens[i] = sequence.tokens[at], positions[i] = at;
      slots[i] = (sequence.pages[at / kPageSize] * kPageSize) + (at % kPageSize);
    }
    const kiln::Stream stream = platform_.stream;
    upload(tokens, tokens_, stream), upload(positions, positions_, stream), upload(slots, slots_, stream);
    upload(std::vector{0, count}, q_offsets_, stream), upload(std::vector{first + count}, kv_lens_, stream);
    queue_chunk(padded(count));
  }
  queue_sampling(model_.x(1, count - 1), view(positions_, {1}, count - 1));
  sequence.tokens.push_back(collect(alone)[0]);
}

void Engine::decode(std::span<Sequence* const> sequences, Size steps) {
  upload_sequences(sequences);
  for (Size i = 0; i < steps; ++i) step_();
  const std::vector<int> last = collect(sequences), history = history_.download<int>(platform_.stream);
  for (Size row = 0; row < std::ssize(sequences); ++row) {
    std::vector<int>& tokens = sequences[row]->tokens;
    for (Size i = 1; i < steps; ++i)
      tokens.push_back(history[(row * kMostSteps) + (std::ssize(tokens) % kMostSteps)]);
    tokens.push_back(last[row]);
  }
}

}  // namespace llm
