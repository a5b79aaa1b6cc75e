"""Finds what this process may really use, and makes the process-wide settings under which torch uses it well."""

import ctypes
import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_MOST_THREADS = 8  # a step's batches are too small to keep more busy


def usable_cores() -> int:
    """Returns the cores that affinity and any cgroup quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_numbers(group / "cpu.max") for group in _cgroups()]
    quotas.append(_numbers(_CGROUP / "cpu/cpu.cfs_quota_us") + _numbers(_CGROUP / "cpu/cpu.cfs_period_us"))
    return min([cores, *(math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2)])


def automatic_threads(cores: int) -> int:
    """Returns torch's threads under `threads: auto`. OMP_NUM_THREADS replaces the usual cap."""
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(wanted) if wanted.isdecimal() and int(wanted) else _MOST_THREADS)


def usable_memory() -> int:
    """Returns the machine's memory in bytes, or a cgroup's limit if that is lower."""
    import psutil

    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])


def free_memory() -> int:
    """Returns the bytes that can still be taken. A cgroup's cached files do not count against it."""
    import psutil

    return min([psutil.virtual_memory().available, *(limit - taken for limit, taken in _memory_limits())])


def processor_name() -> str:
    names = [line.partition(":")[2] for line in _read(Path("/proc/cpuinfo")).splitlines() if "model name" in line]
    return names[0].strip() if names else platform.processor() or platform.machine()


def prepare_process() -> None:
    """Tunes OpenMP and memory for training. The variables only take effect before torch is imported."""
    # torch's idle threads would otherwise spin on the cores that the emulator, or another run, needs.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # without it, cuBLAS does not repeat its results
    # Huge pages for large tensors. They are no faster, but without them the heap fragments over a long rollout.
    if "[madvise]" in _read(Path("/sys/kernel/mm/transparent_hugepage/enabled")):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # glibc hands large blocks back to the kernel at once, so each minibatch would page-fault its temporaries anew.
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(m_trim_threshold, 1 << 30)
        libc.mallopt(m_mmap_threshold, 1 << 28)


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Yields each cgroup's limit on this process, with the bytes that are taken of it. Slurm may use either version."""
    versions = (_cgroups(), "memory.max", "anon"), (_cgroups("memory"), "memory.limit_in_bytes", "total_rss")
    for groups, limit_file, statistic in versions:
        for group in groups:
            taken = re.search(rf"^{statistic} (\d+)", _read(group / "memory.stat"), re.MULTILINE)
            for limit in _numbers(group / limit_file):
                yield limit, int(taken[1]) if taken else 0


def _cgroups(controller: str = "") -> list[Path]:
    """Returns this process's cgroup and its ancestors, any of which may set a limit. Version 1 has a `controller`."""
    root = _CGROUP / controller
    group = root
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = root / path.lstrip("/")
    return [path for path in (group, *group.parents) if path.is_relative_to(root)]


def _numbers(file: Path) -> list[int]:
    """Returns the numbers in a cgroup file. "max" and -1, which mean no limit, are left out."""
    return [int(word) for word in _read(file).split() if word.isdigit()]


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
