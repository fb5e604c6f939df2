"""Check that every output of each model is ONNX Runtime's, or measure what it costs to load them."""

from __future__ import annotations

import argparse
import fnmatch
import os
import sys

from benchmarks.models import footprint, relative_error
from benchmarks.models.runtimes import RUNTIMES, keep_builds, prepared
from benchmarks.models.zoo import SAMPLES, model_path
from benchmarks.suites.tables import duration, table


def agrees(name: str, threads: int) -> bool:
    ours, theirs = (prepared(library, name, threads)() for library in RUNTIMES)
    error = max(relative_error(*pair) for pair in zip(ours, theirs, strict=True))
    is_close = error <= SAMPLES[name].tolerance
    print(f"{name}: differs by {error:.1e} of the largest output{'' if is_close else '. FAILED'}", flush=True)
    return is_close


def costs(name: str, threads: int) -> dict[str, str]:
    given = model_path(name), SAMPLES[name].inputs(), threads
    cold, cached = footprint.measure("tensorlang", *given, times=2)
    (theirs,) = footprint.measure("onnxruntime", *given)
    return {
        "Model": name,
        "Cold build": duration(cold.seconds),
        "Cached load": duration(cached.seconds),
        "ONNX Runtime's load": duration(theirs.seconds),
        "Peak MiB: cold, cached, ONNX Runtime": ", ".join(str(x.bytes >> 20) for x in (cold, cached, theirs)),
    }


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    parser.add_argument("only", nargs="*", default=["*"], help="names or patterns, such as 'llama*'")
    parser.add_argument("--costs", action="store_true", help="the time to build and to load, and peak memory")
    arguments, threads = parser.parse_args(), len(os.sched_getaffinity(0))
    names = [name for name in SAMPLES if any(fnmatch.fnmatch(name, each) for each in arguments.only)]
    if not names:
        parser.error(f"no model matches; choose from {', '.join(SAMPLES)}")
    if arguments.costs:
        print(table([costs(name, threads) for name in dict.fromkeys(SAMPLES[x].model for x in names)]))
        return 0
    keep_builds()
    failures = [name for name in names if not agrees(name, threads)]
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
