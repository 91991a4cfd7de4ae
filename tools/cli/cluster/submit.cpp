// kiln cluster k8s|slurm [OPTION]... -- COMMAND, and kiln cluster setup
#include <unistd.h>

#include "runtime/base/new_file.hpp"
#include "runtime/base/text.hpp"
#include "tools/cli/cluster/sharded_command.hpp"
#include "tools/cli/command_line.hpp"
#include "tools/cli/output.hpp"
#include "tools/cluster/kubernetes.hpp"
#include "tools/cluster/slurm.hpp"
#include "tools/common/process.hpp"

namespace kiln::core {
namespace {

void warn(std::string_view message) { fmt::print(stderr, "kiln: {}\n", message); }

// Manifests and the shards' records are Unicode.
void check_is_text(const Words& words) {
  for (const std::string& word : words) try {
      (void)Report(word).dump();
    } catch (const Report::exception&) {
      fail(KILN_INVALID_ARGUMENT, "'{}' is not UTF-8, so a job cannot carry it", word);
    }
}

// This command line up to `--`, less what a rerun does otherwise.
std::string submitter_of(const Invocation& invocation) {
  Words kept{"kiln"};
  for (auto word = invocation.words.begin(); word < invocation.words.end(); ++word) {
    const std::string option = word->substr(0, word->find('='));
    if (option != "--only" && option != "--name" && option != "--submit" && option != "--json")
      kept.push_back(*word);
    else if (*word == "--only" || *word == "--name")
      ++word;
  }
  return shell_text(kept);
}

// What was asked for, with options that suit its command.
struct Request {
  explicit Request(const Invocation& invocation)
      : options(invocation.cluster), words(ShardedCommand::words_in(invocation)) {
    check_is_text(invocation.words);
    check_is_text(words);
    if (is_a_command(words.front())) kind = Job::Kind::kOtherKiln;
    if (kind != Job::Kind::kProgram && !options.tpu.empty()) {
      fail(KILN_INVALID_ARGUMENT,
           "Kiln has no TPU back end, so it cannot {} there; --tpu is for a program of your own",
           words.front());
    }
    if (kind == Job::Kind::kProgram) {
      warn(fmt::format("{}{} is no command of Kiln's, so each shard runs it as it is",
                       options.tpu.empty() ? "" : "Kiln has no TPU back end; ", words.front()));
    } else if (ShardedCommand::can_be(words)) {
      adapt_to(ShardedCommand(invocation));
    } else if (words.front() == "cluster") {
      do_without_accelerator("collecting");
      options.shards = 1;
    }
  }

  void adapt_to(const ShardedCommand& command) {
    command.check_output();
    kind = Job::Kind::kShardsOfKiln;
    output = command.given.output;
    const Invocation& given = command.given;
    if (command.tunes()) {
      if (options.gpu.empty() && given.devices.empty())
        warn("without --gpu, a shard may be given none, and will then tune for the CPU");
      return;
    }
    do_without_accelerator("precompiling");
    if (given.device.empty() && (given.archs.empty() || std::ranges::count(given.archs, "native") > 0))
      warn("the shards get no GPU, so the native target is their CPU; name the GPUs with --arch");
  }

  void do_without_accelerator(std::string_view task) {
    if (options.gpu.empty()) return;
    warn(fmt::format("{} needs no accelerator, so none is asked for", task));
    options.gpu.clear();
    options.node_selectors.clear();
    if (options.capacity == "flex" || options.capacity == "queued") options.capacity = "on-demand";
  }

