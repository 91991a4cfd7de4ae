// Every command and option.
#include "tools/cli/command_line.hpp"

#include <CLI/CLI.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace kiln::core {
namespace {

class CommandLine {
 public:
  explicit CommandLine(Invocation& given) : given_(given) {
    app.set_version_flag("--version", KILN_VERSION);
    app.add_flag("--json", given.json, "Print JSON");
    app.require_subcommand(0, 1);
    declare_operator_commands();
    declare_tuning_commands();
    declare_deployment_commands();
    declare_cache_commands();
    declare_cluster_commands();
  }

  CLI::App app{"Compiles, caches and runs GPU operators.", "kiln"};
  Command chosen = nullptr;

 private:
  CLI::App& command(CLI::App& parent, const char* name, const char* help, Command run) {
    CLI::App& added = *parent.add_subcommand(name, help);
    added.add_flag("--json", given_.json, "Print JSON");
    // A subcommand's callback comes before its parent's.
    added.callback([this, run] { chosen = chosen != nullptr ? chosen : run; });
    return added;
  }

  CLI::App& group(const char* name, const char* help) {
    CLI::App& added = *app.add_subcommand(name, help)->require_subcommand(1);
    added.add_flag("--json", given_.json, "Print JSON");
    return added;
  }

  // Each use of the option takes one value, so that a positional may follow it.
  static CLI::Option* add_list(CLI::App& to, const char* name, std::vector<std::string>& values,
                               const char* type, const char* help) {
    return to.add_option(name, values, help)->type_name(type)->allow_extra_args(false);
  }

  CLI::App& with_device(CLI::App& to) {
    to.add_option("--device", given_.device,
                  "cuda:N, hip:N, cpu, cpu:wave64 or cpu:sm_90a (default: the first GPU, else cpu)");
    return to;
  }

  static constexpr const char* kManyValues =
      "A scalar, a type or a dimension; or several, as M=1..8192 or M=1,17";

  CLI::App& with_choices(CLI::App& to, const char* settings = "A scalar, a type or a dimension") {
    add_list(to, "--set", given_.settings, "NAME=VALUE", settings);
    to.add_option("--variant", given_.variant, "Use this variant, or fail");
    add_list(to, "--param", given_.params, "NAME=VALUE", "A tuning parameter");
    return with_device(to);
  }

  CLI::App& with_arch(CLI::App& to) {
    to.add_option("--arch", given_.arch, "sm_90a, gfx942, cpu, ... (default: native, the device's)");
    return to;
  }

  CLI::App& with_workload(CLI::App& to) {
    add_list(to, "--trace", given_.traces, "FILE", "The calls that KILN_RECORD wrote");
    add_list(to, "--arch", given_.archs, "A[,A]", "sm_90a, gfx942, cpu, ... (default: native, the device's)")
        ->delimiter(',');
    to.add_flag("--generic", given_.generic,
                "The modules' generic forms, which stand in with KILN_JIT=background");
    return with_choices(to, kManyValues);
  }

  CLI::App& with_division(CLI::App& to) {
    to.add_option("--shard", given_.shard_text, "Do only this part")->type_name("I/N");
    to.add_option("-j,--jobs", given_.jobs, "Compiles at once (default: one a core)")
        ->check(CLI::Range(1, 1024));
    return to;
  }

  CLI::App& with_report(CLI::App& to) {
    to.add_option("--report", given_.report, "Write a page of plots")->type_name("F.html");
    return to;
  }

  CLI::App& with_bundle(CLI::App& to) {
    to.add_option("--bundle", given_.bundle, "Read this bundle instead")->type_name("FILE");
    return to;
  }

  CLI::App& with_subjects(CLI::App& to) {
    to.add_option("--module", given_.module, "Only this module's");
    to.add_option("--target,--arch", given_.target, "Only for sm_90a, gfx942, cuda, hip, cpu, ...");
    return to;
  }

