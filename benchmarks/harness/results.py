"""Measurements, and their JSON form."""

from __future__ import annotations

import json
import platform
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path


@dataclass
class Measurement:
    """With neither `seconds` nor `failure`, the contender has no way to say the workload."""

    seconds: float | None = None  # the median, or the best for a limit of the machine
    ulp: float | None = None
    scratch_bytes: int | None = None
    build_seconds: float | None = None
    failure: str | None = None
    reused: bool = False  # from a saved run


Key = tuple[str, int]  # a row's suite and name, and the thread count
Results = dict[Key, dict[str, Measurement]]  # by the label of the entry


def cpu_name() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    widest = [flag.upper() for flag in ("avx512f", "avx2") if flag in fields.get("flags", "").split()][:1]
    return ", ".join([fields.get("model name", platform.machine()), *widest])


def save(results: Results, path: Path) -> None:
    rows = [
        {"row": row, "threads": threads, "entries": {label: asdict(each) for label, each in entries.items()}}
        for (row, threads), entries in results.items()
    ]
    path.write_text(json.dumps({"cpu": cpu_name(), "rows": rows}, indent=1))


def load(path: Path) -> Results:
    saved = json.loads(path.read_text())
    if saved["cpu"] != cpu_name():
        raise SystemExit(
            f"{path} was measured on {saved['cpu']}, and this is {cpu_name()}. Measure the peers again."
        )
    return {
        (row["row"], row["threads"]): {
            label: replace(Measurement(**fields), reused=True) for label, fields in row["entries"].items()
        }
        for row in saved["rows"]
    }
