"""The README's chart: the speed of each workload against its fastest peer."""

from __future__ import annotations

import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness.contenders import AUTOMATIC
from benchmarks.suites.tables import Outcome, times

PATH = Path(__file__).parents[1] / "docs" / "images" / "speed.svg"


def draw(outcomes: list[Outcome], machine: str, path: Path = PATH) -> None:
    speedups = {
        f"{outcome.row.name} ({peer.label})": speedup
        for outcome in outcomes
        if (peer := outcome.fastest()) and (speedup := outcome.speedup(AUTOMATIC, peer))
    }
    if not speedups:
        raise SystemExit("There is nothing to chart: it needs times for both tensorlang and a peer.")
    names = sorted(speedups, key=speedups.__getitem__)
    values = [speedups[name] for name in names]

    figure = Figure(figsize=(8, 1.4 + 0.27 * len(names)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, values, color=["#2a78b5" if value >= 1 else "#9aa5ad" for value in values])
    axes.bar_label(bars, [times(value) for value in values], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(
        f"Speed against the fastest peer; geometric mean {times(statistics.geometric_mean(values))}"
    )
    figure.suptitle(f"tensorlang with no schedule ({machine})")
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(
        {"svg.hashsalt": "speed", "svg.fonttype": "none"}
    ):  # so that redraws diff well
        figure.savefig(path, metadata={"Date": None})
