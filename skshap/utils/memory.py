"""The host memory that this process can still allocate."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class _CgroupFiles(NamedTuple):
    mount_point: str
    limit_file: str
    usage_file: str
    statistic_prefix: str


_CGROUP_V1 = _CgroupFiles("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
_CGROUP_V2 = _CgroupFiles("sys/fs/cgroup", "memory.max", "memory.current", "")


def get_available_bytes(root: Path = Path("/")) -> int:
    """Return the available host memory, within the limits of this process's cgroups under the file system `root`."""
    import psutil

    return min([psutil.virtual_memory().available, *_iter_cgroup_available_bytes(root)])


def _iter_cgroup_available_bytes(root: Path) -> Iterator[int]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # The system has no cgroups.
        return
    for membership in memberships:
        _, controllers, group_name = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files = _CGROUP_V1 if controllers else _CGROUP_V2
        group = PurePosixPath(group_name.lstrip("/"))
        # Each ancestor's limit applies too. A container usually sees its own cgroup at the mount point.
        for ancestor in (group, *group.parents):
            # A cgroup without a limit has no such file, or the limit "max".
            with contextlib.suppress(OSError, ValueError):
                yield _read_available_bytes(root / files.mount_point / ancestor, files)


def _read_available_bytes(directory: Path, files: _CgroupFiles) -> int:
    limit = int((directory / files.limit_file).read_text())
    usage = int((directory / files.usage_file).read_text())
    statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
    # The usage includes the page cache, which the kernel reclaims before it enforces the limit.
    page_cache = sum(int(statistics.get(files.statistic_prefix + key, 0)) for key in ("active_file", "inactive_file"))
    return max(limit - usage + page_cache, 0)