  CLI::App& with_filters(CLI::App& to) {
    with_subjects(to).add_option("--older-than,--max-age", given_.older_than,
                                 "Only those unused for 30m, 12h, 7d, ...");
    return to;
  }

  CLI::App& operator_command(const char* name, const char* help, Command run) {
    CLI::App& added = command(app, name, help, run);
    added.add_option("module", given_.module, "The module's name")->required();
    return with_choices(added);
  }

  void declare_operator_commands() {
    with_device(command(app, "info",
                        "Show devices, compilers, the cache and the settings, and what is wrong with them",
                        run_info))
        .add_flag("--check", given_.check, "Exit with 1 if something is");
    CLI::App& starting = command(app, "new", "Start a module of your own", run_new);
    starting.add_option("name", given_.module, "Its name")->required();
    starting.add_option("--extends", given_.base, "Start from this module's hooks, and not from a kernel")
        ->check(CLI::IsMember({"attention"}));
    starting.add_option("-o,--out", given_.output, "Where (default: a folder of that name)")
        ->type_name("FOLDER");
    command(app, "complete", "What the last word after -- could become, for a shell", run_complete).group("");
    command(app, "ops", "List the modules, or describe one", run_ops)
        .add_option("module", given_.module, "The module's name");
    CLI::App& run = operator_command("run", "Run an operator on tensors in a safetensors file", run_run);
    run.add_option("--in", given_.input, "Tensors are taken from here by name")
        ->required()
        ->type_name("FILE");
    run.add_option("--out", given_.output, "The out and inout tensors are written here")
        ->required()
        ->type_name("FILE");
    with_arch(operator_command("render", "Print a kernel's source as it is compiled", run_render));
    with_report(operator_command("bench", "Time an operator on its module's cases", run_bench))
        .add_option("--ranks", given_.ranks,
                    "For a collective: how many (default: one for each GPU, or for each of --device A,B)")
        ->check(CLI::Range(1, 64));
    with_arch(
        operator_command("explain", "Say which variant and tuned row a call gets, and why", run_explain));
  }

  void declare_tuning_commands() {
    CLI::App& tune =
        with_division(with_report(command(app, "tune", "Find the fastest kernel for each shape", run_tune)));
    tune.add_option("module", given_.module, "The module's name");
    add_list(tune, "--shapes", given_.shape_lists, "CSV",
             "A shape list (default: the module's cases, unless there is a trace)");
    add_list(tune, "--trace", given_.traces, "FILE", "The calls that KILN_RECORD wrote");
    tune.add_option("-o,--out", given_.output, "The tuned table to write, or to resume")->type_name("CSV");
    add_list(tune, "--set", given_.settings, "NAME=VALUE", kManyValues);
    tune.add_option("--variant", given_.variant, "Search only this variant");
    add_list(tune, "--param", given_.params, "NAME=VALUE", "Search only with this value");
    add_list(tune, "--device", given_.devices, "D[,D]",
             "cuda:N, hip:N, cpu, cpu:wave64 or cpu:sm_90a (default: every GPU, else cpu)")
        ->delimiter(',');
    tune.add_option("--budget", given_.budget,
                    "For each shape: so many candidates, a time such as 30s, or all");
    tune.add_option("--timeout", given_.timeout, "The time after which a candidate counts as hung");
    tune.add_option("--seed", given_.seed, "For the search");
    tune.add_flag("--retune,--all", given_.retune, "Tune the shapes that the table has already, too");
    tune.add_flag("--no-libraries", given_.no_libraries, "Leave out the vendors' libraries");
    tune.add_flag("--dry-run", given_.dry_run, "Only print the distinct shapes");

    CLI::App& merge =
        command(tune, "merge", "Join tuned tables, keeping the fastest row on each shape", run_tune_merge);
    merge.add_option("tables", given_.inputs, "The tables")->required();
    merge.add_option("-o,--out", given_.output, "The joined table; rows that it has already take part")
        ->required()
        ->type_name("CSV");
  }

