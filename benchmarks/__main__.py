"""Measure tensorlang beside its peers, and print Markdown. Needs Linux and the `benchmarks` extra."""

from __future__ import annotations

import argparse
import fnmatch
import os
import sys
from pathlib import Path

from benchmarks.harness import results
from benchmarks.harness.contenders import LIBRARIES, Entry, Row
from benchmarks.harness.results import Measurement
from benchmarks.harness.session import Session
from benchmarks.suites import SUITES, generated
from benchmarks.suites.tables import Outcome


def thread_count(text: str) -> int:
    cpus = len(os.sched_getaffinity(0))
    count = cpus if text == "all" else int(text)
    if not 1 <= count <= cpus:
        raise argparse.ArgumentTypeError(f"expected 1 to {cpus} or 'all', found {text}")
    return count


def rows_of(suite: str, arguments: argparse.Namespace) -> list[Row]:
    return generated.rows(arguments.count) if suite == "generated" else SUITES[suite].rows()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)} (default: all)")
    add("--threads", nargs="+", type=thread_count, default=[1, thread_count("all")], help="default: 1 all")
    add("--only", nargs="+", default=["*"], metavar="WORKLOAD", help="names or patterns, such as 'matmul*'")
    add(
        "--peers", nargs="*", choices=LIBRARIES, default=LIBRARIES, help="the libraries to run (default: all)"
    )
    add("--peers-only", action="store_true", help="leave tensorlang out, as when saving a baseline")
    add("--rounds", type=int, default=6, help="the turns that each contender gets (default: 6)")
    add("--count", type=int, default=generated.COUNT, help="of generated pipelines (default: %(default)s)")
    add(
        "--baseline",
        type=Path,
        metavar="FILE",
        help="take the peers' times from a saved run, where it has them",
    )
    add("--save", type=Path, metavar="FILE", help="write the results, over those of the baseline, as JSON")
    add("--chart", action="store_true", help="redraw the README's chart from the auto suite, in docs/images/")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.count) < 1:
        parser.error("--rounds and --count must be at least 1")
    if arguments.baseline and not arguments.baseline.is_file():
        parser.error(f"there is no file {arguments.baseline}; make one with --save")
    arguments.suites = arguments.suites or list(SUITES)
    for suite in arguments.suites:
        if suite not in SUITES:
            parser.error(f"there is no suite {suite}; choose from {', '.join(SUITES)}")
    names = [row.name for suite in arguments.suites for row in rows_of(suite, arguments)]
    for pattern in arguments.only:
        if not fnmatch.filter(names, pattern):
            parser.error(f"no workload matches {pattern}; choose from {', '.join(names)}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    known = results.load(arguments.baseline) if arguments.baseline else {}
    thread_counts = list(dict.fromkeys(arguments.threads))

    def is_chosen(entry: Entry) -> bool:
        return (
            not arguments.peers_only
            if entry.contender.is_ours
            else entry.contender.library in arguments.peers
        )

    def measure(session: Session, suite: str, row: Row) -> dict[int, Outcome]:
        print(f"{suite}: {row.name}", file=sys.stderr)
        chosen = list(filter(is_chosen, row.entries))
        saved: dict[int, dict[str, Measurement]] = {
            threads: known.setdefault((f"{suite}/{row.name}", threads), {}) for threads in thread_counts
        }
        wanted = {
            threads: [
                e for e in chosen if e.contender.is_ours or e.label not in have or have[e.label].failure
            ]
            for threads, have in saved.items()
        }
        if not row.entries:
            measured = {threads: SUITES[suite].measure(session, row, threads) for threads in thread_counts}
            labels = list(measured[thread_counts[0]])
        else:
            measured, labels = session.measure(row, wanted), [entry.label for entry in chosen]
        for threads, found in measured.items():
            saved[threads] |= found
        if arguments.save:
            results.save(known, arguments.save)
        return {
            threads: Outcome(row, {label: have[label] for label in labels}) for threads, have in saved.items()
        }

    failed = False
    with Session(arguments.rounds) as session:
        for name in arguments.suites:
            if hasattr(SUITES[name], "measure") and arguments.peers_only:
                continue
            suite = SUITES[name]
            rows = [
                r for r in rows_of(name, arguments) if any(fnmatch.fnmatch(r.name, p) for p in arguments.only)
            ]
            measured = [measure(session, name, row) for row in rows]
            for threads in thread_counts if rows else ():
                outcomes = [by_threads[threads] for by_threads in measured]
                title = f"{results.cpu_name()}, {threads} thread{'s' * (threads > 1)}"
                print(f"## {name}: {title}\n")
                if any(each.reused for outcome in outcomes for each in outcome.found.values()):
                    print("The peers' times come from a saved run, so the ratios are a guide only.\n")
                print(*suite.report(outcomes, threads), sep="\n\n", end="\n\n", flush=True)
                for failure in (failure for outcome in outcomes for failure in outcome.failures()):
                    print(f"- **Failed:** {failure}")
                    failed = True
                if arguments.chart and name == "auto" and threads == max(thread_counts):
                    from benchmarks.chart import draw  # matplotlib is slow to import

                    draw(outcomes, title)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
