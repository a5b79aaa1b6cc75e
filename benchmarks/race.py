"""Timing side by side. Each contender is a process of its own.

They take turns, an update at a time, so that a machine whose speed drifts treats them alike. The first turn is a
warm-up. A ratio is the median over rounds of that round's ratio.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from statistics import fmean, median, quantiles

from common import ROOT, finish


class Contender:
    """With several `copies` at once, times are for the steps of all of them. A turn is `updates` of `rows` steps."""

    def __init__(self, *arguments: str, rows: int = 1024, updates: int = 1, copies: int = 1) -> None:
        self.arguments, self.rows, self.updates, self.copies = arguments, rows, updates, copies
        self.total: list[float] = []  # milliseconds for each step, in each round
        self.collect: list[float] = []
        self.memory = 0  # at its peak, in bytes

    @property
    def rate(self) -> float:
        return 1e3 / median(self.total)

    def start(self) -> None:
        command = [sys.executable, ROOT / "benchmarks/contender.py", *self.arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.processes = [subprocess.Popen(command, **pipes) for _ in range(self.copies)]

    def turn(self, counts: bool) -> None:
        began, collect, steps = time.perf_counter(), 0.0, self.rows * self.updates * self.copies
        for _ in range(self.updates):
            for process in self.processes:
                process.stdin.write(b"\n")
            collect += self.wait()
        if counts:
            self.total.append(1e3 * (time.perf_counter() - began) / steps)
            self.collect.append(1e3 * collect / steps)

    def wait(self) -> float:
        return fmean(float(process.stdout.readline() or sys.exit("a contender died")) for process in self.processes)

    def close(self) -> None:
        for process in self.processes:
            process.stdin.close()
        self.memory = sum(map(finish, self.processes))

    def bare(self) -> "Contender":
        return Contender("bare", self.arguments[1], rows=self.rows, updates=self.updates)

    def emulator(self) -> "Contender":
        return Contender("bare", self.arguments[1], "only the emulator", rows=self.rows, updates=self.updates)

    def without(self, trick: str) -> "Contender":
        return Contender(*self.arguments, trick, rows=self.rows, updates=self.updates)


def ours(rows: int = 1024, updates: int = 1, copies: int = 1, **settings: object) -> Contender:
    settings = {"env": {"game": "pong"}, "steps": "10M", "warmup_steps": 160} | settings
    return Contender("rlpipe", json.dumps(settings), rows=rows, updates=updates, copies=copies)


def race(contenders: Iterable[Contender], rounds: int, busy: bool = False) -> None:
    """If `busy`, another process spins on a core throughout."""
    contenders = list(dict.fromkeys(contenders))
    for step in (Contender.start, Contender.wait):
        for contender in contenders:
            step(contender)
    with _spinning(busy):
        for count in range(1 + rounds):
            for contender in contenders:
                contender.turn(counts=count > 0)
    for contender in contenders:
        contender.close()


def ratio(one: list[float], other: list[float]) -> str:
    """How many times faster `one` is, with the quartiles."""
    low, middle, high = quantiles([b / a for a, b in zip(one, other, strict=True)], method="inclusive")
    return f"{middle:.2f} ({low:.2f} to {high:.2f})"


@contextmanager
def _spinning(busy: bool) -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", f"while {busy}: pass"]) as process:
        try:
            yield
        finally:
            process.kill()
