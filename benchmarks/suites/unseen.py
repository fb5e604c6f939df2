"""Kernels that the automatic scheduler was not tuned on, measured as the `auto` suite is."""

from __future__ import annotations

from benchmarks.harness.contenders import Row
from benchmarks.suites.auto import report, row
from benchmarks.workloads import UNSEEN

__all__ = ["report", "rows"]


def rows() -> list[Row]:
    return [row(name, workload) for name, workload in UNSEEN.items()]
