"""Running a library that may call home where it has only loopback."""

import shutil
import subprocess

import pytest

_PREFIX = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def isolated(*command):
    if not shutil.which("unshare") or subprocess.run([*_PREFIX, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace: root, unshare and iproute2")
    return [*_PREFIX, *command]
