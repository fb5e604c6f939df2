"""Measuring rows. A library has a worker for each thread count; all but the one being timed are stopped."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.harness import data
from benchmarks.harness.contenders import Entry, Row
from benchmarks.harness.results import Measurement

ROOT = Path(__file__).parents[2]
_PATIENCE_SECONDS = 600
_OUT_OF_THE_RACE = 4  # a peer this many times slower than the rest of its row gets one turn only


class WorkerError(Exception):
    pass


class Worker:
    def __init__(self, threads: int, cache: Path) -> None:
        pools = ("OMP", "OPENBLAS", "MKL", "NUMBA", "HL", "TENSORLANG")
        # A forced core type would hold OpenBLAS to slower kernels than it chooses itself.
        environment = {
            k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
        }
        environment |= {f"{pool}_NUM_THREADS": str(threads) for pool in pools}
        environment["TENSORLANG_CACHE_DIR"] = str(cache)
        self.connection, theirs = multiprocessing.Pipe()
        command = [sys.executable, "-m", "benchmarks.harness.worker", str(theirs.fileno()), str(threads)]
        # In a group of its own, a stopped worker is hung up on if this process dies.
        self.process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=sys.stderr, pass_fds=[theirs.fileno()], process_group=0
        )
        theirs.close()
        # XLA has no setting for its thread count, and goes by the CPUs that it may use.
        os.sched_setaffinity(self.process.pid, sorted(os.sched_getaffinity(0))[-threads:])

    def ask(self, method: str, *arguments: object) -> Any:
        self.process.send_signal(signal.SIGCONT)
        try:
            self.connection.send((method, arguments))
            if not self.connection.poll(_PATIENCE_SECONDS):
                self.process.kill()
            answer, failure = self.connection.recv()
        except (EOFError, OSError):
            raise WorkerError(f"the worker ended with status {self.process.wait()}") from None
        self.process.send_signal(signal.SIGSTOP)
        if failure:
            raise WorkerError(failure)
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


class Session(contextlib.ExitStack):
    def __init__(self, rounds: int) -> None:
        super().__init__()
        self.rounds = rounds
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="tensorlang-benchmarks-")))
        self.workers: dict[tuple[str, int], Worker] = {}

    def worker(self, library: str, threads: int) -> Worker:
        key = library, threads
        if key not in self.workers or self.workers[key].process.poll() is not None:
            self.workers[key] = Worker(threads, self.folder / "cache")
            self.callback(self.workers[key].close)
        return self.workers[key]

    def measure(self, row: Row, wanted: dict[int, list[Entry]]) -> dict[int, dict[str, Measurement]]:
        """Measure the wanted entries of a row at each thread count."""
        found = {
            threads: {entry.label: Measurement() for entry in entries} for threads, entries in wanted.items()
        }
        queues: dict[Worker, list[tuple[int, Entry]]] = defaultdict(list)
        for threads, entries in wanted.items():
            for entry in entries:
                queues[self.worker(entry.contender.library, threads)].append((threads, entry))
        ready: set[tuple[int, str]] = set()

        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            folders: dict[str, Path] = {}
            for entry in (entry for entries in wanted.values() for entry in entries):
                if repr(entry.workload) not in folders:
                    folders[repr(entry.workload)] = folder = Path(tempfile.mkdtemp(dir=scratch))
                    data.save(entry.workload, folder)

            def prepare(worker: Worker) -> None:
                for threads, entry in queues[worker]:
                    try:
                        if measurement := worker.ask("prepare", entry, folders[repr(entry.workload)]):
                            found[threads][entry.label] = measurement
                            ready.add((threads, entry.label))
                    except WorkerError as error:
                        found[threads][entry.label].failure = str(error)

            with ThreadPoolExecutor(1 if row.tunes else len(os.sched_getaffinity(0))) as pool:
                # Library by library, or the workers that share one CPU would all start together.
                list(
                    pool.map(
                        prepare, sorted(queues, key=lambda worker: queues[worker][0][1].contender.library)
                    )
                )

        for threads, entries in wanted.items():
            racing = [entry for entry in entries if (threads, entry.label) in ready]
            self._race(racing, threads, found[threads])
            for entry in racing:
                if entry.contender == row.time_build:
                    self._time_build(entry, threads, found[threads][entry.label])
        for worker in queues:
            with contextlib.suppress(WorkerError):  # one that has ended holds nothing
                worker.ask("release")
        return found

    def _race(self, entries: list[Entry], threads: int, found: dict[str, Measurement]) -> None:
        samples: dict[str, list[float]] = defaultdict(list)
        for _ in range(self.rounds):
            for entry in entries:
                measurement = found[entry.label]
                try:
                    samples[entry.label] += self.worker(entry.contender.library, threads).ask(
                        "take_turn", entry
                    )
                    typical = min if entry.contender.library == "limits" else statistics.median
                    measurement.seconds = typical(samples[entry.label])
                except WorkerError as error:
                    measurement.seconds, measurement.failure = None, str(error)
            entries = [entry for entry in entries if not found[entry.label].failure]
            entries = [entry for entry in reversed(entries) if _still_matters(entry, entries, found)]

    def _time_build(self, entry: Entry, threads: int, measurement: Measurement) -> None:
        try:
            measurement.build_seconds = self.worker("tensorlang, unused", threads).ask("time_build", entry)
        except WorkerError as error:
            measurement.failure = str(error)


def _still_matters(entry: Entry, entries: list[Entry], found: dict[str, Measurement]) -> bool:
    """Whether an entry is ours, or near enough to every peer that is at least as accurate."""
    own = found[entry.label]
    rivals = [found[e.label] for e in entries if e.workload == entry.workload and not e.contender.is_ours]
    return entry.contender.is_ours or all(
        own.seconds < _OUT_OF_THE_RACE * rival.seconds
        for rival in rivals
        if own.seconds and rival.seconds and (rival.ulp or 0) <= (own.ulp or 0)
    )