  void declare_deployment_commands() {
    CLI::App& precompile = with_workload(
        command(app, "precompile", "Compile into the cache or a bundle, with no GPU", run_precompile));
    precompile.add_option("modules", given_.modules,
                          "Their cases and tuned shapes (default: all, unless there is a trace)");
    precompile.add_option("-o,--out", given_.output, "Write a bundle, or add to one")->type_name("FILE");
    with_division(precompile);

    CLI::App& bundle = group("bundle", "Check, join and make bundles");
    CLI::App& check = with_workload(
        command(bundle, "check", "Prove that a bundle has every kernel that a trace or a range needs",
                run_bundle_check));
    check.add_option("bundle", given_.bundle, "The bundle")->required();
    check.add_option("modules", given_.modules,
                     "Their cases (default: the bundle's modules, unless there is a trace)");
    CLI::App& from_cache =
        command(bundle, "from-cache", "Put the cache's kernels in a bundle", run_bundle_from_cache);
    from_cache.add_option("-o,--out", given_.output, "The bundle to write or add to")
        ->required()
        ->type_name("FILE");
    with_subjects(from_cache);
    CLI::App& merge = command(bundle, "merge", "Join bundles into one", run_bundle_merge);
    merge.add_option("bundles", given_.inputs, "The bundles")->required();
    merge.add_option("-o,--out", given_.output, "The joined bundle; what it has already is kept")
        ->required()
        ->type_name("FILE");
  }

  void declare_cache_commands() {
    CLI::App& cache = group("cache", "Inspect and tidy the disk cache, or inspect a bundle");
    CLI::App& ls = with_filters(with_bundle(command(cache, "ls", "List the entries", run_cache_ls)));
    ls.add_option("--sort", given_.sort, "The order")
        ->check(CLI::IsMember({"key", "size", "age", "module", "target"}));
    ls.add_flag("--reverse", given_.reverse, "Reverse the order");
    CLI::App& show = with_bundle(command(cache, "show", "Describe one entry", run_cache_show));
    show.add_option("key", given_.key, "A key, or its beginning")->required();
    show.add_option("--extract", given_.output, "Write the binary here")->type_name("FILE");
    show.add_flag("--disassemble", given_.disassemble, "Print the machine code");
    with_bundle(command(cache, "stats", "Count the entries by module and target", run_cache_stats));
    with_bundle(command(cache, "verify", "Check every entry", run_cache_verify))
        .add_flag("--repair", given_.repair, "Remove the damaged ones");
    with_arch(
        with_choices(with_bundle(command(cache, "why", "Say how a kernel differs from the nearest entry",
                                         run_cache_why)),
                     kManyValues))
        .add_option("subject", given_.key, "A module, or a key (default: the latest entry)");
    CLI::App& prune = with_filters(command(cache, "prune", "Remove some entries", run_cache_prune));
    prune.add_option("--max-size", given_.max_size, "Only as many as it takes to fit 500M, 2G, ...");
    for (CLI::App* removing : {&prune, &command(cache, "clear", "Remove all entries", run_cache_clear)})
      removing->add_flag("--dry-run", given_.dry_run, "Only say which");
  }

  CLI::App& with_shards(CLI::App& to) {
    to.add_option("--shards", given_.cluster.shards, "How many parts the work is cut into")
        ->check(CLI::Range(1U, kMostShards))
        ->capture_default_str();
    return to;
  }

  CLI::App& with_resources(CLI::App& to) {
    ClusterOptions& given = given_.cluster;
    to.add_option("--gpu", given.gpu,
                  "One for each shard: h100, l4, mi300x, ...; for Slurm its own type, or any")
        ->type_name("TYPE");
    to.add_option("--cpus", given.cpus, "For each shard")->check(CLI::Range(1, 1024))->capture_default_str();
    return to;
  }

