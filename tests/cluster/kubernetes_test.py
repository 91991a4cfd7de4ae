"""`kiln cluster k8s` and `setup` against a real API server and Job controller, on loopback.

There are no nodes and no Kueue controller, so the tests admit a Job and end its pods themselves.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import unittest
from contextlib import ExitStack
from pathlib import Path

from programs import KILN, SOURCE, WithFolder, run, skip, wait_for

CRDS = Path(os.environ.get("KILN_REFERENCE_DATA", "/nonexistent")) / "kueue-crds"
K8S = [KILN, "cluster", "k8s", "--image", "kiln:1", "--volume", "data", "--queue", "q"]
TUNE = ["tune", "gemm", "--shapes", "s.csv", "-o", "t.csv"]
NODES = [
    "",
    "--capacity spot",
    "--gpu mi300x",
    "--gpu gfx90a --node-selector on=no --node-selector 1=0x1",
    *(f"--gpu h100 --capacity {each}" for each in ("on-demand", "spot", "flex", "queued")),
    *(f"--tpu v5e --capacity {each}" for each in ("on-demand", "spot", "flex")),
    "--tpu v5p --topology 2x2x2 --capacity queued",
]


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


def kubectl(*words, **options):
    return run("kubectl", *words, **options).stdout


def as_the_server_reads(manifests):
    validating = ["apply", "--dry-run=server", "--validate=strict", "--output=json", "-f", "-"]
    found = json.loads(kubectl(*validating, input=manifests))
    return found.get("items", [found])


class Kubernetes(WithFolder):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        os.environ["KUBECONFIG"] = str(cls.folder / "kubeconfig")
        os.environ["KUBECACHEDIR"] = str(cls.folder / "cache")
        client, peer, port = free_ports(3)
        etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
        server, token = f"https://127.0.0.1:{port}", secrets.token_hex(16)
        (cls.folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        run("openssl", "genrsa", "-out", cls.folder / "sa.key", "2048")
        cls.start(
            *f"""etcd --data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}
            --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
            --initial-cluster=default={peers}""".split()
        )
        # Left to itself it would listen on every interface, and to anyone.
        cls.start(
            *f"""kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1
            --advertise-address=127.0.0.1 --secure-port={port} --endpoint-reconciler-type=none
            --cert-dir=certs --token-auth-file=tokens.csv --anonymous-auth=false
            --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24
            --disable-admission-plugins=ServiceAccount --service-account-issuer={server}
            --service-account-key-file=sa.key --service-account-signing-key-file=sa.key""".split()
        )
        authority = f"--certificate-authority={cls.folder}/certs/apiserver.crt"
        kubectl("config", "set-cluster", "t", f"--server={server}", authority)
        kubectl("config", "set-credentials", "t", f"--token={token}")
        kubectl("config", "set-context", "t", "--cluster=t", "--user=t")
        kubectl("config", "use-context", "t")
        asking = ["kubectl", "get", "namespace", "default"]
        wait_for("the server", lambda: subprocess.run(asking, capture_output=True).returncode == 0)
        cls.start(
            *[
                "kube-controller-manager",
                "--kubeconfig=kubeconfig",
                "--controllers=job-controller",
                "--secure-port=0",
                "--bind-address=127.0.0.1",
                "--leader-elect=false",
            ]
        )

    def check_both_forms(self, command):
        from_yaml = as_the_server_reads(run(*command).stdout)
        from_json = as_the_server_reads(run(KILN, "--json", *command[1:]).stdout)
        applied = "kubectl.kubernetes.io/last-applied-configuration"
        self.assertEqual(
            *(
                [each["metadata"]["annotations"][applied] for each in form]
                for form in (from_yaml, from_json)
            )
        )
        return from_yaml

    def test_every_job_is_valid(self):
        for nodes in NODES:
            command = ["python", "train.py"] if "--tpu" in nodes else TUNE
            options = [*nodes.split(), "--shards=10", "--max-run-duration=2h", "--name=" + "a" * 61]
            with self.subTest(nodes):
                self.check_both_forms([*K8S, *options, "--", *command])
        self.check_both_forms([*K8S, "--shards=10000", "--", "precompile", "--arch=sm_90a", "-o=k"])
        self.check_both_forms([*K8S, "--", "cluster", "collect", "t.csv"])

    def test_validation_is_strict(self):
        manifest = run(*K8S, "--gpu=l4", "--", *TUNE).stdout
        with self.assertRaisesRegex(AssertionError, "unknown field"):
            as_the_server_reads(manifest.replace("workingDir", "folder"))

    @unittest.skipUnless(CRDS.is_dir(), "KILN_REFERENCE_DATA has no kueue-crds")
    def test_every_kueue_object_is_valid(self):
        kubectl("apply", "--server-side", "-f", CRDS)
        kubectl("wait", "--for=condition=Established", "crd", "--all")
        kinds = set()
        for nodes in NODES:
            with self.subTest(nodes):
                objects = self.check_both_forms([KILN, "cluster", "setup", *nodes.split()])
                kinds |= {each["kind"] for each in objects}
        self.assertEqual(len(kinds), 5)
        run(KILN, "cluster", "setup", "--gpu=l4", "--capacity=queued", "--submit")
        self.assertIn("kiln-cpu", kubectl("get", "resourceflavors"))

    def test_words_stay_text(self):
        words = ["a b", "'", '"', "$HOME", "x\n---\ny: z", "\r\t\\", "no", "1e3", "~", "", "# c"]
        words += ["*a", "{", "é😀", "\x7f\x85\u2028\ufeff", " edges "]
        command = [*K8S, "--mount=/my 'data'\n", "--env=A=\n: b", "--", "echo", *words]
        container = self.check_both_forms(command)[0]["spec"]["template"]["spec"]["containers"][0]
        self.assertEqual(container["args"], words)
        self.assertEqual(container["workingDir"], "/my 'data'\n")
        self.assertEqual(container["env"][0]["value"], "\n: b")

    def end_pod(self, job, index, status, *conditions):
        labels = f"job-name={job},batch.kubernetes.io/job-completion-index={index}"
        pending = ["get", "pods", "-l", labels, "--field-selector=status.phase=Pending", "-o=name"]
        pod = wait_for(f"a pod for {index}", lambda: kubectl(*pending).strip())
        # Long ago, so that the controller does not back off.
        ended = {"exitCode": status, "finishedAt": "2020-01-01T00:00:00Z"}
        container = {"name": "kiln", "image": "kiln:1", "state": {"terminated": ended}}
        change = {
            "phase": "Failed" if status else "Succeeded",
            "conditions": [{"type": each, "status": "True"} for each in conditions],
            "containerStatuses": [container],
        }
        kubectl("patch", pod, "--subresource=status", "--patch", json.dumps({"status": change}))

    def status_of(self, job):
        return json.loads(run(KILN, "cluster", "status", "--job", job, "--json").stdout)

    def admit(self, name, shards):
        submit = [
            *K8S,
            f"--name={name}",
            f"--shards={shards}",
            "--retries=1",
            "--submit",
            "--",
            *TUNE,
        ]
        run(*submit)
        self.assertEqual(self.status_of(name)["state"], "queued")
        kubectl("patch", "job", name, "--patch", '{"spec": {"suspend": false}}')
        self.assertIn("already", run(*submit, status=1).stderr)

    def test_preemption_costs_no_retry(self):
        self.admit("retries", 4)
        for _ in range(3):
            self.end_pod("retries", 0, 143, "DisruptionTarget")
        for index, status in [(0, 0), (1, 75), (1, 0), (2, 75), (2, 137), (3, 1)]:
            self.end_pod("retries", index, status)
        wait_for("the end", lambda: self.status_of("retries")["state"] == "failed")
        status = self.status_of("retries")
        self.assertEqual((status["done"], status["failed"]), ("0,1", "2,3"))

    def test_bad_input_fails_the_whole_job(self):
        self.admit("usage", 2)
        self.end_pod("usage", 0, 2)
        reasons = ["get", "job", "usage", "-o=jsonpath={.status.conditions[*].reason}"]
        wait_for("the failure", lambda: "PodFailurePolicy" in kubectl(*reasons))

    def test_the_pods_commands_make_the_bundle(self):
        volume = self.folder / "a $volume"
        volume.mkdir()
        compiling = ["precompile", "softmax", "rmsnorm", "--arch", "cpu", "-o"]
        manifest = run(*K8S, "--shards=2", f"--mount={volume}", "--", *compiling, "k $(X)").stdout
        container = as_the_server_reads(manifest)[0]["spec"]["template"]["spec"]["containers"][0]
        variables = {each["name"]: each["value"] for each in container["env"]}
        variables["PATH"] = str(KILN.parent)
        # The kubelet would undo this escape.
        words = [each.replace("$$", "$") for each in container["command"] + container["args"]]
        for index in "10":
            run(
                *words,
                cwd=container["workingDir"],
                env={**variables, "JOB_COMPLETION_INDEX": index},
            )
        run(KILN, *compiling, volume / "whole", env=variables)
        self.assertEqual((volume / "k $(X)").read_bytes(), (volume / "whole").read_bytes())


if __name__ == "__main__":
    os.environ["PATH"] = f"{SOURCE}/build/kubernetes/bin:{os.environ['PATH']}"
    for program in ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl"):
        if not shutil.which(program):
            skip(f"{program} is not installed")
    unittest.main()