  ClusterOptions options;
  Words words;
  Job::Kind kind = Job::Kind::kProgram;
  std::string output;
};

void check_is_on_volume(const std::string& output, const fs::path& mount) {
  const fs::path within = (mount / output).lexically_normal().lexically_relative(mount.lexically_normal());
  if (within.empty() || *within.begin() == "..")
    fail(KILN_INVALID_ARGUMENT, "-o {} is outside the volume, which is at {}, and would be lost with the pod",
         output, mount.native());
}

Report list_of(const Manifest& manifests) {
  return {{"apiVersion", "v1"}, {"kind", "List"}, {"items", manifests}};
}

// On the server's side, since that refuses to suspend again a Job that Kueue has started.
int apply(const Manifest& manifests, bool as_json) {
  const FileDescriptor input = memory_file(list_of(manifests).dump());
  ::lseek(input.get(), 0, SEEK_SET);
  const Process::Outcome outcome =
      Process({"kubectl", "apply", "--server-side", "--field-manager=kiln", "-f", "-"}, {}, input).wait();
  if (outcome.status != 0) {
    const bool has_run =
        manifests.front()["kind"] == "Job" && outcome.err.find("conflict") != std::string::npos;
    fail(KILN_IO_ERROR, "{}",
         has_run ? fmt::format("there is a Job {} already; delete it, or give another --name",
                               plain_text(manifests.front()["metadata"]["name"]))
                 : fmt::format("kubectl failed: {}", trimmed(outcome.err)));
  }
  fmt::print(stderr, "{}", outcome.err);
  if (as_json)
    print_json(list_of(manifests));
  else
    fmt::print("{}", outcome.out);
  return 0;
}

int print_or_apply(const Manifest& manifests, const Invocation& invocation) {
  if (invocation.cluster.submit) return apply(manifests, invocation.json);
  if (invocation.json)
    print_json(list_of(manifests));
  else
    fmt::print("{}", yaml_text(manifests));
  return 0;
}

void warn_of_any_gpu(const Accelerator& accelerator) {
  if (accelerator.kind == Accelerator::Kind::kAmd && accelerator.labels.empty())
    warn(fmt::format("the label of {} is not known, so any AMD GPU will do; give a --node-selector",
                     accelerator.type));
}

// Returns the jobs' ids.
Words submit_script(const std::string& script) {
  const TemporaryFolder folder(fs::temp_directory_path(), "kiln-job");
  write_file_atomically(folder.path() / "job.sh", script);
  const Process::Outcome outcome =
      Process({"sh", folder.path() / "job.sh"}, {{"SLURM_ARRAY_TASK_ID", ""}}).wait();
  Words ids = split(outcome.out, '\n');
  if (outcome.status != 0) {
    fail(KILN_IO_ERROR, "{}: {}",
         ids.empty() ? "nothing was submitted"
                     : fmt::format("job {} was submitted, but not its merge", ids.front()),
         trimmed(outcome.err));
  }
  fmt::print(stderr, "{}", outcome.err);
  return ids;
}

}  // namespace

int run_cluster_k8s(Runtime& /*runtime*/, const Invocation& invocation) {
  const Request request(invocation);
  const Nodes nodes(request.options);
  const Manifest job =
      job_manifest({request.options, request.kind, request.words, submitter_of(invocation)}, nodes);
  if (!request.output.empty()) check_is_on_volume(request.output, request.options.mount);
  warn_of_any_gpu(nodes.accelerator);
  return print_or_apply(Manifest::array({job}), invocation);
}

int run_cluster_setup(Runtime& /*runtime*/, const Invocation& invocation) {
  const ClusterOptions& options = invocation.cluster;
  const Nodes nodes(options);
  Manifest manifests = kueue_manifests(options, nodes);
  const Words pool = node_pool_command(options, nodes);
  warn_of_any_gpu(nodes.accelerator);
  if (!options.tpu.empty()) warn("Kiln has no TPU back end; these nodes are for a program of your own");
  if (pool.empty()) return print_or_apply(manifests, invocation);
  manifests.front()["metadata"]["annotations"]["kiln/node-pool-command"] = shell_text(pool);
  print_or_apply(manifests, invocation);
  if (!invocation.json) fmt::print("# The nodes come from:\n# {}\n", shell_text(pool));
  return 0;
}

int run_cluster_slurm(Runtime& /*runtime*/, const Invocation& invocation) {
  const Request request(invocation);
  const fs::path folder = fs::current_path(), kiln = fs::read_symlink("/proc/self/exe");
  check_is_text({folder, kiln});
  const Job job(request.options, request.kind, request.words,
                fmt::format("{} && {}", shell_text({"cd", folder}), submitter_of(invocation)));
  const std::string script = slurm_script(job, kiln, folder, request.output);
  const Words ids = request.options.submit ? submit_script(script) : Words();
  if (invocation.json)
    print_json({{"script", script}, {"jobs", ids}});
  else if (ids.empty())
    fmt::print("{}", script);
  else
    fmt::print("Submitted the array job {}{}\n", ids.front(),
               ids.size() > 1 ? ", and its merge as " + ids.back() : "");
  return 0;
}

}  // namespace kiln::core
