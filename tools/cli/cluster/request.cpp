#include "tools/cli/cluster/request.hpp"

#include <random>

#include "runtime/base/warn.hpp"
#include "tools/cli/command_line.hpp"
#include "tools/cli/output.hpp"

namespace kiln::core {
namespace {

// The command line up to `--`, less what a rerun does otherwise.
Words submitter_of(const Invocation& invocation) {
  Words kept{"kiln"};
  bool is_a_value = false;
  for (const std::string& word : invocation.words) {
    if (std::exchange(is_a_value, word == "--only" || word == "--name")) continue;
    const std::string option = word.substr(0, word.find('='));
    if (option != "--only" && option != "--name" && option != "--submit" && option != "--json")
      kept.push_back(word);
  }
  return kept;
}

}  // namespace

Request::Request(const Invocation& invocation)
    : options(invocation.cluster),
      words_(ShardedCommand::words_in(invocation)),
      submitter_(submitter_of(invocation)) {
  check_is_text(invocation.words);
  check_is_text(words_);
  const std::string& first = words_.front();
  if (!is_a_command(first)) {
    warn("{}{} is no command of Kiln's, so each shard runs it as it is",
         options.tpu.empty() ? "" : "Kiln has no TPU back end; ", first);
    return;
  }
  if (!options.tpu.empty())
    fail(KILN_INVALID_ARGUMENT,
         "Kiln has no TPU back end, so it cannot {} there; --tpu is for a program of your own", first);
  if (ShardedCommand::can_be(words_)) {
    adapt_to(ShardedCommand(invocation));
    return;
  }
  kind_ = Job::Kind::kOtherKiln;
  if (std::exchange(options.shards, 1) > 1)
    warn("this command has no work to share out, so it gets one shard");
  if (first == "cluster" || first == "bundle" || first == "cache" || first == "tune")
    do_without_accelerator();
}

void Request::adapt_to(const ShardedCommand& command) {
  command.check_output();
  kind_ = Job::Kind::kShardsOfKiln;
  const Invocation& given = command.given;
  output = given.output;
  if (command.tunes()) {
    if (options.gpu.empty() && given.devices.empty())
      warn("without --gpu, a shard may be given none, and will then tune for the CPU");
    // Or an earlier job's shards would pass for this one's.
    if (given.retune && options.id.empty()) {
      options.id = fmt::format("{:08x}", std::random_device()());
      submitter_.insert(submitter_.end(), {"--id", options.id});
    }
    return;
  }
  do_without_accelerator();
  if (!given.archs.empty() && std::ranges::count(given.archs, "native") == 0) return;
  if (given.device.empty())
    warn("the shards get no GPU, so the native target is their CPU; name the GPUs with --arch");
  else if (!given.device.starts_with("cpu"))
    fail(KILN_INVALID_ARGUMENT, "the shards get no GPU, so they have no {}; name it with --arch",
         given.device);
}

void Request::do_without_accelerator() {
  if (options.gpu.empty()) return;
  warn("this command needs no accelerator, so none is asked for");
  options.gpu.clear();
  options.node_selectors.clear();
  if (options.capacity == "flex" || options.capacity == "queued") options.capacity = "on-demand";
}

void check_is_text(const Words& words) {
  for (const std::string& word : words) try {
      (void)Report(word).dump();
    } catch (const Report::exception&) {
      fail(KILN_INVALID_ARGUMENT, "'{}' is not UTF-8, so a job cannot carry it", word);
    }
}

}  // namespace kiln::core
