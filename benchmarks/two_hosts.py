"""A Ray sweep that loses a node, and a torchrun job, each over two hosts. Both must equal their local twins.

A host is a network namespace whose only link leads to the other. This needs root and iproute2.
"""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Host:
    name: str
    address: str

    def start(self, *command: str, **variables: str) -> subprocess.Popen:
        # With this file in its home, Ray does not ask which cloud it is in.
        Path("ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        variables |= {"HOME": str(Path.cwd()), "RAY_USAGE_STATS_ENABLED": "0", "GLOO_SOCKET_IFNAME": "wire"}
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN}
        with Path(f"{self.name}.log").open("a") as log:
            inside = ["ip", "netns", "exec", self.name, *command]
            return subprocess.Popen(inside, env=os.environ | variables, stdout=log, stderr=log)

    def finish(self, process: subprocess.Popen) -> None:
        if process.wait(timeout=900):
            sys.exit(f"{process.args} failed:\n{Path(f'{self.name}.log').read_text()[-3000:]}")

    def kill(self) -> None:
        """Every process on it, as a power cut would."""
        while pids := ip("netns", "pids", self.name).split():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)


def ip(*arguments: str) -> str:
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def two_hosts() -> Iterator[list[Host]]:
    hosts = [Host(f"rlpipe-{os.getpid()}-{number}", f"192.0.2.{number}") for number in (1, 2)]
    with ExitStack() as stack:
        for host in hosts:
            ip("netns", "add", host.name)
            stack.callback(ip, "netns", "delete", host.name)
            stack.callback(host.kill)
        ip(
            "-n",
            hosts[0].name,
            "link",
            "add",
            "name",
            "wire",
            "type",
            "veth",
            "peer",
            "name",
            "wire",
            "netns",
            hosts[1].name,
        )
        for host in hosts:
            ip("-n", host.name, "address", "add", f"{host.address}/24", "dev", "wire")
            for device in ("lo", "wire"):
                ip("-n", host.name, "link", "set", "dev", device, "up")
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
            sys.exit(f"the sweep ended early:\n{Path(f'{head.name}.log').read_text()[-3000:]}")
        time.sleep(0.05)
    node.kill()
    reached = [int(read_log(file.parent, "metrics.csv")[-1]["step"]) for file in saved]
    head.finish(driver)
    resumed = Path(f"{head.name}.log").read_text().count("Resuming from step")
    head.kill()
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
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), two_hosts() as hosts:
        Path("exp.yaml").write_text(json.dumps(EXPERIMENT))
        Path("idea.py").write_text(PLUGIN)
        sys.exit(not all([ray_sweep(*hosts), torchrun_job(*hosts)]))


if __name__ == "__main__":
    main()
