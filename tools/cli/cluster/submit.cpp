// kiln cluster k8s|slurm [OPTION]... -- COMMAND, and kiln cluster setup
#include <unistd.h>

#include "runtime/base/new_file.hpp"
#include "runtime/base/process.hpp"
#include "runtime/base/text.hpp"
#include "runtime/base/units.hpp"
#include "runtime/base/warn.hpp"
#include "tools/cli/cluster/request.hpp"
#include "tools/cli/output.hpp"
#include "tools/cluster/kubernetes.hpp"
#include "tools/cluster/slurm.hpp"

namespace kiln::core {
namespace {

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
  if (!accelerator.resource.empty() && accelerator.labels.empty())
    warn("no label stands for {}, so any {} will do; give a --node-selector", accelerator.type,
         accelerator.resource);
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
  const Manifest job = job_manifest(request.job(), nodes);
  if (!request.output.empty()) check_is_on_volume(request.output, request.options.mount);
  warn_of_any_gpu(nodes.accelerator);
  if (nodes.need_reserving()) {
    warn(
        "GKE has no {} on demand, so this job runs only on nodes that you have reserved; if there are none, "
        "give "
        "--capacity spot, flex or queued",
        nodes.accelerator.type);
  }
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
  // A bare number would be seconds here, and is minutes to Slurm's users.
  if (const std::string& time = request.options.max_run_duration; !time.empty())
    parse_duration(time, "--max-run-duration");
  const fs::path folder = fs::current_path(), kiln = fs::read_symlink("/proc/self/exe");
  check_is_text({folder, kiln});
  const Job job = request.job(shell_text({"cd", folder}) + " && ");
  if (request.options.submit && job.kind == Job::Kind::kShardsOfKiln) {
    // The shards will read these same files, so a fault in them need not wait for its turn.
    for (const auto& [name, value] : job.variables) ::setenv(name.c_str(), value.c_str(), 1);
    ShardedCommand(invocation).work();
  }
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
