// What `kiln cluster` asks of a scheduler. tests/cluster gives the same to real ones.
#include "runtime/base/text.hpp"
#include "tests/support/cli.hpp"

namespace kiln::core {
namespace {

class ClusterJobs : public Cli {
 protected:
  static Words k8s(const std::string& options, const std::string& command = "tune gemm -o t.csv") {
    return split(fmt::format("--json cluster k8s --image kiln:1 --volume v --queue q --shards 8 {} -- {}",
                             options, command),
                 ' ');
  }

  json printed(const Words& words) const {
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return json::parse(outcome.out);
  }

  json job(const Words& words) const { return printed(words).at("items").at(0); }
  static json pod_of(const json& job) { return job.at("spec").at("template").at("spec"); }

  // The selector's labels, the tolerations' keys and the limits, in one text.
  std::string placing(const Words& words) const {
    const json pod = pod_of(job(words));
    Words parts;
    const json selector = pod.value("nodeSelector", json::object()),
               limits = pod["containers"][0]["resources"].value("limits", json::object());
    for (const auto& [label, value] : selector.items())
      parts.push_back(label + '=' + value.get<std::string>());
    for (const json& toleration : pod.value("tolerations", json::array()))
      parts.push_back('!' + toleration["key"].get<std::string>());
    for (const auto& [resource, count] : limits.items())
      parts.push_back(count.get<std::string>() + 'x' + resource);
    std::string text = join(parts, " ");
    while (text.find("cloud.google.com/") != std::string::npos)
      text = replaced(text, "cloud.google.com/", "");
    return text;
  }
};

TEST_F(ClusterJobs, AreIndexedQueuedAndRetriedByIndex) {
  const json found = job(k8s("--gpu l4 --parallel 3 --retries 5"));
  EXPECT_EQ(found["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], "q");
  json spec = found["spec"];
  spec.erase("template"), spec.erase("podFailurePolicy");
  EXPECT_EQ(
      spec,
      R"({"suspend": true, "completionMode": "Indexed", "completions": 8, "parallelism": 3, "backoffLimitPerIndex": 5})"_json);
  EXPECT_NE(found["metadata"]["name"], job(k8s("--gpu t4 --parallel 3 --retries 5"))["metadata"]["name"]);
  EXPECT_EQ(job(k8s("--gpu l4 --only 1,4-5"))["spec"]["completions"], 3);
}

TEST_F(ClusterJobs, GoToTheirAcceleratorsNodes) {
  EXPECT_EQ(placing(k8s("--gpu H100")), "gke-accelerator=nvidia-h100-80gb !nvidia.com/gpu 1xnvidia.com/gpu");
  EXPECT_EQ(placing(k8s("--gpu nvidia-l4 --capacity spot")),
            "gke-accelerator=nvidia-l4 gke-spot=true !nvidia.com/gpu !gke-spot 1xnvidia.com/gpu");
  EXPECT_EQ(placing(k8s("--gpu l4 --capacity flex --max-run-duration 2h")),
            "gke-accelerator=nvidia-l4 gke-flex-start=true gke-max-run-duration-seconds=7200 !nvidia.com/gpu "
            "1xnvidia.com/gpu");
  EXPECT_EQ(placing(k8s("--gpu l4 --capacity queued")),
            "gke-accelerator=nvidia-l4 gke-flex-start=true gke-queued=true !nvidia.com/gpu !gke-queued "
            "1xnvidia.com/gpu");
  EXPECT_EQ(placing(k8s("--gpu nvidia --node-selector pool=big")),
            "pool=big !nvidia.com/gpu 1xnvidia.com/gpu");
  EXPECT_THAT(placing(k8s("--gpu l4 --node-selector zone=a")), HasSubstr("gke-accelerator=nvidia-l4 zone=a"));
  EXPECT_EQ(placing(k8s("--gpu mi300x")),
            "amd.com/gpu.product-name=AMD_Instinct_MI300X_OAM !amd.com/gpu 1xamd.com/gpu");
  EXPECT_EQ(placing(k8s("--tpu v5e --topology 4x4", "python train.py")),
            "gke-tpu-accelerator=tpu-v5-lite-podslice gke-tpu-topology=4x4 !google.com/tpu 4xgoogle.com/tpu");
  EXPECT_EQ(placing(k8s("--gpu h100 --capacity queued", "precompile --arch sm_90a -o k.kilnb")), "");
}

TEST_F(ClusterJobs, KnowKilnHoweverItIsNamedAndWhichCommandsHaveShards) {
  const json arguments =
      pod_of(job(k8s("--gpu l4", "/opt/kiln/bin/kiln --json tune gemm -o t.csv")))["containers"][0]["args"];
  EXPECT_EQ(arguments[1], "shard");
  EXPECT_EQ(arguments.back(), "--json");
  EXPECT_EQ(job(k8s("--gpu l4", "tune merge a b -o c"))["spec"]["completions"], 1);
  EXPECT_EQ(placing(k8s("--gpu l4", "cluster collect t.csv")), "");
}

TEST_F(ClusterJobs, ThatRetuneAreNewEachTimeAndTheirRerunsAreNot) {
  const std::string retuning = "tune gemm --retune -o t.csv";
  EXPECT_NE(pod_of(job(k8s("--gpu l4", retuning))), pod_of(job(k8s("--gpu l4", retuning))));
  EXPECT_EQ(pod_of(job(k8s("--gpu l4 --id 7", retuning))), pod_of(job(k8s("--gpu l4 --id 7", retuning))));
  EXPECT_THAT(pod_of(job(k8s("--gpu l4", retuning))).dump(), HasSubstr("--gpu l4 --id "));
}

TEST_F(ClusterJobs, LimitTheirTimeInTheWayOfTheirCapacity) {
  EXPECT_EQ(job(k8s("--gpu l4 --capacity queued --max-run-duration 7d"))
                ["metadata"]["annotations"]["provreq.kueue.x-k8s.io/maxRunDurationSeconds"],
            "604800");
  EXPECT_EQ(job(k8s("--gpu l4 --max-run-duration 90m"))["spec"]["activeDeadlineSeconds"], 5400);
}

TEST_F(ClusterJobs, KeepTheKubeletFromExpandingTheirWords) {
  const json container = pod_of(job(k8s("--env A=$(B)", "echo $HOME $(A) $$ $$(A) $")))["containers"][0];
  EXPECT_EQ(container["command"], json({"echo"}));
  EXPECT_EQ(container["args"], json({"$HOME", "$$(A)", "$$$", "$$$$(A)", "$"}));
  EXPECT_EQ(container["env"][0]["value"], "$$(B)");
}

TEST_F(ClusterJobs, ThatCouldNeverRunAreRefused) {
  const std::vector<std::pair<Words, std::string>> cases{
      {k8s("--gpu l4 --capacity flex --max-run-duration 604801"), "7 days"},
      {k8s("--max-run-duration 2"), "a minute or more"},
      {k8s("--name " + std::string(62, 'a')), "62 characters, of 61"},
      {k8s("--name Tuning"), "lower-case"},
      {k8s("--namespace a.b"), "--namespace is 'a.b'"},
      {k8s("--capacity flex"), "give --gpu or --tpu"},
      {k8s("--capacity cheap"), "on-demand, spot, flex, queued"},
      {k8s("--gpu mi300x --capacity queued"), "no AMD GPUs"},
      {k8s("--gpu h1000"), "h100"},
      {k8s("--gpu l4 --tpu v5e", "true"), "not both"},
      {k8s("--tpu v5e"), "no TPU back end"},
      {k8s("--tpu v5e --capacity queued", "true"), "single-host"},
      {k8s("--tpu v5p --topology 2x2", "true"), "no topology 2x2"},
      {k8s("--tpu v5e --topology 8x8", "true"), "16 hosts"},
      {k8s("--only 8"), "from 0 to 7"},
      {k8s("--only 1", "true"), "--only is for tune"},
      {k8s("--memory 8"), "--memory is '8'"},
      {k8s("--env 1=2"), "no variable's name"},
      {k8s("", ""), "give a command after --"},
      {k8s("", "tune gemm"), "with -o"},
      {k8s("", "tune gemm -o t.csv --timeout 0"), "more than 0"},
      {k8s("", "kiln tnue gemm"), "no command 'tnue'"},
      {k8s("", "precompile --arch sm_9000x -o k"), "sm_9000x"},
      {k8s("", "precompile --device cuda:0 -o k"), "name it with --arch"},
      {k8s("", "tune gemm -o t.csv --set x"), "NAME=VALUE"},
      {k8s("--env JOB_COMPLETION_INDEX=0"), "the scheduler's"},
      {split("cluster slurm --submit -- tune gemm --shapes nope.csv -o t.csv", ' '), "nope.csv"},
      {k8s("", "tune gemm -o /tmp/t.csv"), "outside the volume"},
      {k8s("", "tune gemm -o a/../../t.csv"), "outside the volume"},
      {k8s("", "tune gemm -o t.csv --shard 1/2"), "leave out --shard"},
      {k8s("", "tune gemm -o t.csv --shpes s.csv"), "--shpes"},
      {k8s("", "tune gemm -o t.csv --budget lots"), "--budget"},
      {k8s("", "tune gemm -o \xff.csv"), "not UTF-8"},
      {split("cluster setup --gpu nvidia-z9", ' '), "--machine-type"},
      {split("cluster slurm --partition a\n#SBATCH -- true", ' '), "--partition is"}};
  for (const auto& [words, message] : cases)
    EXPECT_THAT(refusal(words), HasSubstr(message)) << join(words, " ");
}

TEST_F(ClusterJobs, FindTheirQueueFlavorsAndCheckInWhatSetUpPrints) {
  const Words setup =
      split("cluster setup --queue q --gpu h100 --capacity queued --shards 12 --cluster c", ' ');
  std::map<std::string, json> specs;
  const json objects = report(setup)["items"];
  for (const json& object : objects)
    specs[object["kind"].get<std::string>() + '/' + object["metadata"]["name"].get<std::string>()] =
        object["spec"];
  const auto spec_of = [&](const std::string& kind, const json& name) {
    return specs.at(kind + '/' + name.get<std::string>());
  };
  const json queue = spec_of("ClusterQueue", spec_of("LocalQueue", "q")["clusterQueue"]),
             group = queue["resourceGroups"][0];
  EXPECT_EQ(group["coveredResources"], json({"cpu", "memory", "nvidia.com/gpu"}));
  for (const json& flavor : group["flavors"]) {
    for (int i = 0; i < 3; ++i) EXPECT_EQ(flavor["resources"][i]["name"], group["coveredResources"][i]);
    const bool has_gpus = spec_of("ResourceFlavor", flavor["name"]).contains("nodeTaints");
    EXPECT_EQ(flavor["resources"][2]["nominalQuota"], has_gpus ? "12" : "0");
  }
  const json check =
      spec_of("AdmissionCheck", queue["admissionChecksStrategy"]["admissionChecks"][0]["name"]);
  EXPECT_EQ(spec_of(check["parameters"]["kind"], check["parameters"]["name"])["provisioningClassName"],
            "queued-provisioning.gke.io");
  EXPECT_THAT(run(setup).out,
              mentions("# gcloud container node-pools create q --cluster c --machine-type a3-highgpu-8g",
                       "type=nvidia-h100-80gb,count=8", "--total-max-nodes=2", "--flex-start",
                       "--enable-queued-provisioning"));
}

TEST_F(ClusterJobs, AskForNoGpuOnDemandThatGoogleOffersOnlyInOtherWays) {
  for (const std::string gpu : {"h200", "b200"}) {
    const auto setup = [&](const std::string& more) {
      return split(fmt::format("cluster setup --gpu {}{}", gpu, more), ' ');
    };
    EXPECT_THAT(refusal(setup("")), mentions("on demand", "spot, flex or queued", "--reservation"));
    EXPECT_THAT(run(setup(" --reservation mine")).out,
                mentions("--reservation-affinity=specific --reservation=mine"));
    EXPECT_THAT(refusal(setup(" --reservation mine --capacity spot")), mentions("one or the other"));
    EXPECT_THAT(run(k8s("--gpu " + gpu)).err, mentions("on demand"));
    EXPECT_EQ(run(k8s("--capacity flex --gpu " + gpu)).err, "");
  }
}

TEST_F(ClusterJobs, PassOnACallForHelp) {
  const Outcome outcome = run(k8s("", "tune --help"));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, mentions("--shapes"));
  EXPECT_EQ(outcome.err, "");
}

TEST_F(ClusterJobs, ForSlurmAreAnArrayThatIsWarnedOfItsEnd) {
  const std::string script =
      printed(split("cluster slurm --json --shards 8 --parallel 2 --only 0-2,5 --gpu h100 --memory 2G "
                    "--max-run-duration 26h -- tune gemm -o t.csv",
                    ' '))["script"];
  EXPECT_THAT(script,
              mentions("--array=0-2,5%2\n", "--gpus-per-node=h100:1\n", "--time=26:00:00\n", "--mem=2048M\n",
                       "--requeue", "--signal=B:TERM@120", "afterany", "cluster shard --shards 8"));
  EXPECT_THAT(run(split("cluster slurm --gpu h100 -- precompile --arch sm_90a -o k", ' ')).out,
              ::testing::Not(HasSubstr("--gpus-per-node")));
}

}  // namespace
}  // namespace kiln::core
