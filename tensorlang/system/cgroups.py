"""The CPU time that Linux grants to a container or a service, under either version of control groups."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path


def cpu_quota(root: Path = Path("/")) -> int | None:
    """In CPUs, rounded up: the least of this process's group and those above it."""
    quotas = []
    for group, files in _groups(root):
        with contextlib.suppress(OSError, ValueError):  # "max" is no limit
            time, period = map(int, " ".join((group / name).read_text() for name in files).split())
            quotas += [math.ceil(time / period)] * (time > 0)
    return min(quotas, default=None)


def _groups(root: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """A container has its own group at the mount point, and the folders of the host's path are absent."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            own = Path(path.lstrip("/"))
            yield from ((mount / group, files) for group in (own, *own.parents))
