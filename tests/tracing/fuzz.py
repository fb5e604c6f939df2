"""Random NumPy programs, under `tl.jit` and without it. A mismatch prints its source.

python -m tests.tracing.fuzz --first 0 --count 5000 --compile-every 50
"""

import argparse
import collections
import sys

from tests.tracing import fuzz_arrays, fuzz_history, fuzz_loops

KINDS = {"arrays": fuzz_arrays.check, "history": fuzz_history.check, "loops": fuzz_loops.check}


def main():
    parser = argparse.ArgumentParser("python -m tests.tracing.fuzz", description=__doc__)
    parser.add_argument("--kind", choices=KINDS, help="all by default")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--compile-every", type=int, default=50, metavar="N", help="loops always are")
    arguments, failures = parser.parse_args(), 0
    for kind in [arguments.kind] if arguments.kind else KINDS:
        endings = collections.Counter()
        for seed in range(arguments.first, arguments.first + arguments.count):
            try:
                endings[KINDS[kind](seed, (seed + 1) % arguments.compile_every == 0)] += 1
            except Exception as error:
                endings["failed"] += 1
                notes = getattr(error, "__notes__", [f"seed {seed}"])
                print(f"{type(error).__name__}: {error}", *notes, sep="\n", end="\n\n", flush=True)
        print(f"{kind}:", ", ".join(f"{count} {how}" for how, count in endings.items()))
        failures += endings["failed"]
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
