"""`kiln cluster slurm` on a real Slurm of one node.

Its daemons listen on every interface, so all of this runs in a network that has only loopback.
"""

import csv
import fcntl
import json
import os
import shutil
import subprocess
import sys
import unittest

from programs import KILN, WithFolder, run, skip, wait_for

ISOLATION = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
# A requeued job waits until its credential has expired.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MpiDefault=none
NodeName=localhost CPUs=3 State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES
"""

# For one N it waits while there is a file called `hold`, so that a shard can be caught at work.
KERNEL = """
extern "C" int access(const char*, int);
extern "C" int usleep(unsigned);
extern "C" __global__ void twice(const float* x, float* y, long long n) {
  while (n == 96 && access("hold", 0) == 0) usleep(1000);
  for (long long i = threadIdx.x; i < n; i += THREADS) y[i] = 2 * x[i];
}
"""
MODULE = {
    "schema": 1,
    "name": "twice",
    "args": [{"name": "x", "in": "f32[N]"}, {"name": "y", "out": "f32[N]"}],
    "variants": [
        {
            "name": "only",
            "source": "twice.cu",
            "entry": "twice",
            "pass": ["x", "y", "N"],
            "tune": {"THREADS": {"values": [32, 64]}},
            "launch": {"grid": [1], "block": ["THREADS"]},
        }
    ],
}


class Slurm(WithFolder):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        folder = cls.folder
        folder.chmod(0o755)
        run("ip", "link", "set", "lo", "up")
        # getaddrinfo gives no IPv4 address on a host that has none but 127.0.0.1.
        run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        run("hostname", "localhost")
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/munge.{name}" for option, name in files.items()]
        cls.start("munged", "--foreground", "--force", *options)
        wait_for("munge", (folder / "munge.socket").exists)
        cls.start("slurmctld", "-D")
        cls.start("slurmd", "-D")
        wait_for("the node", lambda: run("sinfo", "-h", "-o%T").stdout == "idle\n")

    def setUp(self):
        self.here = self.folder / f"{self._testMethodName} it's $HOME\n#PBS"
        self.here.mkdir()
        os.chdir(self.here)
        self.addCleanup(os.chdir, "/")
        os.environ["KILN_CACHE_DIR"] = str(self.folder / self._testMethodName)

    def submit(self, *words):
        submitting = [KILN, "cluster", "slurm", "--json", "--shards=3", "--cpus=1", "--submit"]
        return json.loads(run(*submitting, *words).stdout)["jobs"]

    def shards_of(self, output):
        done = subprocess.run([KILN, "cluster", "status", output, "--json"], capture_output=True)
        return json.loads(done.stdout).get("shards", [])

    def wait_until_idle(self):
        wait_for("the jobs' end", lambda: not run("squeue", "-h").stdout)

    def requeue(self, task):
        run("scontrol", "requeue", task)
        wait_for(
            "the task's end", lambda: run("squeue", "-h", "-o%T", "-j", task).stdout == "PENDING\n"
        )

    def test_a_precompile_survives_a_killed_shard(self):
        compiling = ["precompile", "softmax", "rmsnorm", "moe_route", "--arch", "cpu", "-o"]
        output = 'k "$x".kilnb'
        # While the cache's locks are held here, no shard can finish.
        locks = self.folder / self._testMethodName / "v1/locks"
        locks.parent.mkdir(parents=True)
        with locks.open("w") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            array, merge = self.submit("--env=KILN_LOCK_TIMEOUT=300", "--", *compiling, output)
            wait_for(
                "the shards",
                lambda: [each["state"] for each in self.shards_of(output)] == ["running"] * 3,
            )
            self.requeue(f"{array}_1")
            self.assertEqual(self.shards_of(output)[1]["state"], "stopped")
        self.wait_until_idle()
        self.assertIn("Restarts=1", run("scontrol", "show", "job", f"{array}_1").stdout)
        self.assertIn("Wrote", (self.here / f"kiln-{merge}.out").read_text())
        run(KILN, *compiling, "whole", env={**os.environ, "KILN_CACHE_DIR": "another"})
        self.assertEqual((self.here / output).read_bytes(), (self.here / "whole").read_bytes())

    def test_a_tuning_survives_a_killed_shard_and_reruns_a_cancelled_one(self):
        (self.here / "twice.cu").write_text(KERNEL)
        (self.here / "twice.json").write_text(json.dumps(MODULE))
        (self.here / "my shapes.csv").write_text("N\n16\n32\n48\n64\n96\n128\n")
        (self.here / "hold").touch()
        tuning = ["tune", "twice", "--device=cpu", "--shapes", "my shapes.csv", "-o", "t.csv"]
        array, merge = self.submit("--env=KILN_MODULE_PATH=.", "--id=night $1", "--", *tuning)
        wait_for(
            "two shards",
            lambda: [each["state"] for each in self.shards_of("t.csv")].count("done") == 2,
        )
        (held,) = (each["shard"] for each in self.shards_of("t.csv") if each["state"] != "done")
        wait_for("the third", lambda: self.shards_of("t.csv")[held]["state"] == "running")
        self.requeue(f"{array}_{held}")
        self.assertEqual(self.shards_of("t.csv")[held]["state"], "stopped")
        wait_for("its return", lambda: self.shards_of("t.csv")[held]["state"] == "running")

        run("scancel", "--signal=KILL", "--full", f"{array}_{held}")
        self.wait_until_idle()
        self.assertIn(f"--only {held} --submit", (self.here / f"kiln-{merge}.out").read_text())
        (rerun,) = json.loads(run(KILN, "cluster", "collect", "t.csv", "--json", status=1).stdout)[
            "rerun"
        ]
        (self.here / "hold").unlink()
        run("sh", "-c", rerun, cwd="/")
        self.wait_until_idle()
        with (self.here / "t.csv").open() as table:
            extents = sorted(int(row["N"]) for row in csv.DictReader(table))
        self.assertEqual(extents, [16, 32, 48, 64, 96, 128])
        records = (self.here / "t.csv.shards").glob("*/*.json")
        ids = [json.loads(each.read_text())["job"]["id"] for each in records]
        self.assertEqual(ids, ["night $1"] * 3)

    def test_a_printed_script_runs_a_program_with_its_words(self):
        words = ["a b", "$(id)", "'\"", "x\r\n#PBS -q none\n"]
        saving = 'printf "%s|" "$KILN_SHARDS" "$@" > "$SLURM_ARRAY_TASK_ID"'
        options = ["--shards=2", "--cpus=1", "--max-run-duration=1h", "--partition=all"]
        printing = [KILN, "cluster", "slurm", *options, "--", "sh", "-c", saving, "sh", *words]
        (self.here / "job.sh").write_bytes(subprocess.check_output(printing))
        run("sbatch", "job.sh")
        self.wait_until_idle()
        for index in "01":
            self.assertEqual((self.here / index).read_bytes().decode(), "|".join(["2", *words, ""]))


if __name__ == "__main__":
    os.environ["PATH"] = f"{KILN.parent}:{os.environ['PATH']}:/usr/sbin"
    if not shutil.which("slurmctld"):
        skip("Slurm is not installed")
    if os.getpid() != 1:
        if subprocess.run([*ISOLATION, "true"]).returncode != 0:
            skip("it takes root, to make a network of its own")
        os.execvp(ISOLATION[0], [*ISOLATION, sys.executable, *sys.argv])
    unittest.main()
