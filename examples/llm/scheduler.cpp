// Continuous batching: a request joins the batch as soon as a row and enough pages are free.
#include <iostream>
#include <list>
#include <numeric>

#include "engine.hpp"
#include "json.hpp"

namespace llm {
namespace {

// The host looks for stop tokens this often. Fewer steps leave a GPU idle more, and more waste work after a
// stop.
constexpr Size kStepsAtOnce = 8;

struct Request : Sequence {
  Size id = 0, prompt = 0, end = 0;  // The last two are lengths.
};

Request parse_request(const std::string& line, Size id, const Settings& settings, const Config& config) {
  const Json given = Json::parse(line, [](int depth, auto&&...) {
    return require(depth < 8, "the request is nested too deeply"), true;
  });
  const Json tokens = member(given, "tokens");
  require(tokens.is_array() && !tokens.empty(), "tokens must be a list of at least one token");
  for (const auto& item : given.items())
    require(item.key() == "tokens" || item.key() == "max_tokens" || item.key() == "seed", "{} is not known",
            item.key());
  Request request{{}, id, std::ssize(tokens)};
  for (const Json& token : tokens)
    request.tokens.push_back(static_cast<int>(integer(token, "a token", 0, config.vocabulary - 1)));
  const Size room = std::min(settings.context, settings.cache_tokens);
  require(request.prompt < room, "a prompt of {} tokens does not fit, with an answer, in {}", request.prompt,
          room);
  request.end =
      std::min(room, request.prompt + integer(member(given, "max_tokens", 128), "max_tokens", 1, INT32_MAX));
  request.seed = integer(member(given, "seed", id), "seed", 0, Size{1} << 53);
  return request;
}

// The answer, if the request is done. Tokens after a stop token are dropped.
Json answer_to(const Request& request, const Config& config) {
  const auto first = request.tokens.begin() + request.prompt, last = request.tokens.end();
  const auto stop = std::find_first_of(first, last, config.stop_tokens.begin(), config.stop_tokens.end());
  if (stop == last && std::ssize(request.tokens) < request.end) return {};
  Json answer{{"request", request.id},
              {"tokens", std::vector(first, stop == last ? last : stop + 1)},
              {"finish", stop == last ? "length" : "stop"}};
  if (!request.logits.empty()) answer["logits"] = request.logits;
  return answer;
}

}  // namespace

bool serve(Engine& engine, const Config& config, std::istream& requests, bool prints) {
  const Settings& settings = engine.settings();
  const auto print = [&](const Json& answer) {
    if (prints)
      std::cout << answer.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  };
  std::list<Request> waiting, running;
  Size count = 0;
  for (std::string line; std::getline(requests, line); ++count) {
    try {
      waiting.push_back(parse_request(line, count, settings, config));
    } catch (const std::exception& error) {
      print({{"request", count}, {"error", error.what()}});
    }
  }
  const bool all_are_good = std::ssize(waiting) == count;

  std::vector<int> free_pages(pages_for(settings.cache_tokens));
  std::iota(free_pages.begin(), free_pages.end(), 0);
  while (!waiting.empty() || !running.empty()) {
    // A request takes all its pages at once, so none can run out later.
    const Size needed = waiting.empty() ? 0 : pages_for(waiting.front().end);
    if (needed > 0 && needed <= std::ssize(free_pages) && std::ssize(running) < settings.batch) {
      running.splice(running.end(), waiting, waiting.begin());
      running.back().pages.assign(free_pages.end() - needed, free_pages.end());
      free_pages.resize(free_pages.size() - needed);
      engine.prefill(running.back());
    } else {
      std::vector<Sequence*> batch;
      Size steps = settings.keeps_logits ? 1 : kStepsAtOnce;
      for (Request& request : running)
        batch.push_back(&request), steps = std::min(steps, request.end - std::ssize(request.tokens));
      engine.decode(batch, steps);
    }
    running.remove_if([&](const Request& request) {
      const Json answer = answer_to(request, config);
      if (answer.is_null()) return false;
      print(answer);
      free_pages.insert(free_pages.end(), request.pages.begin(), request.pages.end());
      return true;
    });
  }
  return all_are_good;
}

}  // namespace llm
