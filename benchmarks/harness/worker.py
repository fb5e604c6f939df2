"""The process that runs one library. It answers requests, each the name of a method and its arguments."""

from __future__ import annotations

import contextlib
import gc
import pkgutil
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks.harness import clock, data
from benchmarks.harness.contenders import Entry
from benchmarks.harness.job import Array, Call, Job
from benchmarks.harness.results import Measurement


class Service:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.calls: dict[str, Call] = {}

    def prepare(self, entry: Entry, folder: Path) -> Measurement | None:
        """Compile and check an entry, and keep it for timing."""
        workload = entry.workload
        job = Job(workload, data.load_inputs(workload, folder), data.allocate(workload.result), self.threads)
        call: Call | None = pkgutil.resolve_name(entry.contender.function)(job)
        if call is None:
            return None

        def result() -> Array:
            returned = call.run()
            return call.read(returned) if call.read else job.out

        measurement = Measurement()
        if data.has_ulp_bound(workload):
            probe, exact = np.load(folder / "probe.npy")
            head = job.inputs[0][: probe.size]
            usual, head[:] = head.copy(), probe
            measurement.ulp = data.worst_ulp(workload.op, exact, result()[: probe.size])
            head[:] = usual
        data.check(workload, folder, result())
        measurement.scratch_bytes = call.scratch() if call.scratch else None
        self.calls[entry.label] = call
        return measurement

    def take_turn(self, entry: Entry) -> list[float]:
        with clock.caller_apart() if entry.contender.caller_works else contextlib.nullcontext():
            return clock.take_turn(self.calls[entry.label].run)

    def time_build(self, entry: Entry) -> float:
        from benchmarks.ours import time_build  # the peers' workers do without tensorlang

        return time_build(entry)

    def call(self, function: str, *arguments: object) -> object:
        return pkgutil.resolve_name(function)(*arguments)

    def release(self) -> None:
        self.calls.clear()
        gc.collect(1)


def serve(connection: Connection, service: Service) -> None:
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            try:
                answer = getattr(service, method)(*arguments), None
            except Exception as error:
                traceback.print_exc()
                answer = None, f"{type(error).__name__}: {error}"
            connection.send(answer)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), Service(threads=int(sys.argv[2])))