  CLI::App& with_submission(CLI::App& to) {
    ClusterOptions& given = given_.cluster;
    to.add_option("--memory", given.memory, "For each shard (default: 8G, or Slurm's own)")
        ->type_name("SIZE");
    to.add_option("--max-run-duration", given.max_run_duration, "30m, 2h, ...")->type_name("TIME");
    to.add_option("--name", given.name, "Of the job, or for setup the node pool");
    to.add_flag("--submit", given.submit, "Hand it to kubectl or sbatch, instead of printing it");
    return with_resources(to);
  }

  CLI::App& with_job(CLI::App& to) {
    ClusterOptions& given = given_.cluster;
    to.add_option("--parallel", given.parallel, "Shards at once (default: all)")
        ->check(CLI::Range(1U, kMostShards));
    to.add_option("--only", given.only, "These shards alone, such as 0,3-5")->type_name("LIST");
    add_list(to, "--env", given.variables, "NAME=VALUE", "A variable for the shards");
    to.add_option("--id", given.id, "Tells it from an earlier job with the same command");
    to.footer("After -- comes tune or precompile with its -o, or a program of your own.");
    return with_submission(with_shards(to));
  }

  CLI::App& with_nodes(CLI::App& to) {
    ClusterOptions& given = given_.cluster;
    to.add_option("--queue", given.queue, "Kueue's LocalQueue")->capture_default_str();
    to.add_option("--namespace", given.name_space, "(default: kubectl's)");
    to.add_option("--tpu", given.tpu, "v5e, v6e, ..., for a program of your own: Kiln has no TPU back end")
        ->type_name("TYPE");
    to.add_option("--topology", given.topology, "Of the TPU slice (default: the smallest)");
    to.add_option("--capacity", given.capacity,
                  "on-demand, spot, flex (flex-start) or queued (with queued provisioning)")
        ->capture_default_str();
    add_list(to, "--node-selector", given.node_selectors, "LABEL=VALUE",
             "One more label that the nodes must have");
    return to;
  }

  void declare_cluster_commands() {
    ClusterOptions& given = given_.cluster;
    CLI::App& cluster = group("cluster", "Tune and precompile in shards, on Kubernetes or Slurm");
    CLI::App& k8s =
        command(cluster, "k8s", "Print or submit an Indexed Job, queued through Kueue", run_cluster_k8s);
    k8s.add_option("--image", given.image, "One that has kiln on its PATH")->required();
    k8s.add_option("--volume", given.volume, "A claim that all the shards can write to")
        ->required()
        ->type_name("PVC");
    k8s.add_option("--mount", given.mount, "Where that is, which is the working folder")
        ->capture_default_str();
    k8s.add_option("--retries", given.retries, "For each shard; pre-emption uses none")
        ->check(CLI::Range(0, 100))
        ->capture_default_str();
    with_job(with_nodes(k8s));

    CLI::App& setup =
        command(cluster, "setup", "Print Kueue's objects, and the command that makes the node pool",
                run_cluster_setup);
    with_submission(with_nodes(setup));
    setup.add_option("--shards", given.quota, "How many may run at once")
        ->check(CLI::Range(1U, kMostShards))
        ->capture_default_str();
    setup.add_option("--cluster", given.cluster, "GKE's (default: gcloud's)");
    setup.add_option("--location", given.location, "Its region or zone (default: gcloud's)");
    setup.add_option("--machine-type", given.machine_type, "(default: the accelerator's usual one)");
    setup.add_option("--reservation", given.reservation, "Compute Engine's, for the nodes to come from");
    setup.add_option("--gpus-per-node", given.per_node, "Of that machine type")->check(CLI::Range(1, 16));

    CLI::App& slurm =
        with_job(command(cluster, "slurm", "Print or submit an array job, and its merge", run_cluster_slurm));
    slurm.add_option("--partition", given.partition, "Slurm's");
    slurm.add_option("--account", given.account, "Slurm's");

    with_shards(command(cluster, "plan", "Estimate each shard of the command after --", run_cluster_plan));
    CLI::App& status = command(cluster, "status", "Show how far the shards are", run_cluster_status);
    status.add_option("output,-o,--out", given_.output, "The job's -o");
    status.add_option("--job", given.name, "Ask kubectl about this Job instead");
    status.add_option("--namespace", given.name_space, "(default: kubectl's)");
    command(cluster, "collect", "Merge the shards' results, and list those that are missing",
            run_cluster_collect)
        .add_option("output,-o,--out", given_.output, "The job's -o")
        ->required();

    CLI::App& shard = with_resources(
        with_shards(command(cluster, "shard", "What each task of a job runs", run_cluster_shard)));
    shard.add_option("--only", given.only, "The shards that the tasks stand for")->type_name("LIST");
    shard.add_option("--id", given.id, "The job's");
    shard.add_option("--submitted-by", given.submitted_by, "For the command that runs it again");
  }

