"""A Ray sweep that loses a node, and a torchrun job, each over two hosts. Both must equal their local twins.

A host has its own namespaces for processes and for the network, where the only link leads to the other host.
This needs root, util-linux and iproute2.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

from common import RLPIPE, ROOT, read_log

sys.path.append(str(ROOT / "tests"))
from support import outcome

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
TOKEN = secrets.token_hex(32)  # by which the nodes know each other
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
EXPERIMENT = {
    "env": {"game": "breakout", "protocol": "sticky", "num_envs": 2, "size": 42},
    "preprocessors": ["standardize_obs", "scale_reward", "idea.py:Halved"],
    "network": {"encoder": "small_cnn"},
    "learner": {"rollout": 32, "minibatch": 32, "epochs": 2},
    "checkpoint": {"every_steps": 256},
    "warmup_steps": 64,
    "steps": 3072,
    "threads": 1,
    "device": "cpu",
}
PLUGIN = (
    "import rlpipe\nclass Halved(rlpipe.Preprocessor):\n    def preprocess_obs(self, obs):\n        return obs / 2\n"
)


class Host:
    def __init__(self, number: int) -> None:
        self.address, self.log = f"192.0.2.{number}", Path(f"host-{number}.log")
        apart = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
        self.init = subprocess.Popen([*apart, "sh", "-c", "echo up; sleep infinity & wait"], stdout=subprocess.PIPE)
        if not self.init.stdout.readline():
            sys.exit("the namespaces could not be made")

    def start(self, *command: str, **variables: str) -> subprocess.Popen:
        variables |= {"HOME": str(Path.cwd()), "RAY_USAGE_STATS_ENABLED": "0", "GLOO_SOCKET_IFNAME": "wire"}
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN}
        own = f"/proc/{self.init.pid}/ns"
        enter = ["nsenter", f"--net={own}/net", f"--pid={own}/pid_for_children", f"--mount={own}/mnt", "--wd=."]
        with self.log.open("a") as log:
            return subprocess.Popen([*enter, *command], env=os.environ | variables, stdout=log, stderr=log)

    def finish(self, process: subprocess.Popen) -> None:
        if process.wait(timeout=900):
            sys.exit(f"{process.args} failed:\n{self.log.read_text()[-3000:]}")

    def ip(self, command: str) -> None:
        self.finish(self.start("ip", *command.split()))

    def kill(self) -> None:
        """Every process on it ends with the first, as in a power cut."""
        self.init.kill()
        self.init.wait()


@contextmanager
def two_hosts() -> Iterator[list[Host]]:
    with ExitStack() as stack:
        hosts = []
        for number in (1, 2):
            hosts.append(Host(number))
            stack.callback(hosts[-1].kill)
        ends = [f"name wire netns {host.init.pid}" for host in hosts]
        subprocess.run(f"ip link add {ends[0]} type veth peer {ends[1]}".split(), check=True)
        for host in hosts:
            host.ip(f"address add {host.address}/24 dev wire")
            host.ip(f"address add {host.address}/32 dev lo")  # the link goes when either host does
            host.ip("link set dev lo up")
            host.ip("link set dev wire up")
        yield hosts


def same(one: str, other: str, count: int) -> bool:
    first, second = ([outcome(file.parent) for file in sorted(Path(out).rglob("run.json"))] for out in (one, other))
    return len(first) == count and first == second


def ray_sweep(head: Host, node: Host) -> bool:
    sweep, address = [*RLPIPE, "run", "exp.yaml", "--set", "sweep.seed=[1,2,3,4]"], f"{head.address}:6379"
    start = [*RAY, "start", "--num-cpus=1", "--object-store-memory=100000000"]
    first = ["--head", "--include-dashboard=false", f"--temp-dir={Path.cwd()}/r"]
    for host, role in ((head, first), (node, [f"--address={address}"])):
        host.finish(host.start(*start, *role, f"--node-ip-address={host.address}"))
    driver = head.start(*sweep, "--engine", "ray", "--out", "ray", RAY_ADDRESS=address)
    while len(saved := list(Path("ray").rglob("checkpoint.previous.pt"))) < 2:  # then each node is in a run
        if driver.poll() is not None:
            sys.exit(f"the sweep ended early:\n{head.log.read_text()[-3000:]}")
        time.sleep(0.05)
    node.kill()
    reached = [int(read_log(file.parent, "metrics.csv")[-1]["step"]) for file in saved]
    head.finish(driver)
    resumed = head.log.read_text().count("Resuming from step")
    head.finish(head.start(*sweep, "--out", "local", "--jobs", "2"))
    equal = same("ray", "local", 4)
    print(f"Ray: a node was killed with runs at steps {reached}; {resumed} resumed; equal to the local sweep: {equal}")
    return equal and resumed > 0


def torchrun_job(*hosts: Host) -> bool:
    master, job = [f"--master-addr={hosts[0].address}", "--master-port=29500"], ["-m", "rlpipe", "run", "exp.yaml"]
    for steps in (EXPERIMENT["steps"] // 2, EXPERIMENT["steps"]):  # so that it is also resumed across hosts
        flags = [*job, f"--set=learner.anneal_steps={EXPERIMENT['steps']}", f"--set=steps={steps}"]
        ranks = [
            host.start(*TORCHRUN, "--nnodes=2", f"--node-rank={rank}", *master, *flags, "--out", "spread")
            for rank, host in enumerate(hosts)
        ]
        for host, process in zip(hosts, ranks, strict=True):
            host.finish(process)
    hosts[0].finish(hosts[0].start(*TORCHRUN, "--nproc-per-node=2", *master, *flags, "--out", "together"))
    equal = same("spread", "together", 1)
    print(f"torchrun: a process on each host, resumed halfway; equal to two processes on one host: {equal}")
    return equal


def main() -> None:
    passed = []
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        Path("exp.yaml").write_text(json.dumps(EXPERIMENT))
        Path("idea.py").write_text(PLUGIN)
        # With this file in its home, Ray does not ask which cloud it is in.
        Path("ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        for trial in (ray_sweep, torchrun_job):
            with two_hosts() as hosts:
                passed.append(trial(*hosts))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