  Invocation& given_;
};

// `tune` is a command as well as the parent of `merge`, which would make nothing of its options.
void check_merges_alone(const CLI::App& tune) {
  for (const CLI::Option* option : tune.get_options()) {
    if (option->count() > 0 && option->get_name() != "--json")
      fail(KILN_INVALID_ARGUMENT, "tune's {} does nothing for `tune merge`; see --help", option->get_name());
  }
}

}  // namespace

Command parse_command_line(const Words& words, Invocation& given) {
  // What follows -- is another command line, with options of its own.
  const auto command = std::ranges::find_if(words, [](const std::string& word) { return word != "--json"; });
  const bool passes_on = command != words.end() && (*command == "cluster" || *command == "complete");
  const auto dashes = passes_on ? std::ranges::find(words, "--") : words.end();
  given.words.assign(words.begin(), dashes);
  if (dashes != words.end()) given.passed_on.assign(dashes + 1, words.end());
  CommandLine line(given);
  try {
    line.app.parse(Words(given.words.rbegin(), given.words.rend()));
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) {
      line.app.exit(error);
      throw AlreadyAnswered();
    }
    given.json = std::ranges::count(given.words, "--json") > 0;
    fail(KILN_INVALID_ARGUMENT, "{}; see --help", error.what());
  }
  if (line.chosen == nullptr) fail(KILN_INVALID_ARGUMENT, "name a command\n{}", trimmed(line.app.help()));
  if (line.chosen == run_tune_merge) check_merges_alone(*line.app.get_subcommand("tune"));
  return line.chosen;
}

bool is_a_command(const std::string& word) {
  Invocation unused;
  const CommandLine line(unused);
  return !line.app.get_subcommands([&](const CLI::App* each) { return each->get_name() == word; }).empty();
}

Words completions_after(const Words& typed, const Words& modules) {
  Invocation unused;
  const CommandLine line(unused);
  const CLI::App* app = &line.app;
  bool wants_value = false;
  for (const std::string& word : typed) {
    if (std::exchange(wants_value, false)) continue;
    const auto named = app->get_subcommands([&](const CLI::App* each) { return each->get_name() == word; });
    const CLI::Option* option = word.starts_with('-') ? app->get_option_no_throw(word) : nullptr;
    wants_value = option != nullptr && option->get_items_expected_max() > 0;
    if (!named.empty()) app = named.front();
    if (word == "--") app = &line.app;
  }
  if (wants_value) return {};
  Words offers;
  for (const CLI::App* each :
       app->get_subcommands([](const CLI::App* sub) { return !sub->get_group().empty(); }))
    offers.push_back(each->get_name());
  for (const CLI::Option* option : app->get_options()) {
    for (const std::string& name : option->get_lnames()) offers.push_back("--" + name);
    if (option->get_positional() && option->get_name().starts_with("module"))
      offers.insert(offers.end(), modules.begin(), modules.end());
  }
  return offers;
}

}  // namespace kiln::core
